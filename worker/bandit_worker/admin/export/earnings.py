"""Each trial's conversions, which are known only days after its row is complete otherwise."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from bandit_worker.admin.export.rows import TRIAL
from bandit_worker.join.conversions.rows import Attributed


class Earnings:
    """Rows wait in files, since those days of trials need not fit in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._parts = folder, 0
        self._credits = [_frame(Attributed.empty())]

    def credit(self, converted: Attributed) -> None:
        if len(converted):
            self._credits.append(_frame(converted))

    def hold(self, rows: pl.DataFrame) -> None:
        rows.write_parquet(self._folder / str(self._parts), compression="lz4")
        self._parts += 1

    def release(self) -> Iterator[pl.DataFrame]:
        """The rows in their order, with `conversions` and `value`."""
        count = pl.col("conversions")
        # By amount first, so that a credit which was taken back leaves no rounding behind.
        each = pl.concat(self._credits).group_by(*TRIAL, "value").agg(count.sum())
        sums = each.group_by(TRIAL).agg(
            count.sum(), (count * pl.col("value")).sum().round_sig_figs(15).alias("value")
        )
        for part in range(self._parts):
            rows = pl.read_parquet(self._folder / str(part), glob=False)
            rows = rows.join(sums, TRIAL, "left", maintain_order="left")
            yield rows.with_columns(pl.col("conversions", "value").fill_null(0))


def _frame(converted: Attributed) -> pl.DataFrame:
    trial = dict(zip(TRIAL, (converted.trial, converted.shown_us), strict=True))
    return pl.DataFrame(trial | {"conversions": converted.count, "value": np.abs(converted.value)})
