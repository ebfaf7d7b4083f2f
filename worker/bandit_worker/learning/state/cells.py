"""Trials and clicks for each segment, arm and slot that has any."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, Table, distinct, sum_by
from bandit_worker.clock import SECOND_US
from bandit_worker.learning.state.buckets import STEADY
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.history import History, Sums, Weighed
from bandit_worker.learning.state.keys import ABSENT, KeyNumbers, padded

NO_SEGMENT = ABSENT
MAX_SEGMENT_CELLS = 500_000  # past it, the thinner half count only toward their arms

# The first 32 positions are a slot each. Later ones share slots, eight to a doubling.
SLOT_STARTS = np.append(np.arange(32), np.ceil(32 * 2 ** (np.arange(80) / 8))).astype(np.int64)
SLOTS = len(SLOT_STARTS)
_SLOT_OF = np.searchsorted(SLOT_STARTS, np.arange(2**15), side="right") - 1
_SLOT_WIDTHS = np.diff(SLOT_STARTS, append=2**15)

_SLOT_BITS, _ARM_BITS = 7, 32

# The kinds of sum. A trial counts for its user's weight in all of them. EXPOSURE is TRIALS until
# buckets widen, and takes in the site's level then. Those of `BY_EXPOSURE` are sums over it: of the
# time in seconds, and of the first and second moments of the advice's logarithms.
CLICKS, TRIALS, EXPOSURE, TIME, PLACE, PLACE_SQUARED, CLICKED_PLACE = range(7)
RELEVANCE, RELEVANCE_SQUARED, PLACE_X_RELEVANCE, CLICKED_RELEVANCE = range(7, 11)
BY_EXPOSURE = (
    EXPOSURE,
    TIME,
    PLACE,
    PLACE_SQUARED,
    RELEVANCE,
    RELEVANCE_SQUARED,
    PLACE_X_RELEVANCE,
)
BY_CLICKS = (CLICKS, CLICKED_PLACE, CLICKED_RELEVANCE)


class LogAdvice(NamedTuple):
    """Either is None where no trial has it."""

    place: Floats | None
    relevance: Floats | None


def slot_of(position: Ints) -> Ints:
    return _SLOT_OF.take(position, mode="clip")


def per_position(slot_counts: Ints | Floats) -> Floats:
    return slot_counts / _SLOT_WIDTHS


@dataclass(frozen=True)
class Places(Table):
    segment: Ints
    arm: Ints
    slot: Ints

    @classmethod
    def from_keys(cls, keys: Ints) -> Places:
        pair = keys >> _SLOT_BITS
        return cls((pair >> _ARM_BITS) - 1, pair & (2**_ARM_BITS - 1), keys & (2**_SLOT_BITS - 1))

    def keys(self) -> Ints:
        return ((self.segment + 1) << _ARM_BITS | self.arm) << _SLOT_BITS | self.slot


@dataclass
class Cells:
    """Counts go by cell number. `places` and `in_order` go by segment, then arm, then slot."""

    index: KeyNumbers = field(default_factory=KeyNumbers)
    history: History = field(default_factory=History)
    uncharged: Floats = field(default_factory=lambda: np.zeros(0))  # trials not yet in the regret

    def __len__(self) -> int:
        return len(self.index)

    def places(self) -> Places:
        return Places.from_keys(self.index.keys)

    def in_order(self, counts: Floats) -> Floats:
        return counts[self.index.numbers]

    def enrol(self, places: Places) -> Ints:
        cell = self.index.enrol(places.keys())
        self.uncharged = padded(self.uncharged, len(self))
        return cell

    def add_shown(
        self, places: Places, trials: Weighed, ts_us: Ints, advice: LogAdvice, now: Present
    ) -> None:
        cell, weight, (place, relevance) = self.enrol(places), trials.weight, advice
        self.uncharged += sum_by(cell, weight, len(self))
        values = {TRIALS: weight, EXPOSURE: weight, TIME: weight * (ts_us / SECOND_US)}
        if place is not None:
            values |= {PLACE: weight * place, PLACE_SQUARED: weight * place**2}
        if relevance is not None:
            values |= {RELEVANCE: weight * relevance, RELEVANCE_SQUARED: weight * relevance**2}
        if place is not None and relevance is not None:
            values[PLACE_X_RELEVANCE] = weight * place * relevance
        self.history.add(Sums.of(trials.buckets, trials.bucket, cell, values), now, STEADY)

    def add_clicked(self, places: Places, trials: Weighed, advice: LogAdvice, now: Present) -> None:
        kinds = zip(BY_CLICKS, (1.0, *advice), strict=True)
        values = {kind: trials.weight * value for kind, value in kinds if value is not None}
        sums = Sums.of(trials.buckets, trials.bucket, self.enrol(places), values)
        self.history.add(sums, now, STEADY)

    def move(self, places: Places, kept: Mask) -> None:
        """Gives every cell a new place, or drops it. Cells that come to share a place merge."""
        keys, merged = distinct(places[kept].keys())
        new_cell = np.full(len(self), ABSENT)
        new_cell[self.index.numbers[kept]] = merged
        self.uncharged = sum_by(merged, self.in_order(self.uncharged)[kept], len(keys))
        self.history.renumber(new_cell.take)
        self.index = KeyNumbers(keys, np.arange(len(keys)))

    def merge_thin_segments(self, now: Present) -> None:
        first_segment_key = 1 << (_ARM_BITS + _SLOT_BITS)
        if len(self) - np.searchsorted(self.index.keys, first_segment_key) <= MAX_SEGMENT_CELLS:
            return
        places, sums = self.places(), self.history.sums()
        trials = self.in_order(sums.total(TRIALS, now.fading(sums.buckets.mean_us), len(self)))
        thickest = np.argsort(np.where(places.segment == NO_SEGMENT, 1, -trials))
        places.segment[thickest[MAX_SEGMENT_CELLS // 2 :]] = NO_SEGMENT
        self.move(places, np.ones(len(self), bool))
