"""The metrics of `serve`. Its processes keep them in files, so that any one can report all."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)

requests = Counter(
    "bandit_serve_requests_total", "Requests answered.", ["path", "status"], registry=None
)
rank_seconds = Histogram(
    "bandit_serve_rank_seconds", "From a body to its list.", buckets=_SECONDS, registry=None
)
events = Counter(
    "bandit_serve_events_total", "What became of events.", ["topic", "outcome"], registry=None
)


def exposition(ranking_age_s: float, model_ages_s: Mapping[str, float]) -> bytes:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(_Ages(ranking_age_s, model_ages_s))
    return generate_latest(registry)


class _Ages(Collector):
    def __init__(self, ranking_s: float, models_s: Mapping[str, float]) -> None:
        self._ranking_s, self._models_s = ranking_s, models_s

    def collect(self) -> Iterator[GaugeMetricFamily]:
        text = "Time since the newest ranking in use was published."
        yield GaugeMetricFamily("bandit_serve_ranking_age_seconds", text, self._ranking_s)
        text = "Time since the model in use was fitted."
        models = GaugeMetricFamily("bandit_serve_model_age_seconds", text, labels=["kind"])
        for kind, seconds in self._models_s.items():
            models.add_metric([kind], seconds)
        yield models
