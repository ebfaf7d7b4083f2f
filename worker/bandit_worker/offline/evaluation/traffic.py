"""One experiment's logged trials as arrays, each trial once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bandit_worker.arrays import (
    Floats,
    Hashes,
    Ints,
    Labels,
    Mask,
    Table,
    distinct,
    flat_index,
    run_starts,
)
from bandit_worker.errors import BanditError
from bandit_worker.files.labels import labels_of
from bandit_worker.logs.positions import positions_of
from bandit_worker.offline.evaluation.units import CLICKS, RewardUnit

MOST_PLACEMENTS = 10_000_000  # slots x arms, for each of which a policy states a chance

_KEPT_AS_READ = ("context", "ts", "user", "candidate_rank", "relevance", "conversions", "value")
_ROUNDING = 0.05  # how far a propensity such as 0.33 may be from the one that it stands for


@dataclass(frozen=True)
class LoggedImpressions(Table):
    lot: Hashes  # as good as random
    trials: Ints


@dataclass(frozen=True)
class Traffic:
    experiment: str
    arm: Labels  # its names are the logged arms, sorted, and then any others that were asked about
    candidates: Ints  # into `arm.names`
    positions: Ints  # those in the log, ascending; a policy fills them with its choices in order
    slot: Ints  # into `positions`
    click: Mask
    reward: Floats | Mask
    unit: RewardUnit
    propensity: Floats
    impression: Ints  # into `impressions`; a row without an id is an impression of its own
    impressions: LoggedImpressions
    segment: Labels
    context: pl.Series | None
    ts: pl.Series | None
    user: pl.Series | None
    candidate_rank: pl.Series | None
    relevance: pl.Series | None
    conversions: pl.Series | None
    value: pl.Series | None

    def __len__(self) -> int:
        return len(self.click)

    @property
    def slots(self) -> int:
        return len(self.positions)

    @property
    def skips_positions(self) -> bool:
        first = min(self.positions[0], 1)
        return bool(self.positions[-1] >= first + self.slots)

    @cached_property
    def ts_us(self) -> Ints | None:
        return None if self.ts is None else self.ts.dt.epoch("us").to_numpy()

    @cached_property
    def is_uniform(self) -> bool:
        """Whether every logged arm had the same chance in every slot."""
        lowest, highest = self.propensity.min(), self.propensity.max()
        logged_arms = int(self.arm.codes.max()) + 1
        return bool(np.isclose(lowest, highest, 1e-3) and highest * logged_arms <= 1 + _ROUNDING)


def traffic_of(
    log: pl.DataFrame,
    candidates: Sequence[str],
    mentioned: Sequence[str],
    unit: RewardUnit = CLICKS,
) -> Traffic:
    """`log` holds one experiment. Without `candidates`, they are the arms in it."""
    arm = labels_of(log["arm"])
    impression, impressions = _impressions(log)
    if _has_repeats(flat_index(impression, arm.codes, (len(impressions), len(arm.names)))):
        return traffic_of(_each_trial_once(log, impression), candidates, mentioned, unit)

    names = list(dict.fromkeys([*arm.names, *candidates, *mentioned]))
    code_of = {name: code for code, name in enumerate(names)}
    position = positions_of(log).to_numpy()
    positions, slot = distinct(position)
    if len(positions) * len(names) > MOST_PLACEMENTS:
        raise BanditError(
            f"{len(names):,} arms in {len(positions):,} slots is over the limit of "
            f"{MOST_PLACEMENTS:,} placements"
        )
    return Traffic(
        experiment=log["experiment"][0],
        arm=Labels(names, arm.codes),
        candidates=np.unique([code_of[name] for name in candidates or arm.names]),
        positions=positions,
        slot=slot,
        click=log["click"].to_numpy(),
        reward=unit.rewards(log),
        unit=unit,
        propensity=log["propensity"].to_numpy(),
        impression=impression,
        impressions=impressions,
        segment=labels_of(log["segment"]) if "segment" in log else Labels.blank(len(log)),
        **{name: log.get_column(name, default=None) for name in _KEPT_AS_READ},
    )


def _impressions(log: pl.DataFrame) -> tuple[Ints, LoggedImpressions]:
    """Each row's impression, and the impressions."""
    if "impression_id" not in log:
        rows = pl.int_range(len(log), eager=True)
        lot = log.get_column("ts", default=rows).hash().to_numpy()
        return rows.to_numpy(), LoggedImpressions(lot, np.ones(len(log), int))
    ids = log["impression_id"]
    hashes = ids if ids.dtype == pl.UInt64 else ids.hash().set(ids.is_null(), None)
    if hashes.has_nulls():
        hashes = hashes.fill_null(pl.int_range(len(log), eager=True).hash())
    trials, lot = (column.to_numpy() for column in hashes.rle().struct.unnest())
    if not _has_repeats(lot.copy()):  # the usual case, and several times faster
        return np.arange(len(lot), dtype=np.uint32).repeat(trials), LoggedImpressions(lot, trials)
    lot, impression, trials = np.unique(hashes, return_inverse=True, return_counts=True)
    return impression, LoggedImpressions(lot, trials)


def _has_repeats(keys: Ints) -> bool:
    """Sorts `keys` in place."""
    keys.sort()
    return not run_starts(keys).all()


def _each_trial_once(log: pl.DataFrame, impression: Ints) -> pl.DataFrame:
    """A trial's first row, with the most that any of its rows has earned."""
    numbered = log.with_columns(impression=impression)
    return (
        numbered.with_columns(pl.col("^(click|conversions|value)$").max().over("impression", "arm"))
        .unique(["impression", "arm"], keep="first", maintain_order=True)
        .drop("impression")
    )
