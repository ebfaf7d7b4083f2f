"""The publisher's figures for metrics, for a bounded number of experiments."""

from collections.abc import Callable
from itertools import islice

from bandit_worker.cadence import Cadence
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.controls import Controls
from bandit_worker.learning.model import Model
from bandit_worker.learning.reports.summary import Summary
from bandit_worker.monitoring.seats import Seats

_AT_ONCE = 25


class Summaries:
    def __init__(self, model: Model, controls_of: Callable[[str], Controls]) -> None:
        self._model, self._controls_of = model, controls_of
        self._seats = Seats(model.settings.metrics.experiments, self._drop)
        self._cadence = Cadence(2.0, share=0.03, longest_s=60)
        self._outdated: dict[str, None] = {}
        self.latest: dict[str, Summary] = {}

    def note_change(self, experiment: str, has_news: bool) -> None:
        if experiment not in self._model.live:
            self._seats.leave(experiment)
        elif self._seats.take(experiment, has_news):
            self._outdated[experiment] = None

    def update_some(self) -> None:
        # Regret is charged once, so not while a backlog's clicks are all still unread.
        informed = self._model.clicks_read_until_us > LONG_AGO_US
        if not (informed and self._outdated and self._cadence.due()):
            return
        with self._cadence.running():
            for name in [*islice(self._outdated, _AT_ONCE)]:
                del self._outdated[name]
                if name in self._model.live:
                    own = self._controls_of(name)
                    self.latest[name] = self._model.charge_regret(name, own.priors, own.blocked)

    def _drop(self, experiment: str) -> None:
        self.latest.pop(experiment, None)
        self._outdated.pop(experiment, None)
