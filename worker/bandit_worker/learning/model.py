"""Evidence in, beliefs out, for every experiment."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Rows, groups
from bandit_worker.clock import FAR_AHEAD_US, LONG_AGO_US, duration_us
from bandit_worker.controls import ArmPrior, Controls, Standing
from bandit_worker.events.evidence import Converted, Evidence, Trials
from bandit_worker.learning.beliefs import Beliefs
from bandit_worker.learning.inference.corrections import Corrections
from bandit_worker.learning.inference.draws import beliefs_of
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.inference.groundwork import Groundwork
from bandit_worker.learning.reports.report import Report, explain, segment_counts
from bandit_worker.learning.reports.summary import Summary, summarize
from bandit_worker.learning.reports.verdict import has_clear_leader, proven_winner, standing_of
from bandit_worker.learning.state.capacity import Activity, most_recent, worth_holding
from bandit_worker.learning.state.clocks import Clocks, Present
from bandit_worker.learning.state.statistics import Statistics
from bandit_worker.packing import pack, unpack
from bandit_worker.settings import Settings

SHARED = ""  # the entry of a dump that belongs to no experiment

_MOST_ARMS_HURRIED = 100


class Model:
    """Evidence may come from several workers, in any order. Not thread-safe.

    `beliefs`, `summary`, `report` and `dump` only read: asking changes no later answer.
    """

    def __init__(self, settings: Settings, seed: int | None = None) -> None:
        self.settings = settings
        self.clicks_read_until_us = FAR_AHEAD_US  # lowered while click partitions have a backlog
        self._seed = int(np.random.default_rng(seed).integers(2**63))
        self._clocks = Clocks()
        self._statistics: dict[str, Statistics] = {}
        self._touched: dict[str, None] = {}
        self._ranked_at: dict[str, Present] = {}
        self._groundwork: dict[str, Groundwork] = {}
        self._live: set[str] = set()
        self._live_until_us = LONG_AGO_US  # `_live` holds while the watermark is before this
        self.unsaved: set[str] = set()  # the experiments whose `dump` may have changed
        self._next_pruning_us = LONG_AGO_US
        self._unpruned: set[str] = set()

    @classmethod
    def load(
        cls, settings: Settings, dumped: Mapping[str, bytes], seed: int | None = None
    ) -> Model:
        model = cls(settings, seed)
        for name, data in dumped.items():
            if name == SHARED:
                model._clocks = unpack(data, Clocks)
            else:
                model._statistics[name] = unpack(data, Statistics)
        return model

    def dump(self, only: Collection[str] | None = None) -> dict[str, bytes]:
        """All that is held. An experiment that is missing has been forgotten."""
        held = self._statistics
        names = held.keys() if only is None else held.keys() & only
        return {SHARED: pack(self._clocks)} | {name: pack(held[name].tidied()) for name in names}

    def absorb(self, evidence: Evidence) -> None:
        self._clocks.advance(evidence)
        if self._clocks.watermark_us > self._next_pruning_us:
            self._prune()
        shown, clicked = _experiment_rows(evidence.shown), _experiment_rows(evidence.clicked)
        converted = evidence.converted
        earned = _experiment_rows(converted) if converted else {}
        names = [
            *(shown | clicked | {name: earned[name] for name in earned if name in self._statistics})
        ]
        for name in self._make_room(names, evidence.shown, shown):
            shown_rows, clicked_rows = shown.get(name, slice(0)), clicked.get(name, slice(0))
            own = replace(
                evidence,
                shown=evidence.shown[shown_rows],
                clicked=evidence.clicked[clicked_rows],
                delay_us=evidence.delay_us[clicked_rows],
                converted=converted and converted[earned.get(name, slice(0))].trimmed(),
            )
            self._absorb_own(name, own)

    @property
    def watermark_us(self) -> int:
        return self._clocks.watermark_us

    @property
    def live(self) -> Set[str]:
        """Those with an arm that is not retired. Past the limit, the idlest are retired too."""
        if self.watermark_us >= self._live_until_us:
            ends = {name: self._retires_us(name) for name in self._statistics}
            live = {name for name, end_us in ends.items() if end_us > self.watermark_us}
            if len(live) > self.settings.limits.experiments:
                live = most_recent({name: self._activity(name) for name in live}, self.settings)
            self._live = live
            self._live_until_us = min(map(ends.__getitem__, live), default=FAR_AHEAD_US)
        return self._live

    def experiments(self) -> list[str]:
        return sorted(self.live)

    def last_shown_us(self, experiment: str) -> int:
        held = self._statistics.get(experiment)
        return held.last_shown_us if held else LONG_AGO_US

    def changed(self) -> list[str]:
        """The live experiments that got evidence since the last call."""
        touched, self._touched = self._touched, {}
        return [name for name in touched if name in self.live]

    def has_aged(self, experiment: str) -> bool:
        """Whether time alone may have changed its beliefs since its last ranking."""
        then = self._ranked_at.get(experiment)
        return then is not None and self._now(experiment).is_well_past(then)

    def events(self, experiment: str) -> int:
        """The trials and clicks of the arms that are held."""
        held = self._statistics.get(experiment)
        return int(held.impressions.sum() + held.clicks.sum()) if held else 0

    def note_ranking(self, experiment: str) -> None:
        """Call it before publishing: draws are made to last as long as the previous ones had to."""
        if held := self._statistics.get(experiment):
            if held.pace.note_ranking():
                self.unsaved.add(experiment)
            self._ranked_at[experiment] = self._now(experiment)

    def charge_regret(
        self, experiment: str, priors: Mapping[str, ArmPrior] = {}, blocked: Collection[str] = ()
    ) -> Summary:
        """The summary, whose regret is then final for the trials so far."""
        summary, held = self.summary(experiment, priors, blocked), self._statistics[experiment]
        if held.cells.uncharged.any():
            held.regret[summary.goal] = summary.estimated_regret
            held.cells.uncharged[:] = 0
            self.unsaved.add(experiment)
        return summary

    def beliefs(self, experiment: str, priors: Mapping[str, ArmPrior] = {}) -> Beliefs:
        return beliefs_of(experiment, self._estimates(experiment, priors, self._now(experiment)))

    def conclusions(
        self, experiment: str, controls: Controls, hurried: bool = False
    ) -> tuple[Beliefs, Standing | None]:
        """Its beliefs, and its winner if `winner_at` has just been reached.

        `hurried` beliefs have every count, but may rest on the groundwork of the last whole fit.
        """
        settings, now = self.settings.experiment(experiment), self._now(experiment)
        if settings.winner_at and controls.winner is not None:
            settings = settings.model_copy(update={"winner_at": 0.0})
        held = self._statistics.get(experiment) or Statistics()
        earlier = self._groundwork.get(experiment) if hurried else None
        if earlier and not earlier.holds_for(held, now.clock_us):
            earlier = None
        estimates = Estimates(held, settings, now, controls.priors, earlier)
        if not earlier and 0 < len(held.arms) <= _MOST_ARMS_HURRIED:
            self._groundwork[experiment] = estimates.corrections.groundwork()

        verdict, blocked = None, controls.blocked
        may_finish = settings.winner_at and not (controls.paused or controls.reopened)
        if may_finish and earlier:
            may_finish = has_clear_leader(estimates)
        if may_finish and (winner := proven_winner(estimates, blocked, settings.winner_at)):
            if earlier:
                return self.conclusions(experiment, controls)
            verdict = standing_of(estimates, blocked, self._rng(estimates), winner)
        return beliefs_of(experiment, estimates), verdict

    def to_hurry(self, experiments: Collection[str]) -> set[str]:
        """All but the twentieth whose whole fit is oldest."""
        fitted = self._groundwork
        names = sorted(fitted.keys() & experiments, key=lambda name: fitted[name].clock_us)
        return set(names[len(names) // 20 + 1 :])

    def summary(
        self, experiment: str, priors: Mapping[str, ArmPrior] = {}, blocked: Collection[str] = ()
    ) -> Summary:
        estimates, top_arms = (
            self._last_estimates(experiment, priors),
            self.settings.metrics.top_arms,
        )
        return summarize(experiment, estimates, blocked, top_arms, self._rng(estimates))

    def report(
        self, experiment: str, priors: Mapping[str, ArmPrior] = {}, blocked: Collection[str] = ()
    ) -> Report:
        estimates = self._last_estimates(experiment, priors)
        report = explain(estimates, blocked, self._rng(estimates))
        if not self._has_retired(experiment):
            return report
        return replace(report, arms=[replace(arm, retired=True) for arm in report.arms])

    def segment_counts(self, experiment: str) -> dict[str, dict[str, tuple[float, float]]]:
        return segment_counts(self._last_estimates(experiment, {}))

    def standing(
        self, experiment: str, controls: Controls, arm: str | None = None
    ) -> Standing | None:
        """Of `arm`, or else of the leader. None if nothing is known of it."""
        estimates = self._last_estimates(experiment, controls.priors)
        return standing_of(estimates, controls.blocked, self._rng(estimates), arm)

    def forget(self, experiment: str) -> None:
        self._statistics.pop(experiment, None)
        self._ranked_at.pop(experiment, None)
        self._groundwork.pop(experiment, None)
        self._live_until_us = LONG_AGO_US
        self.unsaved.add(experiment)

    def replace(self, experiment: str, other: Model) -> None:
        """Takes a copy of what `other` has learned about one experiment."""
        self.forget(experiment)
        if experiment in other._statistics:
            self._statistics[experiment] = unpack(pack(other._statistics[experiment]), Statistics)
            self._clocks.catch_up(other._clocks)

    def _absorb_own(self, name: str, own: Evidence) -> None:
        settings, limits = self.settings.experiment(name), self.settings.limits
        now = self._now(name)
        if name not in self._statistics:
            self._statistics[name] = Statistics()
        statistics = self._statistics[name]
        if name in self._unpruned:
            # By its own time, since another worker may be weeks further through a backlog.
            own_us = int(own.shown.ts_us.max(initial=statistics.last_shown_us))
            statistics.prune(replace(now, watermark_us=min(now.watermark_us, own_us)), limits)
            self._unpruned.remove(name)
        segments = limits.segments_per_experiment
        statistics.absorb(
            own, now, settings, segments, lambda: Corrections(statistics, now).findings()
        )
        self._touched[name] = None
        self.unsaved.add(name)
        if name not in self._live:
            self._live.add(name)
            is_over = len(self._live) > limits.experiments
            retires_us = LONG_AGO_US if is_over else self._retires_us(name)
            self._live_until_us = min(self._live_until_us, retires_us)

    def _retires_us(self, experiment: str) -> int:
        """The first watermark at which it is no longer live."""
        held, settings = self._statistics[experiment], self.settings.experiment(experiment)
        if len(held.arms) == 0:
            return LONG_AGO_US
        return held.last_shown_us + duration_us(settings.retire_after) + 1

    def _has_retired(self, experiment: str) -> bool:
        return experiment in self._statistics and self._retires_us(experiment) <= self.watermark_us

    def _make_room(self, names: list[str], shown: Trials, rows: Mapping[str, Rows]) -> list[str]:
        """Forgets what no longer fits beside these experiments. Returns those of them that fit."""
        new = sum(name not in self._statistics for name in names)
        if len(self._statistics) + new <= 2 * self.settings.limits.experiments:
            return names
        activity = {name: self._activity(name) for name in self._statistics}
        for name, own in rows.items():
            ts_us, before = shown.ts_us[own], activity.get(name, Activity(LONG_AGO_US, 0))
            last_shown_us = int(ts_us.max(initial=before.last_shown_us))
            activity[name] = Activity(last_shown_us, before.trials + len(ts_us))
        kept = worth_holding(activity, self.settings)
        for name in self._statistics.keys() - kept:
            self.forget(name)
        return [name for name in names if name in kept]

    def _activity(self, experiment: str) -> Activity:
        held = self._statistics[experiment]
        left = self._now(experiment).fading(held.last_shown_us)
        return Activity(held.last_shown_us, float(held.impressions.sum() * left))

    def _rng(self, estimates: Estimates) -> np.random.Generator:
        return np.random.default_rng([self._seed, estimates.statistics.pace.decisions])

    def _estimates(
        self, experiment: str, priors: Mapping[str, ArmPrior], now: Present
    ) -> Estimates:
        statistics = self._statistics.get(experiment) or Statistics()
        return Estimates(statistics, self.settings.experiment(experiment), now, priors)

    def _last_estimates(self, experiment: str, priors: Mapping[str, ArmPrior]) -> Estimates:
        """Those of a retired experiment are as of its end, before its evidence faded."""
        now = self._now(experiment)
        if self._has_retired(experiment):
            ended_us = self.last_shown_us(experiment)
            clock_us = min(now.clock_us, ended_us + 2 * now.window_us)
            now = replace(now, watermark_us=ended_us, clock_us=clock_us)
        return self._estimates(experiment, priors, now)

    def _now(self, experiment: str) -> Present:
        settings, clocks = self.settings.experiment(experiment), self._clocks
        clock_us = clocks.click_clock_us(self.clicks_read_until_us)
        return Present(
            clock_us=clock_us,
            watermark_us=clocks.watermark_us,
            clicks_flow=clock_us > LONG_AGO_US and bool(clocks.newest_clicks_us),
            window_us=duration_us(self.settings.join.window),
            half_life_us=duration_us(settings.half_life),
            retire_after_us=duration_us(settings.retire_after),
            conversion_window_us=duration_us(self.settings.join.conversion_window),
        )

    def _prune(self) -> None:
        for name, statistics in list(self._statistics.items()):
            if statistics.has_faded(self._now(name)):
                self.forget(name)
        self._unpruned = set(self._statistics)
        shortest = min(section.retire_after for section in self.settings.sections)
        self._next_pruning_us = self._clocks.watermark_us + duration_us(shortest / 20)


def _experiment_rows(trials: Trials | Converted) -> dict[str, Rows]:
    names = trials.experiment.names
    if len(names) == 1 and len(trials):
        return {names[0]: slice(None)}
    return {names[code]: rows for code, rows in groups(trials.experiment.codes)}
