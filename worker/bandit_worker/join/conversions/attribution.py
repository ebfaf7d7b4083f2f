"""Keeps conversions' credits equal to a recount, as clicks and conversions come in any order.

No credit is stored. A step applies the rule to the lines that it touches, once to what was
remembered and once with what is new, and gives the difference. So a click that comes late takes a
credit over. That is sound while all clicks that a line could fit are remembered, so lines from
before the horizon are left alone.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Labels, distinct
from bandit_worker.clock import (
    CLOCK_SKEW_US,
    DAY_US,
    FAR_AHEAD_US,
    HOUR_US,
    LONG_AGO_US,
    SECOND_US,
    duration_us,
)
from bandit_worker.events.columns import Conversions
from bandit_worker.events.evidence import viewers
from bandit_worker.events.keys import hash_labels, pair_keys
from bandit_worker.join.changes import Outcome
from bandit_worker.join.conversions.last_click import (
    first_sendings,
    last_clicks,
    shared_among_users,
)
from bandit_worker.join.conversions.memory import CLICK_KEYS, Archive, Memory, Row
from bandit_worker.join.conversions.rows import (
    Attributed,
    ClicksOnTrials,
    MatchedClicks,
    RememberedClicks,
    RememberedLines,
)
from bandit_worker.settings.sections import JoinSettings

_HORIZON_STEP_US = 600 * SECOND_US  # so that few commits have anything to delete
_LONGEST_SILENCE_US = 7 * DAY_US

Credits = tuple[RememberedLines, RememberedClicks]


class Attribution:
    def __init__(self, settings: JoinSettings, memory: Memory) -> None:
        self.memory = memory
        self.furthest_horizon_us = FAR_AHEAD_US
        self._window_us = duration_us(settings.conversion_window)
        self._lateness_us = max(duration_us(settings.lateness), DAY_US)
        self._clicks_apart_us = duration_us(settings.window) + CLOCK_SKEW_US  # on one trial

    def lines_of(self, conversions: Conversions) -> RememberedLines:
        names = RememberedLines.__dataclass_fields__.keys() - {"from_us"}
        columns = {name: getattr(conversions, name) for name in names}
        return RememberedLines(**columns, from_us=conversions.ts_us - self._window_us)

    def clicks_of(self, experiment: str) -> tuple[MatchedClicks, RememberedClicks]:
        """All that a memory without a database holds of one experiment, and their rivals.

        Those are other experiments' clicks that could take a conversion from them.
        """
        clicks = self.memory.clicks.rows
        is_own = clicks.experiment == hash_labels(Labels.of([experiment]))
        is_rival = np.zeros(len(clicks), bool)
        for key in (clicks.user, clicks.impression):
            on_arm = pair_keys(key, clicks.arm)
            is_rival |= (key != 0) & np.isin(on_arm, on_arm[is_own])
        own = clicks[is_own]
        experiments, arms = self._names(own.tally)
        columns = own.part(ClicksOnTrials).columns()
        return MatchedClicks(**columns, experiment=experiments, arm=arms), clicks[
            is_rival & ~is_own
        ]

    def step(
        self, clicks: RememberedClicks, sent: RememberedLines, outcomes: Counter[Outcome]
    ) -> Attributed:
        memory, clicks = self.memory, self._under_every_user(clicks)
        touched = np.concatenate([self._lines_awaiting(clicks).conversion, sent.conversion])
        if not len(touched):
            memory.clicks.add(clicks)
            return Attributed.empty()

        known = memory.lines.find("conversion", touched, LONG_AGO_US)
        known = known.only(np.isin(known.conversion, touched))
        lines = RememberedLines.concatenate([known, sent])
        firsts = first_sendings(lines)
        old, new = self._open(known[first_sendings(known)]), self._open(lines[firsts])
        fresh = _sharing_a_key(clicks, RememberedLines.concatenate([old, new]))
        earlier = self._clicks_that_decide(old, new, fresh)
        before = last_clicks(old, earlier)
        after = last_clicks(new, RememberedClicks.concatenate([earlier, fresh]))

        added = lines[firsts[firsts >= len(known)]]
        memory.clicks.add(clicks)
        memory.lines.add(added)
        unseen = np.setdiff1d(added.keys(), known.keys())
        outcomes[Outcome.CONVERSION_REPEATED] += len(sent) - len(unseen)
        outcomes[Outcome.CONVERSION_WITHOUT_CLICK] += len(np.setdiff1d(unseen, after[0].keys()))
        outcomes[Outcome.CONVERSION_CREDITED] += len(
            np.setdiff1d(after[0].keys(), before[0].keys())
        )
        lost, won = _without(before, after), _without(after, before)
        outcomes[Outcome.CONVERSION_MOVED] += len(lost[0])
        return Attributed.concatenate([self._attributed(*lost, -1), self._attributed(*won, 1)])

    def withdraw_all_but(self, recounted: RememberedLines) -> Attributed:
        """Forgets the conversions that a recount has read otherwise, and takes their credits back.

        Those from before its first stay, since retention may have removed them.
        """
        held = self.memory.lines.everything()
        differs = ~np.isin(held.identities(), recounted.identities())
        differs &= held.ts_us >= recounted.ts_us.min(initial=FAR_AHEAD_US)
        if not (is_stale := np.isin(held.conversion, held.conversion[differs])).any():
            return Attributed.empty()
        stale, kept = held[is_stale], held[~is_stale]
        stale = self._open(stale[first_sendings(stale)])
        clicks = _with_keys_of(stale, self.memory.clicks, LONG_AGO_US)
        self.memory.lines.forget(FAR_AHEAD_US)
        self.memory.lines.add(kept)
        return self._attributed(*last_clicks(stale, clicks), -1)

    def advance(self, trials_us: int, conversions_us: int, is_silent: bool) -> None:
        """No trial from before `trials_us` can earn a click any more, in any shard."""
        conversions_us -= self._lateness_us
        if is_silent:  # or a topic that has ended would keep every user's clicks for ever
            conversions_us = max(conversions_us, trials_us - _LONGEST_SILENCE_US)
        horizon_us = min(trials_us - CLOCK_SKEW_US, conversions_us, self.furthest_horizon_us)
        horizon_us -= horizon_us % _HORIZON_STEP_US
        if horizon_us > self.memory.horizon_us:
            self.memory.horizon_us = horizon_us
            self.memory.clicks.forget(self.remembered_from_us)
            self.memory.lines.forget(self.remembered_from_us)

    @property
    def remembered_from_us(self) -> int:
        return self.memory.horizon_us - self._window_us - self._clicks_apart_us

    def _clicks_that_decide(
        self, old: RememberedLines, new: RememberedLines, fresh: RememberedClicks
    ) -> RememberedClicks:
        """Most orders follow a click on their arm soon, and then no older click can matter."""
        archive, apart_us = self.memory.clicks, self._clicks_apart_us
        soon_us = int(new.ts_us.min(initial=FAR_AHEAD_US)) - HOUR_US
        recent = _with_keys_of(new, archive, soon_us - apart_us)
        lines, clicks = last_clicks(new[new.arm != 0], recent.concatenate([recent, fresh]))
        rest = new[~np.isin(new.keys(), lines.keys()[clicks.ts_us >= soon_us])]
        rest = rest.concatenate([old, rest])
        from_us = int(rest.from_us.min(initial=FAR_AHEAD_US)) - apart_us
        return recent.concatenate([recent, _with_keys_of(rest, archive, from_us)])

    def _open(self, lines: RememberedLines) -> RememberedLines:
        """Nor is a line open if it may repeat a final one, with or without its arm."""
        is_open, has_arm = lines.ts_us >= self.memory.horizon_us, lines.arm != 0
        final = pair_keys(lines.conversion, has_arm.astype(np.uint64))[~is_open]
        other_form = pair_keys(lines.conversion, (~has_arm).astype(np.uint64))
        return lines.only(is_open & ~np.isin(other_form, final))

    def _under_every_user(self, clicks: RememberedClicks) -> RememberedClicks:
        """Where a trial's clicks name different users, a search for any must find the first."""
        repeats = clicks[~clicks.is_credited]
        if not len(repeats):
            return clicks
        from_us = int(repeats.shown_us.min()) - CLOCK_SKEW_US
        known = self.memory.clicks.find("impression", repeats.impression, from_us)
        own = clicks.concatenate([known, clicks])
        return clicks.concatenate(
            [clicks, shared_among_users(own[np.isin(own.trials(), repeats.trials())])]
        )

    def to_remember(self, clicks: MatchedClicks) -> RememberedClicks:
        experiments, arms = clicks.experiment, clicks.arm
        cells, cell = distinct(experiments.codes.astype(np.int64) * len(arms.names) + arms.codes)
        experiment, arm = np.divmod(cells, max(len(arms.names), 1))
        names = Labels(experiments.names, experiment).tolist(), Labels(arms.names, arm).tolist()
        return RememberedClicks(
            **clicks.part(ClicksOnTrials).columns(),
            experiment=hash_labels(experiments),
            arm=hash_labels(arms),
            tally=self.memory.tallies.numbers(list(zip(*names, strict=True)))[cell],
        )

    def _lines_awaiting(self, clicks: RememberedClicks) -> RememberedLines:
        """Those that came before a click which may change their credit."""
        from_us = max(int(clicks.ts_us.min(initial=FAR_AHEAD_US)), self.memory.horizon_us)
        lines = _with_keys_of(clicks, self.memory.lines, from_us)
        lines = lines.only(lines.ts_us >= from_us)
        near = _sharing_a_key(clicks, lines)
        # A repeat counts here, and so does one outside the window: it may take its trial out of it.
        any_window = replace(lines, from_us=np.full(len(lines), LONG_AGO_US))
        return last_clicks(any_window, replace(near, is_credited=np.ones(len(near), bool)))[0]

    def _attributed(
        self, lines: RememberedLines, clicks: RememberedClicks, count: int
    ) -> Attributed:
        experiment, arm = self._names(clicks.tally)
        attributed = Attributed(
            experiment=experiment,
            arm=arm,
            count=np.full(len(lines), count),
            value=count * lines.value,
            shown_us=clicks.shown_us,
            click_us=clicks.ts_us,
            ts_us=lines.ts_us,
            cohort=clicks.cohort,
            viewer=viewers(clicks.user),
            trial=clicks.trial_keys(),
        )
        return attributed.only(~experiment.equals(""))

    def _names(self, tally: Ints) -> tuple[Labels, Labels]:
        """Each one's experiment and arm; "" where it has been reset."""
        numbers, place = distinct(tally)
        cells = [cell or ("", "") for cell in self.memory.tallies.cells(numbers.tolist())]
        experiment, arm = (Labels.of([cell[part] for cell in cells])[place] for part in (0, 1))
        return experiment, arm


def _sharing_a_key(clicks: RememberedClicks, lines: RememberedLines) -> RememberedClicks:
    by_user = np.isin(clicks.user, lines.user)
    return clicks.only(by_user | np.isin(clicks.impression, lines.impression))


def _with_keys_of(
    rows: RememberedClicks | RememberedLines, archive: Archive[Row], from_us: int
) -> Row:
    found = [archive.find(key, getattr(rows, key), from_us) for key in CLICK_KEYS]
    return found[0].concatenate(found)


def _without(credits: Credits, others: Credits) -> Credits:
    kept = ~np.isin(_identities(*credits), _identities(*others))
    return credits[0][kept], credits[1][kept]


def _identities(lines: RememberedLines, clicks: RememberedClicks) -> Hashes:
    """Different wherever learning or the totals would be."""
    keys = pair_keys(lines.keys(), clicks.trials())
    for column in (lines.value, lines.ts_us, clicks.ts_us, clicks.tally):
        keys = pair_keys(keys, column.view(np.uint64))
    return keys
