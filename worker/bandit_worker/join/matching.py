"""Which trial a click means."""

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Mask
from bandit_worker.clock import CLOCK_SKEW_US, FAR_AHEAD_US, LONG_AGO_US
from bandit_worker.events.columns import NO_POSITION, Clicks
from bandit_worker.events.keys import pair_keys, trial_keys
from bandit_worker.join.index import MISSING, HashIndex
from bandit_worker.join.name_codes import NameCodes
from bandit_worker.join.open_trials import OpenTrials
from bandit_worker.join.timeline import Timeline

AMBIGUOUS = -2


class Matching:
    def __init__(self, trials: OpenTrials, arms: NameCodes, window_us: int) -> None:
        self._trials, self._arms, self._window_us = trials, arms, window_us

    def rows_of(self, clicks: Clicks) -> Ints:
        """Each click's row, MISSING or AMBIGUOUS. One found by id may be outside the window."""
        rows = np.full(len(clicks), MISSING)
        known = ~clicks.by_user & self._trials.may_hold(clicks.subject)
        for some, search in ((known, self._in_impression), (clicks.by_user, self._latest)):
            if len(own := clicks.only(some)):
                # A click that is sent or read again keeps its trial, whatever has come since.
                credited = self._trials.credited_to(own.keys())
                rows[some] = np.where(credited == MISSING, search(own), credited)
        return rows

    def rows_of_credits(self, keys: Hashes, newest_us: Ints, may_be_unnamed: Mask) -> Ints:
        """A trial after its credit's `newest_us` is another one, under a key that was forgotten.

        A credit of format 1 names no experiment, and goes to the first trial that fits it.
        """
        candidates = self._candidates(*self._with_keys(keys, named=True))
        rows = candidates.last(*candidates.span(keys, LONG_AGO_US, newest_us))
        if len(left := np.flatnonzero((rows == MISSING) & may_be_unnamed)):
            found_keys, found = self._with_keys(keys[left], named=False)
            first = HashIndex.of(found_keys).find(keys[left])
            left, found = left[first != MISSING], found[first[first != MISSING]]
            rows[left] = np.where(self._trials.times_us(found) <= newest_us[left], found, MISSING)
        return rows

    def _with_keys(self, wanted: Hashes, named: bool) -> tuple[Hashes, Ints]:
        """The trials that have any of these keys, each with its key. It looks at every trial."""
        index, found_keys, found_rows = HashIndex.of(wanted), [wanted[:0]], [np.empty(0, np.int64)]
        for impression, rows in self._trials.scan():
            experiment = self._experiment(rows) if named else np.zeros_like(impression)
            keys = trial_keys(impression, self._arm(rows), experiment)
            is_wanted = index.find(keys) != MISSING
            found_keys.append(keys[is_wanted])
            found_rows.append(rows[is_wanted])
        return np.concatenate(found_keys), np.concatenate(found_rows)

    def _in_impression(self, clicks: Clicks) -> Ints:
        by_slot = clicks.position != NO_POSITION
        target = np.where(by_slot, clicks.position.astype(np.uint64), clicks.arm)
        impression, rows = self._trials.in_impressions(clicks.subject)
        # Targets go first, where a slot's small number is spread over all bits.
        keys = pair_keys(self._arm(rows), impression)
        if by_slot.any():
            slots = pair_keys(self._trials.trials.position[rows].astype(np.uint64), impression)
            keys, rows = np.concatenate([keys, slots]), np.tile(rows, 2)
        target = pair_keys(target, clicks.subject)
        clicked = HashIndex.of(target).find(keys) != MISSING
        candidates = self._candidates(*self._named_or_not(keys[clicked], rows[clicked]))
        wanted = pair_keys(target, clicks.experiment)
        start, end = candidates.span(
            wanted, clicks.ts_us - self._window_us, clicks.ts_us + CLOCK_SKEW_US
        )
        untimely = candidates.last(*candidates.span(wanted, LONG_AGO_US, FAR_AHEAD_US))
        found = np.where(end > start, candidates.last(start, end), untimely)
        return np.where(end - start > 1, AMBIGUOUS, found)

    def _latest(self, clicks: Clicks) -> Ints:
        trials = self._trials
        wanted = trial_keys(clicks.subject, clicks.arm, clicks.experiment)
        keys, rows = self._named_or_not(*trials.showings(pair_keys(clicks.subject, clicks.arm)))
        near = _may_be_latest(keys, trials.times_us(rows), wanted, clicks.ts_us)
        candidates = self._candidates(keys[near], rows[near])
        rows = candidates.last(
            *candidates.span(wanted, clicks.ts_us - self._window_us, clicks.ts_us)
        )
        # Two experiments may have shown the arm at the same moment.
        met = np.flatnonzero(rows != MISSING)
        shown_us = trials.times_us(rows[met])
        first = candidates.rows[candidates.span(wanted[met], shown_us, shown_us)[0]]
        rows[met[self._experiment(first) != self._experiment(rows[met])]] = AMBIGUOUS
        return rows

    def _named_or_not(self, keys: Hashes, rows: Ints) -> tuple[Hashes, Ints]:
        """Each trial stands twice: for clicks that name its experiment, and for the others."""
        experiment = np.concatenate([self._experiment(rows), np.zeros_like(keys)])
        return pair_keys(np.tile(keys, 2), experiment), np.tile(rows, 2)

    def _candidates(self, keys: Hashes, rows: Ints) -> Timeline:
        slates, slate = self._trials.slates, self._trials.slates_of(rows)
        # Ties must not go by the order of arrival.
        order = np.lexsort((slates.impression[slate], self._experiment(rows)))
        return Timeline(keys[order], slates.ts_us[slate[order]], rows[order])

    def _arm(self, rows: Ints) -> Hashes:
        return self._arms.name_hash[self._trials.trials.arm[rows]]

    def _experiment(self, rows: Ints) -> Hashes:
        return self._arms.scope_hash[self._trials.trials.arm[rows]]


def _may_be_latest(keys: Hashes, shown_us: Ints, wanted: Hashes, click_us: Ints) -> Mask:
    """Spares the sorting of all that one user, such as "anonymous", saw long before any click."""
    index = HashIndex(wanted)
    clicks, showings = index.add(np.arange(len(wanted))), index.find(keys)
    # The last place takes the showings that no click wants.
    first_click_us, floor_us = np.full((2, len(wanted) + 1), [[FAR_AHEAD_US], [LONG_AGO_US]])
    np.minimum.at(first_click_us, clicks, click_us)
    before = shown_us <= first_click_us[showings]
    np.maximum.at(floor_us, showings[before], shown_us[before])
    is_near: Mask = (shown_us >= floor_us[showings]) & (shown_us <= click_us.max())
    is_near &= showings != MISSING
    return is_near
