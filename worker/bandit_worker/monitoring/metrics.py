"""Every metric. A counter is one worker's own share, so `sum` over the workers is right."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from bandit_worker.arrays import groups
from bandit_worker.controls import Controls
from bandit_worker.events.evidence import Converted
from bandit_worker.events.records import Reason, Role
from bandit_worker.join.changes import Changes, Outcome, Totals
from bandit_worker.join.share import Share
from bandit_worker.learning.reports.summary import Summary
from bandit_worker.monitoring.health import Health
from bandit_worker.monitoring.seats import Seats
from bandit_worker.settings import Settings

_MATCHED = (Outcome.CLICK_CREDITED, Outcome.CLICK_REPEATED, Outcome.CLICK_OUTSIDE_WINDOW)
_NO_CONTROLS = Controls()
_LAG_HOLDS_S = 10.0  # several times the longest gap between two commits

# Exported by the publisher alone, for each experiment: the help, and any further label.
_LEARNED: dict[str, tuple[str, ...]] = {
    "ctr": ("Recent clicks a trial, corrected for clicks on their way.",),
    "estimated_regret_clicks": ("Clicks lost so far against the best arms, by the posteriors.",),
    "estimated_regret_conversions": ("The same, where the goal is conversions.",),
    "estimated_regret_value": ("The same, where the goal is value.",),
    "estimated_regret_per_trial": ("Recent estimated regret per trial, in the goal's unit.",),
    "lift": ("What a trial earns toward the goal, over the same in the holdout, less 1.",),
    "lift_bound": ("The ends of the lift's 95% interval.", "bound"),
    "live_arms": ("Arms that are not retired.",),
    "top_arm_share": ("The busiest arm's share of recent trials.",),
    "effective_arms": ("Equal shares for this many arms would be as concentrated.",),
    "arm_ctr": ("The posterior mean of each of the busiest arms.", "arm"),
    "arm_reward": ("The same in conversions or value per trial, under those goals.", "arm"),
    "arm_traffic_share": ("The share of recent trials of each of the busiest arms.", "arm"),
    "arm_chance_best": ("The chance that each of the busiest arms is the best.", "arm"),
    "blocked_arms": ("Arms that are blocked.",),
    "paused": ("1 while the experiment is paused.",),
    "finished": ("1 once the experiment has a winner.",),
}


def _readings(summary: Summary) -> Iterator[tuple[str, list[str], float]]:
    yield "ctr", [], summary.ctr
    yield f"estimated_regret_{summary.goal}", [], summary.estimated_regret
    yield "estimated_regret_per_trial", [], summary.estimated_regret_per_trial
    yield "live_arms", [], summary.live_arms
    yield "top_arm_share", [], summary.top_arm_share
    yield "effective_arms", [], summary.effective_arms
    if lift := summary.lift:
        yield "lift", [], lift.estimate
        yield "lift_bound", ["low"], lift.low
        yield "lift_bound", ["high"], lift.high
    for top in summary.top_arms:
        yield "arm_ctr", [top.arm], top.mean
        if top.reward is not None:
            yield "arm_reward", [top.arm], top.reward
        yield "arm_traffic_share", [top.arm], top.traffic_share
        yield "arm_chance_best", [top.arm], top.chance_best


@dataclass(frozen=True)
class PublisherStatus:
    summaries: list[Summary]
    published_at_s: float  # on the monotonic clock
    controls: Mapping[str, Controls] = field(default_factory=dict)


class Metrics(Collector):
    def __init__(self, settings: Settings, health: Health) -> None:
        # Or every counter would have a second series, for its time of creation.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._seats = Seats(settings.metrics.experiments, self._remove_series)
        self._taken_back: dict[tuple[Counter, str], float] = {}
        self._publisher: PublisherStatus | None = None
        self.show_lag({})

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"bandit_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"bandit_{name}", text, labels, registry=registry)

        self._trials = counter("trials_total", "Trials counted.", "experiment")
        self._clicks = counter("clicks_total", "Clicks credited to a trial.", "experiment")
        self._conversions = counter("conversions_total", "Conversions credited.", "experiment")
        self._value = counter("conversion_value_total", "Their value.", "experiment")
        self._events = counter("events_total", "What became of each kind of event.", "outcome")
        self._matched = counter("clicks_matched_total", "Clicks that found their trial.")
        self._dead = counter("dead_letters_total", "Messages refused.", "topic", "reason")
        self._lost = counter(
            "lost_records_total", "Records that retention removed unread.", "topic"
        )
        lag = gauge("lag_records", "Records that this worker has yet to read, or NaN.", "topic")
        for role in settings.kafka.inputs:
            lag.labels(role).set_function(partial(self._lag_of, role))
        self._partitions = gauge("partitions", "Impression partitions that this worker counts.")
        self._open_trials = gauge("open_trials", "Trials that can still earn a click.")
        self._waiting_clicks = gauge("waiting_clicks", "Clicks held until their trial comes.")
        self._undelivered = gauge(
            "undelivered_events", "The most trials and clicks that wait for one other worker."
        )
        self._commit_seconds = Histogram(
            "bandit_commit_seconds", "How long a commit takes.", registry=registry
        )
        limit = gauge("open_trials_limit", "The setting limits.open_trials.")
        limit.set(settings.limits.open_trials)
        ready = gauge("ready", "1 while Kafka and the database answer.")
        ready.set_function(lambda: health.trouble is None)
        publisher = gauge("publisher", "1 in the worker that publishes.")
        publisher.set_function(lambda: self._publisher is not None)
        ProcessCollector("bandit", registry=registry)
        registry.register(self)

        # A series must exist at zero for `rate` to see its first event.
        for outcome in Outcome:
            self._events.labels(outcome.value)
        for role, reason in product(settings.kafka.inputs, Reason):
            self._dead.labels(role, reason.value)
            self._lost.labels(role)
        self.show_share(None)

    def count(
        self,
        changes: Changes,
        refused: Mapping[tuple[Role, Reason], int],
        lost: Mapping[Role, int],
        commit_s: float,
    ) -> None:
        self._commit_seconds.observe(commit_s)
        if changes.converted is not None:
            self._count_conversions(changes.converted, changes.totals.experiment.names)
        self._count_experiments(changes.totals)
        for outcome, count in changes.outcomes.items():
            self._events.labels(outcome.value).inc(count)
        self._matched.inc(sum(changes.outcomes[outcome] for outcome in _MATCHED))
        for (role, reason), count in refused.items():
            self._dead.labels(role, reason.value).inc(count)
        for role, count in lost.items():
            self._lost.labels(role).inc(count)

    def show_share(self, share: Share | None) -> None:
        self._partitions.set(len(share.impressions.own) if share else 0)
        self._open_trials.set(share.join.trials.count() if share else 0)
        self._waiting_clicks.set(len(share.join.waiting) if share else 0)
        self._undelivered.set(share.backpressure.undelivered if share else 0)

    def show_lag(self, records: Mapping[Role, float]) -> None:
        """A topic that is left out has an unknown lag, and so has any that is not shown again."""
        self._lag, self._lag_at_s = records, time.monotonic()

    def show_publisher(self, status: PublisherStatus | None) -> None:
        self._publisher = status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if (publisher := self._publisher) is None:
            return
        age_s = time.monotonic() - publisher.published_at_s
        text = "Time since rankings were last published, or had no need to be."
        yield GaugeMetricFamily("bandit_ranking_age_seconds", text, age_s)
        families = {
            name: GaugeMetricFamily(f"bandit_{name}", text, labels=["experiment", *labels])
            for name, (text, *labels) in _LEARNED.items()
        }
        for summary in publisher.summaries:
            for name, labels, value in _readings(summary):
                families[name].add_metric([summary.experiment, *labels], value)
        for experiment in {*publisher.controls, *(own.experiment for own in publisher.summaries)}:
            controls = publisher.controls.get(experiment, _NO_CONTROLS)
            families["blocked_arms"].add_metric([experiment], len(controls.blocked))
            families["paused"].add_metric([experiment], controls.paused)
            families["finished"].add_metric([experiment], controls.winner is not None)
        yield from families.values()

    def _lag_of(self, role: Role) -> float:
        is_fresh = time.monotonic() - self._lag_at_s < _LAG_HOLDS_S
        return self._lag.get(role, math.nan) if is_fresh else math.nan

    def _count_experiments(self, totals: Totals) -> None:
        trials = np.bincount(totals.experiment.codes, totals.impressions)
        clicks = np.bincount(totals.experiment.codes, totals.clicks)
        for name, shown, clicked in zip(totals.experiment.names, trials, clicks, strict=True):
            self._trials.labels(label := self._label(name)).inc(shown)
            self._clicks.labels(label).inc(clicked)

    def _label(self, experiment: str) -> str:
        """Those without a seat share the empty name, so that sums stay right."""
        return experiment if self._seats.take(experiment) else ""

    def _remove_series(self, experiment: str) -> None:
        for counter in (self._trials, self._clicks, self._conversions, self._value):
            counter.remove(experiment)
            self._taken_back.pop((counter, experiment), None)

    def _count_conversions(self, converted: Converted, shown: list[str]) -> None:
        """A counter cannot fall, so a credit that moves away is set against the next ones."""
        names, codes = converted.experiment.names, converted.experiment.codes
        for counter, amounts in (
            (self._conversions, converted.count),
            (self._value, converted.value),
        ):
            gains = dict.fromkeys(shown, 0.0)
            gains.update((names[code], float(amounts[rows].sum())) for code, rows in groups(codes))
            for experiment, gain in gains.items():
                name = self._label(experiment)
                gain -= self._taken_back.pop((counter, name), 0)
                counter.labels(name).inc(max(gain, 0))
                if gain < 0:
                    self._taken_back[counter, name] = -gain
