"""The clicks that have not met their trial, which may be on its way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Mask
from bandit_worker.clock import FAR_AHEAD_US, LONG_AGO_US
from bandit_worker.events.columns import Clicks
from bandit_worker.events.keys import pair_keys

_SAMPLE = 65_536
_UPDATE_COSTS = 50  # as much to load as this many clicks
_WORTH_REWRITING = 5000


@dataclass(frozen=True)
class HeldClicks(Clicks):
    unreported: Mask  # false where what became of it may have been reported before
    untried: Mask  # true until it is tried, and again once there are trials that it could earn
    step: Ints  # the step of the join in which it came; 0 if it was loaded


@dataclass(frozen=True)
class WaitingUpdate:
    """What one commit stores of them. A forgotten click stays until all are written anew."""

    added: Clicks
    met: Hashes  # of clicks in earlier updates
    replaces_all: bool

    def __bool__(self) -> bool:
        return bool(len(self.added) or len(self.met) or self.replaces_all)

    def cost(self) -> int:
        return len(self.added) + len(self.met) + _UPDATE_COSTS if self else 0


class CaughtUp(NamedTuple):
    """A click by user may choose its showing once either of these has come as far as the click."""

    passed_us: int = FAR_AHEAD_US
    steps_ago: float = 0  # all impressions are in that Kafka held this many steps ago


class WaitingClicks:
    def __init__(self) -> None:
        self._held = _held(Clicks.empty(), step=0)
        self._new: list[HeldClicks] = []
        self._step, self._stored = 0, 0
        self._met = _records(self._held)

    def __len__(self) -> int:
        return len(self._held) + sum(map(len, self._new))

    def add(self, clicks: Clicks) -> None:
        self._new.append(_held(clicks, self._step + 1))

    def restore(self, updates: Sequence[WaitingUpdate]) -> None:
        self._stored = sum(update.cost() for update in updates)
        if updates:
            added = Clicks.concatenate([update.added for update in updates])
            met = np.concatenate([update.met for update in updates])
            # A rebuild adds copies, which were read under newer settings.
            records, from_end = np.unique(_records(added)[::-1], return_index=True)
            last = len(added) - 1 - from_end[~np.isin(records, met)]
            self._held = _held(added[np.sort(last)], step=0)

    def to_try(self, from_us: int, to_us: int, caught_up: CaughtUp) -> tuple[Ints, HeldClicks]:
        """Begins a step: the new clicks, and old ones in a span where new trials may earn them."""
        self._held, self._new = HeldClicks.concatenate([self._held, *self._new]), []
        held, self._step = self._held, self._step + 1
        rows = np.flatnonzero(held.untried | ((held.ts_us >= from_us) & (held.ts_us <= to_us)))
        too_soon = held.by_user[rows] & (held.ts_us[rows] > caught_up.passed_us)
        too_soon &= held.step[rows] > self._step - caught_up.steps_ago
        held.untried[rows] = too_soon
        return rows[~too_soon], held[rows[~too_soon]]

    def note_reported(self, rows: Ints) -> None:
        self._held.unreported[rows] = False

    def note_met(self, rows: Ints) -> None:
        self._met = _records(self._held[rows[self._held.step[rows] < self._step]])
        self.forget(rows)

    def forget(self, rows: Ints | Mask) -> None:
        kept = np.ones(len(self._held), bool)
        kept[rows] = False
        self._held = self._held.only(kept)

    def update(self) -> WaitingUpdate:
        """What the last step changed; or all, once most of what is stored has ceased to wait."""
        clicks = self.clicks()
        update = WaitingUpdate(clicks[self._held.step == self._step], self._met, False)
        if self._stored > 2 * len(clicks) + _WORTH_REWRITING:
            update, self._stored = WaitingUpdate(clicks, self._met[:0], True), 0
        self._stored += update.cost()
        return update

    def clicks(self) -> Clicks:
        """Those that were there at the last `to_try`, by row."""
        return self._held.part(Clicks)

    def count_unreported(self) -> int:
        return sum(int(clicks.unreported.sum()) for clicks in (self._held, *self._new))

    def horizon_that_leaves(self, count: int) -> int:
        """Roughly, from a sample."""
        if (held := len(self._held)) <= count:
            return LONG_AGO_US
        sample_us = self._held.ts_us[:: held // _SAMPLE + 1]
        return int(np.quantile(sample_us, 1 - count / held, method="higher"))


def _held(clicks: Clicks, step: int) -> HeldClicks:
    unreported, untried, steps = (np.full(len(clicks), value) for value in (step > 0, True, step))
    return HeldClicks(**clicks.columns(), unreported=unreported, untried=untried, step=steps)


def _records(clicks: Clicks) -> Hashes:
    """Keys that tell a click from its repeats."""
    origin = pair_keys(clicks.partition.astype(np.uint64), clicks.offset.astype(np.uint64))
    return pair_keys(clicks.keys(), origin)
