"""Everything that is remembered about one experiment. Its fields are the stored format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask
from bandit_worker.clock import DAY_US, FAR_AHEAD_US, LONG_AGO_US, SECOND_US
from bandit_worker.events.advice import log_places
from bandit_worker.events.evidence import Converted, Evidence, Trials
from bandit_worker.learning.state import contexts
from bandit_worker.learning.state.buckets import Buckets
from bandit_worker.learning.state.busiest import BusiestKeys
from bandit_worker.learning.state.categories import Categories
from bandit_worker.learning.state.cells import (
    BY_CLICKS,
    BY_EXPOSURE,
    NO_SEGMENT,
    Cells,
    LogAdvice,
    Places,
    slot_of,
)
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.contexts import Contexts
from bandit_worker.learning.state.conversions import LARGEST_VALUE, ConversionSums
from bandit_worker.learning.state.delays import note_delays
from bandit_worker.learning.state.fitted import Fitted, Levels
from bandit_worker.learning.state.heavy_users import user_weights
from bandit_worker.learning.state.history import History, Weighed
from bandit_worker.learning.state.keys import ABSENT, Roster, no_ints, padded
from bandit_worker.learning.state.lift import Cohorts
from bandit_worker.learning.state.linear import LinearSums
from bandit_worker.learning.state.pace import Pace
from bandit_worker.learning.state.relevance import RelevanceScale
from bandit_worker.settings import ExperimentSettings
from bandit_worker.settings.sections import LimitSettings

_HALF_LIVES_KEPT = 10  # after retirement; a thousandth of the evidence is then left
_WIDENING_US = 3600 * SECOND_US
_TRIALS_WORTH_A_FIT = 4000
_LATEST_CLICKS_US = 2 * DAY_US  # behind the others. The join takes them for about one


class _Noted(NamedTuple):
    trials: Trials
    is_shown: bool  # or else clicked
    weighed: Weighed
    slot: Ints
    advice: LogAdvice


@dataclass
class Statistics:
    arms: Roster = field(default_factory=Roster)
    impressions: Ints = field(default_factory=no_ints)
    clicks: Ints = field(default_factory=no_ints)
    weighed_impressions: Floats = field(default_factory=lambda: np.zeros(0))
    first_shown_us: Ints = field(default_factory=no_ints)
    segments: Roster = field(default_factory=Roster)
    pace: Pace = field(default_factory=Pace)
    cells: Cells = field(default_factory=Cells)
    delays: History = field(default_factory=History)
    contexts: Contexts = field(default_factory=Contexts)
    users: BusiestKeys = field(default_factory=BusiestKeys)  # their trials
    relevance: RelevanceScale = field(default_factory=RelevanceScale)
    fitted: Fitted = field(default_factory=Fitted)
    unfitted_trials: int = 0
    cohorts: Cohorts = field(default_factory=Cohorts)
    linear: LinearSums = field(default_factory=LinearSums)
    conversions: ConversionSums | None = None  # until some are looked for
    regret: dict[str, float] = field(default_factory=dict)  # by goal
    last_shown_us: int = LONG_AGO_US

    def live(self, now: Present) -> Mask:
        return self.arms.last_shown_us >= now.watermark_us - now.retire_after_us

    def has_faded(self, now: Present) -> bool:
        return self.last_shown_us < _faded_before_us(now)

    def tidied(self) -> Statistics:
        """Itself, with each history in one part, as any reading of it leaves it."""
        others = self.conversions.histories() if self.conversions else ()
        for history in (self.cells.history, self.contexts.history, self.delays, *others):
            history.sums()
        return self

    def absorb(
        self,
        evidence: Evidence,
        now: Present,
        settings: ExperimentSettings,
        max_segments: int,
        fit: Callable[[], tuple[Fitted, Levels]],
    ) -> None:
        """`evidence` is this experiment's alone. `fit` is called now and then, on this object."""
        shown, clicked = evidence.shown, evidence.clicked
        noted = []
        if len(shown):
            noted.append(self._note_shown(shown, evidence.settled, now, max_segments))
        if len(clicked):
            noted.append(self._note_clicked(evidence, now, max_segments))
        self.cohorts.absorb(shown, clicked, now)
        if evidence.converted is not None:
            clicks = noted[-1].weighed if len(clicked) else None
            self._note_conversions(evidence, evidence.converted, clicks, now)
        self.cells.merge_thin_segments(now)

        has_context = settings.is_default_policy and any(
            shown.context.names + clicked.context.names
        )
        self.unfitted_trials += len(shown)
        if self._needs_fit(now, has_context):
            self._take_fit(*fit(), now)
        for own in noted:
            if has_context:
                self._note_contexts(own, now)
            elif settings.is_linear and own.is_shown:
                arms, most = len(self.arms), settings.max_features
                self.linear.add_shown(own.weighed.arm, own.trials.context, arms, most)
            elif settings.is_linear:
                self.linear.add_clicked(own.weighed.arm, own.trials.context, len(self.arms))

    def prune(self, now: Present, limits: LimitSettings) -> None:
        """Drops retired segments, and retired arms whose evidence has faded away."""
        retired_us = now.watermark_us - now.retire_after_us
        arms = self.arms.last_shown_us >= _faded_before_us(now)
        retired = np.flatnonzero(~self.live(now))
        newest_first = retired[np.argsort(-self.arms.last_shown_us[retired])]
        arms[newest_first[limits.arms_per_experiment :]] = False
        segments = self.segments.last_shown_us >= retired_us
        if arms.all() and segments.all():
            return
        places = self.cells.places()
        self.contexts.keep_arms(new_arm := self.arms.keep(arms))
        arm = new_arm[places.arm]
        segment = np.append(self.segments.keep(segments), NO_SEGMENT)[places.segment]
        self.cells.move(Places(segment, arm, places.slot), kept=arm != ABSENT)
        self.impressions, self.clicks = self.impressions[arms], self.clicks[arms]
        self.weighed_impressions = self.weighed_impressions[arms]
        self.first_shown_us = self.first_shown_us[arms]
        self.pace.debut = self.pace.debut[arms]
        self.linear.keep(arms)
        if self.conversions:
            self.conversions.keep_arms(arms, new_arm)

    def _enrol(self, trials: Trials, max_segments: int) -> Places:
        arm = self.arms.enrol(trials.arm, trials.ts_us)
        self.impressions = padded(self.impressions, len(self.arms))
        self.clicks = padded(self.clicks, len(self.arms))
        self.weighed_impressions = padded(self.weighed_impressions, len(self.arms))
        self.first_shown_us = padded(self.first_shown_us, len(self.arms), FAR_AHEAD_US)
        np.minimum.at(self.first_shown_us, arm, trials.ts_us)
        self.pace.enrol(len(self.arms))
        self.last_shown_us = max(self.last_shown_us, int(trials.ts_us.max()))

        segment = np.full(len(trials), NO_SEGMENT)
        names = trials.segment.names
        if names != [""]:
            named = trials.segment.codes != (names.index("") if "" in names else ABSENT)
            segment[named] = self.segments.enrol(
                trials.segment[named], trials.ts_us[named], max_segments
            )
        return Places(segment, arm, slot_of(trials.position))

    def _note_shown(self, shown: Trials, settled: bool, now: Present, max_segments: int) -> _Noted:
        places = self._enrol(shown, max_segments)
        np.add.at(self.impressions, places.arm, 1)
        self.pace.note_trials(places, now)
        users, trials = np.unique(shown.viewer[shown.viewer != 0], return_counts=True)
        self.users.add(users, trials, now.watermark_us)
        if shown.relevance.any():
            self.relevance.note(shown.relevance)
        weighed, advice = self._weigh(shown, places, settled, now), self._advice(shown)
        np.add.at(self.weighed_impressions, places.arm, weighed.weight)
        self.cells.add_shown(places, weighed, shown.ts_us, advice, now)
        return _Noted(shown, True, weighed, places.slot, advice)

    def _note_clicked(self, evidence: Evidence, now: Present, max_segments: int) -> _Noted:
        clicked, places = evidence.clicked, self._enrol(evidence.clicked, max_segments)
        np.add.at(self.clicks, places.arm, 1)
        weighed, advice = self._weigh(clicked, places, evidence.settled, now), self._advice(clicked)
        buckets = weighed.buckets
        weighed = weighed._replace(
            buckets=replace(buckets, trials=buckets.clicks, clicks=buckets.trials)
        )
        self.cells.add_clicked(places, weighed, advice, now)
        if not evidence.settled:
            note_delays(self.delays, weighed, evidence.delay_us, now)
        return _Noted(clicked, False, weighed, places.slot, advice)

    def _note_conversions(
        self, evidence: Evidence, converted: Converted, clicks: Weighed | None, now: Present
    ) -> None:
        sums = self.conversions = self.conversions or ConversionSums()
        if clicks:
            click_us = evidence.clicked.ts_us + evidence.delay_us
            sums.add_clicks(
                sums.weigh(click_us, clicks.arm, clicks.weight, evidence.settled, now), now
            )
        converted = replace(converted, value=converted.value.clip(-LARGEST_VALUE, LARGEST_VALUE))
        sums.cohorts.add(
            evidence.shown,
            converted,
            now,
            sums.present(now).clock_us - 2 * now.conversion_window_us - DAY_US,
        )
        arm = self.arms.rows_of(converted.arm)
        if len(converted := converted.only(arm != ABSENT)):
            weight = user_weights(self.users, converted.viewer, self.pace.list_length)
            sums.add_conversions(converted, arm[arm != ABSENT], weight, evidence.settled, now)

    def _note_contexts(self, noted: _Noted, now: Present) -> None:
        trials, weighed, exposure = noted.trials, noted.weighed, noted.weighed.weight
        if noted.is_shown:
            # An arm gets better slots from the viewers who like it, which is no part of a taste.
            exposure = exposure * self.fitted.expected(noted.slot, noted.advice)
        if (has := ~trials.context.equals("")).any():
            rows = slice(None) if has.all() else has
            found = Categories.of(
                trials.context[rows], trials.segment[rows], self.contexts.features
            )
            if noted.is_shown:
                self.contexts.enrol(found, self.pace.list_length, now)
            own = Weighed(
                weighed.buckets, weighed.bucket[rows], weighed.arm[rows], weighed.weight[rows]
            )
            kind = contexts.EXPOSURE if noted.is_shown else contexts.CLICKS
            self.contexts.add(kind, own, found, exposure[rows], now)

    def _weigh(self, trials: Trials, places: Places, settled: bool, now: Present) -> Weighed:
        buckets, bucket = Buckets.around(trials.ts_us, now)
        buckets = replace(buckets, settled=buckets.settled | settled)
        weight = user_weights(self.users, trials.viewer, self.pace.list_length)
        return Weighed(buckets, bucket, places.arm, weight)

    def _advice(self, trials: Trials) -> LogAdvice:
        place = log_places(trials.rank) if trials.rank.any() else None
        relevance = self.relevance.logs(trials.relevance) if trials.relevance.any() else None
        return LogAdvice(place, relevance)

    def _needs_fit(self, now: Present, has_context: bool) -> bool:
        """A fit costs as much as the history is long, so it waits for a like number of trials."""
        trials, histories = self.unfitted_trials, (self.cells.history, self.contexts.history)
        entries = max(map(len, histories))
        is_stale = now.clock_us - self.fitted.clock_us > _WIDENING_US
        return (
            (is_stale and trials > max(_TRIALS_WORTH_A_FIT, entries // 2))
            or (any(history.is_full() for history in histories) and trials > entries // 4)
            or (has_context and 2 * trials > self.impressions.sum())
        )

    def _take_fit(self, fitted: Fitted, levels: Levels, now: Present) -> None:
        buckets = self.cells.history.sums().buckets
        last_click_us = int(buckets.mean_us[buckets.clicks > 0].max(initial=LONG_AGO_US))
        final_us = min(last_click_us, now.clock_us) - _LATEST_CLICKS_US
        self.cells.history.widen(now, levels, final_us, BY_EXPOSURE, BY_CLICKS)
        self.contexts.history.widen(now, levels, final_us, [contexts.EXPOSURE], [contexts.CLICKS])
        self.contexts.make_room(now)
        self.fitted, self.unfitted_trials = fitted, 0


def _faded_before_us(now: Present) -> int:
    retired_us = now.watermark_us - now.retire_after_us
    return max(retired_us - _HALF_LIVES_KEPT * now.half_life_us, LONG_AGO_US)
