"""Evidence in, beliefs out, for every experiment."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Rows, groups
from bandit_worker.clock import FAR_AHEAD_US, LONG_AGO_US, duration_us
from bandit_worker.controls import ArmPrior
from bandit_worker.events.evidence import Converted, Evidence, Trials
from bandit_worker.learning.beliefs import Beliefs
from bandit_worker.learning.inference.corrections import Corrections
from bandit_worker.learning.inference.draws import beliefs_of
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.reports.report import Report, explain
from bandit_worker.learning.reports.summary import Summary, summarize
from bandit_worker.learning.state.capacity import Activity, most_recent, worth_holding
from bandit_worker.learning.state.clocks import Clocks, Present
from bandit_worker.learning.state.statistics import Statistics
from bandit_worker.packing import pack, unpack
from bandit_worker.settings import Settings

SHARED = ""  # the entry of a dump that belongs to no experiment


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
        self._touched: set[str] = set()
        self._reported: dict[str, Present] = {}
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
        model._touched = set(model._statistics)
        return model

    def dump(self) -> dict[str, bytes]:
        """All that is held. An experiment that is missing has been forgotten."""
        return {SHARED: pack(self._clocks)} | {
            name: pack(statistics.tidied()) for name, statistics in self._statistics.items()
        }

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

    def experiments(self) -> list[str]:
        """Those with an arm that is not retired. Past the limit, the idlest are retired too."""
        live = [name for name, held in self._statistics.items() if held.is_live(self._now(name))]
        if len(live) > self.settings.limits.experiments:
            return sorted(most_recent({name: self._activity(name) for name in live}, self.settings))
        return sorted(live)

    def changed(self) -> list[str]:
        """The live experiments that got evidence since the last call, or that time has changed."""
        changed = []
        for name in self.experiments():
            now, then = self._now(name), self._reported.get(name)
            if name in self._touched or then is None or now.is_well_past(then):
                changed.append(name)
                self._reported[name] = now
        self._touched.clear()
        return changed

    def events(self, experiment: str) -> int:
        """The trials and clicks of the arms that are held."""
        held = self._statistics.get(experiment)
        return int(held.impressions.sum() + held.clicks.sum()) if held else 0

    def note_ranking(self, experiment: str) -> None:
        """Call it before publishing: draws are made to last as long as the previous ones had to."""
        if experiment in self._statistics:
            self._statistics[experiment].pace.note_ranking()

    def charge_regret(self, experiment: str, priors: Mapping[str, ArmPrior] = {}) -> Summary:
        """The summary, whose regret is then final for the trials so far."""
        summary, statistics = self.summary(experiment, priors), self._statistics[experiment]
        statistics.regret[summary.goal] = summary.estimated_regret
        statistics.cells.uncharged[:] = 0
        return summary

    def beliefs(self, experiment: str, priors: Mapping[str, ArmPrior] = {}) -> Beliefs:
        return beliefs_of(experiment, self._estimates(experiment, priors))

    def summary(self, experiment: str, priors: Mapping[str, ArmPrior] = {}) -> Summary:
        estimates = self._estimates(experiment, priors)
        return summarize(
            experiment, estimates, self.settings.metrics.top_arms, self._rng(estimates)
        )

    def report(
        self,
        experiment: str,
        priors: Mapping[str, ArmPrior] = {},
        blocked: Collection[str] = (),
    ) -> Report:
        estimates = self._estimates(experiment, priors)
        return explain(estimates, blocked, self._rng(estimates))

    def forget(self, experiment: str) -> None:
        self._statistics.pop(experiment, None)
        self._reported.pop(experiment, None)
        self._touched.discard(experiment)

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
        self._touched.add(name)

    def _make_room(self, names: list[str], shown: Trials, rows: Mapping[str, Rows]) -> list[str]:
        """Forgets what no longer fits beside these experiments. Returns those of them that fit."""
        if len(self._statistics.keys() | names) <= 2 * self.settings.limits.experiments:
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

    def _estimates(self, experiment: str, priors: Mapping[str, ArmPrior]) -> Estimates:
        statistics = self._statistics.get(experiment) or Statistics()
        settings = self.settings.experiment(experiment)
        return Estimates(statistics, settings, self._now(experiment), priors)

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
