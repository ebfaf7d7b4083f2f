"""The trials that can still earn a click or be sent again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Mask, Rows, Table, distinct, spread
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.events.keys import SHARDS, pair_keys
from bandit_worker.join.horizons import Horizons
from bandit_worker.join.index import MISSING, HashIndex
from bandit_worker.join.row_index import RowIndex
from bandit_worker.join.row_store import RowStore, chunks
from bandit_worker.join.watermarks import Watermarks

_SAMPLE = 65_536
_JITTER = np.random.default_rng(0).integers(2**31, size=_SAMPLE)
_DISCARDED_US = LONG_AGO_US - 1  # behind every horizon


@dataclass(frozen=True)
class CodedSlates(Table):
    impression: Hashes
    ts_us: Ints
    lane: Ints  # of Horizons
    segment: Ints  # a code of Names.segments
    cohort: Ints
    viewer: Ints  # as in `Slates`; or the user's whole hash, where conversions need it
    context: Ints  # a place in OpenTrials.contexts
    size: Ints
    start: Ints  # the row of its first trial


@dataclass(frozen=True)
class CodedTrials(Table):
    arm: Ints  # a code of Names.arms, which also tells the experiment
    position: Ints
    rank: Ints
    relevance: Ints
    clicked: Mask


_NO_SLATES = CodedSlates.of_types(
    impression="u8",
    ts_us="i8",
    lane="i4",
    segment="i4",
    cohort="u1",
    viewer="u4",
    context="i4",
    size="i2",
    start="i4",
)
_NO_TRIALS = CodedTrials.of_types(arm="i4", position="i2", rank="u2", relevance="u2", clicked="?")


class OpenTrials:
    """Each message is a slate, with a run of trials. Only slates are indexed, and have a time.

    A slate is open while it is not behind its horizon, so forgetting is only raising a horizon.
    Space is won back when the columns fill up. A "row" is a trial's, unless it says otherwise.
    """

    def __init__(self, horizons: Horizons, whole_users: bool = False) -> None:
        self.horizons = horizons
        self._slates = RowStore(
            replace(_NO_SLATES, viewer=np.empty(0, "u8" if whole_users else "u4"))
        )
        self._trials = RowStore(_NO_TRIALS)
        self.contexts = [""]
        self._by_user, self._by_click = RowIndex(), RowIndex()
        # An impression's first slate is in the hash table, open or not. Any others are in here.
        self._further_slates = RowIndex()
        self.compact()

    @property
    def slates(self) -> CodedSlates:
        return self._slates.rows

    @property
    def trials(self) -> CodedTrials:
        return self._trials.rows

    def add(
        self, slates: CodedSlates, trials: CodedTrials, contexts: list[str], showing: Hashes | None
    ) -> Mask:
        """Returns which trials are new. `showing` is the key by which a user's click finds each.

        The slates' contexts are places in `contexts`.
        """
        if not (self._slates.has_room(len(slates)) and self._trials.has_room(len(trials))):
            self.compact(len(slates), len(trials))
        base, added = len(self.trials), self._slates.append(slates)
        self._trials.append(trials)
        self._place_trials(added.start, base)
        if contexts != [""]:
            self.slates.context[added] += len(self.contexts)
            self.contexts += contexts

        slate = np.arange(added.start, added.stop)
        further = np.flatnonzero(self._first_slates.add(slate) != slate)
        new = _first_in_slate(slates.size, trials.arm)
        if len(further):
            rows = self._rows_of(slate[further])
            new[rows - base] &= self._are_first(slates.impression[further], slate[further], rows)
        if not new.all():
            size = np.add.reduceat(new, self.slates.start[added] - base, dtype=np.int16)
            self.slates.size[added], further = size, further[size[further] > 0]
            self.slates.ts_us[slate[size == 0]] = _DISCARDED_US
            self._trials.replace_from(base, trials[new])
            self._place_trials(added.start, base)
        self._further_slates.add(slates.impression[further], slate[further])
        if showing is not None:
            self._by_user.add(showing[new], np.arange(base, len(self.trials)))
        return new

    def credit(self, rows: Ints, clicks: Hashes) -> None:
        self.trials.clicked[rows] = True
        self._by_click.add(clicks, rows)

    def slates_of(self, rows: Ints) -> Ints:
        return self.slates.start.searchsorted(rows.astype(np.int32), "right") - 1

    def times_us(self, rows: Ints) -> Ints:
        return self.slates.ts_us[self.slates_of(rows)]

    def may_hold(self, impressions: Hashes) -> Mask:
        return np.not_equal(self._first_slates.find(impressions), MISSING)

    def in_impressions(self, impressions: Hashes) -> tuple[Hashes, Ints]:
        """The open trials under any of these ids, each with its id."""
        first = self._first_slates.find(impressions)
        known = first != MISSING
        slate = np.union1d(first[known], self._further_slates.rows_of(impressions[known])[1])
        slate = slate[self._is_open(slate)]
        return self.slates.impression[slate].repeat(self.slates.size[slate]), self._rows_of(slate)

    def showings(self, keys: Hashes) -> tuple[Hashes, Ints]:
        """The open trials under any of these keys, each with its key."""
        keys, rows = self._by_user.rows_of(keys)
        is_open = self._is_open(self.slates_of(rows))
        return keys[is_open], rows[is_open]

    def credited_to(self, clicks: Hashes) -> Ints:
        """The row that each click has earned its credit for, or MISSING."""
        keys, rows = self._by_click.rows_of(clicks)
        return np.append(rows, MISSING)[HashIndex.of(keys).find(clicks)]

    def scan(self) -> Iterator[tuple[Hashes, Ints]]:
        """Every trial with its impression's id, a part at a time."""
        for chunk in chunks(len(self.slates)):
            yield (
                self.slates.impression[chunk].repeat(self.slates.size[chunk]),
                self._rows_of(chunk),
            )

    def count(self) -> int:
        """Exact for a few, and from an even sample for many: it is asked at every commit."""
        slate, stride = self._sample()
        return int(self.slates.size[slate].sum()) * stride

    def sample_times(self, marks: Watermarks) -> tuple[Ints, Ints]:
        """Times by the topic's clock, and how many trials each stands for."""
        (slate, stride), slates = self._sample(), self.slates
        times_us = marks.corrected(slates.ts_us[slate], slates.lane[slate] // SHARDS)
        return times_us, slates.size[slate].astype(np.int64) * stride

    def horizon_that_leaves(self, count: int, marks: Watermarks) -> int:
        if len(self.trials) <= count:
            return LONG_AGO_US
        times_us, trials = self.sample_times(marks)
        if (surplus := trials.sum() - count) <= 0:
            return LONG_AGO_US
        order = times_us.argsort()
        return int(times_us[order[trials[order].cumsum().searchsorted(surplus)]]) + 1

    def compact(self, slates: int = 0, trials: int = 0) -> None:
        """Drops what is not open, and makes room for this many more."""
        self._first_slates = HashIndex(np.empty(0, np.uint64))  # frees the table's memory first
        kept = np.empty(len(self.slates), bool)
        for chunk in chunks(len(kept)):
            kept[chunk] = self._is_open(chunk)
        kept_trials = kept.repeat(self.slates.size)
        self._slates.keep(kept, room=slates)
        self._trials.keep(kept_trials, room=trials)
        self._place_trials(0, 0)
        if len(self.contexts) > 1:
            used, codes = distinct(np.append(self.slates.context, 0))  # "" keeps its place
            self.contexts = list(map(self.contexts.__getitem__, used.tolist()))
            self.slates.context[:] = codes[:-1]
        self._further_slates.keep(kept)
        self._by_user.keep(kept_trials)
        self._by_click.keep(kept_trials)
        self._first_slates = HashIndex(self._slates.space.impression)
        for chunk in chunks(len(self.slates)):
            self._first_slates.add(np.arange(chunk.start, chunk.stop))

    def recode(self, arm: Ints, segment: Ints) -> None:
        """Follows the pruning of the names. Call `compact` first."""
        self.trials.arm[:] = arm[self.trials.arm]
        self.slates.segment[:] = segment[self.slates.segment]

    def _place_trials(self, from_slate: int, from_row: int) -> None:
        size, start = self.slates.size[from_slate:], self.slates.start[from_slate:]
        np.cumsum(size, out=start, dtype=start.dtype)
        start -= size
        start += from_row

    def _rows_of(self, slate: Rows) -> Ints:
        return spread(self.slates.start[slate], self.slates.size[slate])

    def _are_first(self, impressions: Hashes, slate: Ints, rows: Ints) -> Mask:
        """Which trials of these further slates no earlier slate has."""
        ids, earlier = self.in_impressions(impressions)
        ids = np.concatenate([ids, impressions.repeat(self.slates.size[slate])])
        # The code goes first, where it is spread over all bits: the table goes by the high ones.
        keys = pair_keys(self.trials.arm[np.concatenate([earlier, rows])].astype(np.uint64), ids)
        places = np.arange(len(keys))
        is_first: Mask = HashIndex(keys).add(places) == places
        return is_first[len(earlier) :]

    def _is_open(self, slate: Rows) -> Mask:
        return self.horizons.keep(self.slates.ts_us[slate], self.slates.lane[slate])

    def _sample(self) -> tuple[Ints, int]:
        stride = len(self.slates) // _SAMPLE + 1
        slate = np.arange(0, len(self.slates) - stride + 1, stride)
        slate += _JITTER[: len(slate)] % stride  # or regular repeats would line up with the stride
        return slate[self._is_open(slate)], stride


def _first_in_slate(size: Ints, arm: Ints) -> Mask:
    """False where a slate lists an arm again."""
    first = np.ones(len(arm), bool)
    if len(arm) > len(size):
        arms = int(arm.max()) + 1
        narrowest = np.min_scalar_type(len(size) * arms)
        keys = np.arange(0, len(size) * arms, arms, dtype=narrowest).repeat(size)
        keys += arm.astype(keys.dtype)
        ascending = np.sort(keys)
        if len(twice := ascending[1:][ascending[1:] == ascending[:-1]]):
            rows = np.flatnonzero(np.isin(keys, twice))
            first[np.delete(rows, np.unique(keys[rows], return_index=True)[1])] = False
    return first
