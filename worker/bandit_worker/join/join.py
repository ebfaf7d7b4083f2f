"""The counting rules: each trial counts once, and earns at most one click within the window."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Labels, Mask, distinct
from bandit_worker.clock import CLOCK_SKEW_US, FAR_AHEAD_US, LONG_AGO_US, duration_us
from bandit_worker.events.columns import Clicks, Impressions, KeyedSlates
from bandit_worker.events.evidence import viewers
from bandit_worker.events.keys import SHARDS, pair_keys
from bandit_worker.events.records import Reason, Refusal, Role
from bandit_worker.join.changes import Changes, Outcome, Refused, Totals
from bandit_worker.join.conversions.rows import MatchedClicks
from bandit_worker.join.horizons import Horizons
from bandit_worker.join.index import MISSING
from bandit_worker.join.matching import AMBIGUOUS, Matching
from bandit_worker.join.names import Names, arm_sightings
from bandit_worker.join.open_trials import CodedSlates, CodedTrials, OpenTrials
from bandit_worker.join.places import Census
from bandit_worker.join.waiting_clicks import CaughtUp, WaitingClicks
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.settings import Settings

_FEW_NAMES = 10_000
_ALL_READ = CaughtUp()
_TOO_LATE = Refusal(
    Reason.TOO_LATE,
    "older than the trials remembered, so it may be a repeat; a `ts` without zone is UTC",
)
_REPLAYED = Refusal(Reason.REPLAYED, "this time was counted from a log file")
_AMBIGUITY = Refusal(
    Reason.AMBIGUOUS,
    "the click fits several trials: name its `experiment`, or its `arm` if slots repeat",
)


class ReplayedSpan(NamedTuple):
    """A stretch of an experiment's time that was counted from a log file."""

    experiment: str
    first_us: int
    last_us: int


class Join:
    def __init__(
        self,
        settings: Settings,
        horizons: Horizons,
        replayed: Sequence[ReplayedSpan] = (),
        census: Census | None = None,
    ) -> None:
        self.names = Names(settings, census)
        self._converts = bool(settings.kafka.conversions)
        self.trials = OpenTrials(horizons, whole_users=self._converts)
        self.waiting = WaitingClicks()
        self._window_us = duration_us(settings.join.window)
        self.holding_us = self._window_us + duration_us(settings.join.lateness)
        self.matching = Matching(self.trials, self.names.arms, self._window_us)
        self.by_user, self._replayed = settings.join.by == "user", replayed
        self._over_limit = Refusal(
            Reason.OVER_LIMIT,
            f"more than {settings.limits.arms_per_experiment} live arms "
            "(limits.arms_per_experiment)",
        )
        self._shown: list[Impressions] = []
        self._shown_arms: list[Ints] = []  # their codes
        self._prune_at = _FEW_NAMES
        self.refused: list[Refused] = []
        self.outcomes: Counter[Outcome] = Counter()

    def add_impressions(self, slates: Impressions) -> None:
        """Counts the trials that are new. A message that cannot count is refused whole."""
        slates = self._without_old(slates)
        arms, sighting = arm_sightings(slates)
        if not (fits := self.names.within_limit(slates, arms, sighting)).all():
            slates = self._keeping(slates, fits, self._over_limit)
            arms, sighting = arm_sightings(slates)
        arm = self.names.enter_arms(arms, has_place=True)[sighting]
        segment, new = self._open(slates, slates.shard, arm)
        counted = int(np.count_nonzero(new))
        self._shown.append(replace(slates, segment=segment).only_trials(new))
        self._shown_arms.append(arm if counted == len(arm) else arm[new])
        self.outcomes[Outcome.TRIAL_COUNTED] += counted
        self.outcomes[Outcome.TRIAL_REPEATED] += len(new) - counted

    def restore(self, slates: KeyedSlates, shard: Ints) -> None:
        """Opens trials that were counted before a restart."""
        is_open = self._are_open(slates, shard)
        slates = slates.only(is_open)
        arms, sighting = arm_sightings(slates)
        # A reset takes away the arms' places, and leaves their trials open.
        self._open(slates, shard[is_open], self.names.enter_arms(arms, has_place=False)[sighting])

    def restore_credits(self, keys: Hashes, click_keys: Hashes, newest_us: Ints) -> None:
        rows = self.matching.rows_of_credits(keys, newest_us, may_be_unnamed=click_keys == 0)
        self.trials.credit(rows[rows != MISSING], click_keys[rows != MISSING])

    def settle(self, marks: Watermarks, caught_up: CaughtUp = _ALL_READ) -> Changes:
        """Credits the clicks that have met their trials, and returns all that has changed."""
        shown = Impressions.concatenate(self._shown or [Impressions.empty()])
        in_time, clicks, is_credited = self._credit(shown, caught_up)
        rows, credited = in_time[is_credited], clicks[is_credited]
        clicked = self._describe(rows)
        changes = Changes(
            shown=shown,
            clicked=clicked,
            delay_us=credited.ts_us - clicked.ts_us,
            click_keys=credited.keys(),
            refused=self.refused,
            totals=self._totals(shown, self.trials.trials.arm[rows]),
            outcomes=self.outcomes,
            marks=marks,
            matched=self._matched(in_time, clicks, is_credited) if self._converts else None,
        )
        self._shown, self._shown_arms, self.refused, self.outcomes = [], [], [], Counter()
        self.names.watermark_us = max(self.names.watermark_us, marks.impressions_us)
        if len(self.names) > self._prune_at:
            self._prune_names()
        return changes

    def _are_open(self, slates: KeyedSlates, shard: Ints) -> Mask:
        horizons = self.trials.horizons
        return horizons.keep(slates.ts_us, horizons.lanes(slates.partition, shard))

    def _without_old(self, slates: Impressions) -> Impressions:
        slates = self._keeping(slates, self._are_open(slates, slates.shard), _TOO_LATE)
        oldest_us = slates.ts_us.min(initial=FAR_AHEAD_US)
        for experiment, first_us, last_us in self._replayed:
            if last_us >= oldest_us:
                within = (slates.ts_us >= first_us) & (slates.ts_us <= last_us)
                overlap = within & slates.experiment.equals(experiment)
                slates = self._keeping(slates, ~overlap, _REPLAYED)
        return slates

    def _keeping(self, slates: Impressions, kept: Mask, why_not: Refusal) -> Impressions:
        self._refuse("impressions", slates, ~kept, why_not)
        return slates.only(kept)

    def _refuse(self, role: Role, events: Impressions | Clicks, rows: Mask, why: Refusal) -> None:
        if rows.any():
            self.refused.append(Refused(role, why, events.partition[rows], events.offset[rows]))

    def _open(self, slates: KeyedSlates, shard: Ints, arm: Ints) -> tuple[Labels, Mask]:
        """Takes each trial's code. Returns the segments within their limit, and what is new."""
        segment, segment_code = self.names.enter_segments(slates)
        context = slates.context.trimmed()
        coded = CodedSlates(
            impression=slates.impression,
            ts_us=slates.ts_us,
            lane=self.trials.horizons.lanes(slates.partition, shard),
            segment=segment_code,
            cohort=slates.cohort,
            viewer=_whole_users(slates) if self._converts else slates.viewer,
            context=context.codes,
            size=slates.size,
            start=np.zeros(len(slates), np.int32),
        )
        unclicked, showing = np.zeros(len(arm), bool), None
        trials = CodedTrials(arm, slates.position, slates.rank, slates.relevance, unclicked)
        if self.by_user:
            showing = pair_keys(slates.user.repeat(slates.size), self.names.arms.name_hash[arm])
        return segment, self.trials.add(coded, trials, context.names, showing)

    def _credit(self, shown: Impressions, caught_up: CaughtUp) -> tuple[Ints, Clicks, Mask]:
        """Of the clicks that meet a trial in time: the trials, the clicks and which earn."""
        tried, clicks = self.waiting.to_try(
            from_us=int(shown.ts_us.min(initial=FAR_AHEAD_US)) - CLOCK_SKEW_US,
            to_us=int(shown.ts_us.max(initial=LONG_AGO_US)) + self.holding_us,
            caught_up=caught_up,
        )
        rows = self.matching.rows_of(clicks)
        self._refuse("clicks", clicks, rows == AMBIGUOUS, _AMBIGUITY)
        unclear, met = tried[rows == AMBIGUOUS], np.flatnonzero(rows >= 0)
        met = met[np.argsort(clicks.ts_us[met], kind="stable")]  # the earliest click is credited
        tried, rows, clicks = tried[met], rows[met], clicks[met]

        delay_us = clicks.ts_us - self.trials.times_us(rows)
        in_time = (delay_us >= -CLOCK_SKEW_US) & (delay_us <= self._window_us)
        earning = np.flatnonzero(in_time & ~self.trials.trials.clicked[rows])
        credited = np.zeros(len(rows), bool)
        credited[earning[np.unique(rows[earning], return_index=True)[1]]] = True
        self.trials.credit(rows[credited], clicks[credited].keys())
        # One that is outside the window goes on waiting: another experiment may yet use its id.
        self.waiting.note_reported(tried)
        self.waiting.note_met(np.concatenate([tried[in_time], unclear]))

        idle = clicks.unreported & ~credited
        self.outcomes[Outcome.CLICK_CREDITED] += int(np.count_nonzero(credited))
        self.outcomes[Outcome.CLICK_REPEATED] += int(np.count_nonzero(idle & in_time))
        self.outcomes[Outcome.CLICK_OUTSIDE_WINDOW] += int(np.count_nonzero(idle & ~in_time))
        return rows[in_time], clicks.only(in_time), credited[in_time]

    def _matched(self, rows: Ints, clicks: Clicks, is_credited: Mask) -> MatchedClicks:
        slates = self.trials.slates[self.trials.slates_of(rows)]
        experiment, arm = self.names.arms.describe(self.trials.trials.arm[rows])
        matched = MatchedClicks(
            ts_us=clicks.ts_us,
            user=slates.viewer.astype(np.uint64),
            impression=slates.impression,
            shown_us=slates.ts_us,
            cohort=slates.cohort,
            is_credited=is_credited,
            experiment=experiment,
            arm=arm,
        )
        # A viewer may log in between the list and the click, and then order under either name.
        other = (clicks.user != 0) & (clicks.user != matched.user)
        again = replace(matched[other], user=clicks.user[other])
        return MatchedClicks.concatenate([matched.only(~other | (matched.user != 0)), again])

    def _describe(self, rows: Ints) -> KeyedSlates:
        trials, slates = self.trials.trials[rows], self.trials.slates[self.trials.slates_of(rows)]
        experiment, arm = self.names.arms.describe(trials.arm)
        return KeyedSlates(
            size=np.ones(len(rows), np.int16),
            experiment=experiment,
            segment=self.names.segments.describe(slates.segment)[1],
            context=Labels.of([self.trials.contexts[code] for code in slates.context.tolist()]),
            ts_us=slates.ts_us,
            cohort=slates.cohort,
            viewer=viewers(slates.viewer.astype(np.uint64)) if self._converts else slates.viewer,
            arm=arm,
            position=trials.position,
            rank=trials.rank,
            relevance=trials.relevance,
            impression=slates.impression,
            partition=slates.lane // SHARDS,
            user=np.zeros(len(rows), np.uint64),
        )

    def _totals(self, shown: Impressions, clicked_arms: Ints) -> Totals:
        arms, rows = distinct(np.concatenate([*self._shown_arms, clicked_arms]))
        shown_rows, clicked_rows = np.split(rows, [len(shown.arm)])
        first_us, last_us = np.full(len(arms), FAR_AHEAD_US), np.full(len(arms), LONG_AGO_US)
        shown_us = shown.ts_us.repeat(shown.size)
        np.minimum.at(first_us, shown_rows, shown_us)
        np.maximum.at(last_us, shown_rows, shown_us)
        return Totals(
            *self.names.arms.describe(arms),
            impressions=np.bincount(shown_rows, minlength=len(arms)),
            clicks=np.bincount(clicked_rows, minlength=len(arms)),
            first_seen_us=first_us,
            last_seen_us=last_us,
        )

    def _prune_names(self) -> None:
        self.trials.compact()
        self.trials.recode(*self.names.prune(self.trials.horizons.earliest_us()))
        self._prune_at = max(2 * len(self.names), _FEW_NAMES)


def _whole_users(slates: KeyedSlates) -> Hashes:
    """A slate from before conversions were read has only its viewer, the user's upper half."""
    return slates.user | (slates.viewer.astype(np.uint64) << np.uint64(32))
