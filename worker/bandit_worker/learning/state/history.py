"""Sums by cell and by bucket of time. They add up to the same in any order of arrival."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, distinct, sum_by
from bandit_worker.learning.state.buckets import ANY_WIDTH, FINEST, PERIOD, Buckets
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.fitted import Levels
from bandit_worker.learning.state.keys import ABSENT, no_ints

MAX_NUMBERS = 6_000_000  # past it, the oldest buckets merge, and those ahead of the clock widen
_ROWS_WORTH_MERGING = 2048
_ROWS_PER_PART = 32  # what a part costs by itself


class Weighed(NamedTuple):
    """Some trials, as far as every history needs them."""

    buckets: Buckets
    bucket: Ints
    arm: Ints
    weight: Floats


@dataclass(frozen=True)
class Sums:
    """Entry `i` of each row of `values` belongs to `cell[i]` and to `buckets[bucket[i]]`."""

    buckets: Buckets
    bucket: Ints
    cell: Ints
    values: Floats  # kinds x entries. Kinds that are left off the end are 0

    @classmethod
    def empty(cls) -> Sums:
        times = {"start_us": "i8", "end_us": "i8", "mean_us": "i8"}
        buckets = Buckets.of_types(**times, settled="?", trials="f8", clicks="f8")
        return cls(buckets, no_ints(), no_ints(), np.zeros((0, 0)))

    @classmethod
    def of(cls, buckets: Buckets, bucket: Ints, cell: Ints, values: Mapping[int, Floats]) -> Sums:
        """With one entry for each cell and bucket. `values` goes by kind."""
        cells = int(cell.max(initial=0)) + 1
        keys, entry = distinct(bucket.astype(np.int64, copy=False) * cells + cell)
        sums = np.zeros((max(values, default=0) + 1, len(keys)))
        for kind, value in values.items():
            sums[kind] = np.bincount(entry, value, len(keys))
        bucket, cell = np.divmod(keys, cells)
        return cls(buckets, bucket, cell, sums)

    @classmethod
    def concatenate(cls, parts: list[Sums]) -> Sums:
        parts = parts or [cls.empty()]
        offsets = np.cumsum([0] + [len(part.buckets) for part in parts[:-1]])
        ends = np.cumsum([len(part.cell) for part in parts])
        values = np.zeros((max(len(part.values) for part in parts), ends[-1]))
        for part, end in zip(parts, ends, strict=True):
            values[: len(part.values), end - len(part.cell) : end] = part.values
        return cls(
            Buckets.concatenate([part.buckets for part in parts]),
            np.concatenate([part.bucket + at for part, at in zip(parts, offsets, strict=True)]),
            np.concatenate([part.cell for part in parts]),
            values,
        )

    def kind(self, kind: int) -> Floats:
        return self.values[kind] if kind < len(self.values) else np.zeros(len(self.cell))

    def total(self, kind: int, bucket_weight: Floats, cells: int) -> Floats:
        return sum_by(self.cell, self.kind(kind) * bucket_weight[self.bucket], cells)

    def only(self, entries: Mask) -> Sums:
        used, bucket = distinct(self.bucket[entries])
        return Sums(self.buckets[used], bucket, self.cell[entries], self.values[:, entries])

    def merged(self, start_us: Ints, end_us: Ints) -> Sums:
        """With these new spans for the buckets."""
        buckets, moved = self.buckets.merged(start_us, end_us)
        return Sums.of(buckets, moved[self.bucket], self.cell, dict(enumerate(self.values)))


@dataclass
class History:
    parts: list[Sums] = field(default_factory=list)
    rows_until_merge: int = _ROWS_WORTH_MERGING

    def sums(self) -> Sums:
        if len(self.parts) != 1:
            self.parts = [Sums.concatenate(self.parts)]
        return self.parts[0]

    def add(self, sums: Sums, now: Present, widest: int, finest: int = FINEST) -> None:
        self.parts.append(sums)
        self.rows_until_merge -= len(sums.cell) + _ROWS_PER_PART
        if self.rows_until_merge < 0:
            buckets = self.sums().buckets.settling(now)
            spans = buckets.spans(now.clock_us, finest, widest)
            self._keep(replace(self.sums(), buckets=buckets).merged(*spans))

    def __len__(self) -> int:
        return sum(len(part.cell) for part in self.parts)

    def is_full(self) -> bool:
        return len(self) * max((len(part.values) for part in self.parts), default=0) > MAX_NUMBERS

    def widen(
        self,
        now: Present,
        levels: Levels,
        final_us: int,
        exposures: Sequence[int],
        clicks: Sequence[int],
    ) -> None:
        """Merges buckets across which the site's click rate moved.

        The kinds of sum that are `exposures` first take in each bucket's level against the
        others'. Or an arm that was only tried at night would later seem poor. That cannot be
        undone, so an outage stays apart until `final_us`, after which its clicks may yet come.
        """
        sums = self.sums()
        period = levels.periods.of(sums.buckets.mean_us)
        start_us, end_us = self._widest_spans(now)
        is_final = end_us < final_us
        level, is_even = levels.level[period], levels.is_even[period] | ~is_final
        # Only buckets with the same span merge, so a spell's number keeps it apart.
        buckets, moved = sums.buckets.merged(start_us, end_us + levels.spell[period] * ~is_final)
        # The common level is that of the clicks, so that an outage shrinks to nothing.
        weight = level * sums.buckets.trials + 1e-100
        scale = is_even * level * (sum_by(moved, weight) / sum_by(moved, weight * level))[moved]
        scales: dict[int, Floats] = dict.fromkeys(exposures, scale[sums.bucket])
        scales |= dict.fromkeys(clicks, 1.0 * is_even[sums.bucket])
        values = {kind: row * scales.get(kind, 1) for kind, row in enumerate(sums.values)}
        self._keep(Sums.of(buckets, moved[sums.bucket], sums.cell, values))

    def renumber(self, new_cell: Callable[[Ints], Ints]) -> None:
        """Moves each cell's sums to its new number. Cells may merge, and ABSENT ones go."""
        moved = replace(self.sums(), cell=new_cell(self.sums().cell))
        self.parts = [moved.only(moved.cell != ABSENT)]

    def _widest_spans(self, now: Present) -> tuple[Ints, Ints]:
        """For each bucket, the widest span that its age allows, or that the limit asks for."""
        sums = self.sums()
        buckets, entries = sums.buckets, np.bincount(sums.bucket, minlength=len(sums.buckets))
        start_us, end_us = buckets.spans(now.clock_us, FINEST, ANY_WIDTH)
        if not self.is_full():
            return start_us, end_us
        # Only when clicks are held up for hours, and there are very many cells.
        if (is_ahead := buckets.mean_us > now.clock_us).any():
            ahead = max(int(np.ptp(buckets.mean_us[is_ahead]) // 4).bit_length(), PERIOD)
            start_us, end_us = buckets.spans(now.clock_us, FINEST, ANY_WIDTH, ahead)
        newest_first = np.argsort(-buckets.mean_us)
        is_old = np.empty(len(buckets), bool)
        is_old[newest_first] = np.cumsum(entries[newest_first]) * len(sums.values) > MAX_NUMBERS / 2
        is_old &= end_us < now.clock_us - now.window_us
        if is_old.any():
            is_old = end_us <= end_us[is_old].max()
            start_us[is_old], end_us[is_old] = start_us[is_old].min(), end_us[is_old].max()
        return start_us, end_us

    def _keep(self, merged: Sums) -> None:
        self.parts, self.rows_until_merge = [merged], len(merged.cell) + _ROWS_WORTH_MERGING
