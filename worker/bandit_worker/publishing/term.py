"""One term as publisher: follow the journal, publish what changed, and store the model."""

import logging
import time

from bandit_worker.cadence import Cadence
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.controls import Controls, controls_in_force
from bandit_worker.learning.reports.summary import Summary
from bandit_worker.monitoring.metrics import PublisherStatus
from bandit_worker.publishing.budget import Budget
from bandit_worker.publishing.encoder import RankingEncoder, live_experiments
from bandit_worker.publishing.lease import PublisherLease, controls_version
from bandit_worker.publishing.writer import RankingWriter
from bandit_worker.settings import Settings
from bandit_worker.store.controls import read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.model import StoredModel

log = logging.getLogger(__name__)

_PUBLISH_S = 0.5  # each version costs every Ranker a few milliseconds of new draws
_LONGEST_PUBLISH_GAP_S = 8.0  # a write may be slow only because it waited out an outage
_STORING_PATIENCE_S = 15


class Term:
    def __init__(
        self, settings: Settings, database: Database, lease: PublisherLease, writer: RankingWriter
    ) -> None:
        self._settings, self._database = settings, database
        self._lease, self._writer = lease, writer
        with database.reading() as connection:
            self._stored = StoredModel(connection, settings)
        self._model = self._stored.model
        self._encoder = RankingEncoder(settings)
        self._controls: dict[str, Controls] = {}
        self._controls_version = -1
        self._budget, self._published_at_s = Budget(), time.monotonic()
        self._put_off: set[str] = set()  # until the budget allows
        self._summaries: dict[str, Summary] = {}
        self._unsummarized: set[str] = set()
        # The join shares this process, so each job keeps to a share of the time.
        self._publishing = Cadence(_PUBLISH_S, share=0.15, longest_s=_LONGEST_PUBLISH_GAP_S)
        self._summarizing = Cadence(2.0, share=0.03, longest_s=60)
        self._storing = Cadence(10.0, share=0.03, longest_s=300)

    def step(self, last: bool) -> None:
        steered = self._catch_up()
        if last or steered or self._publishing.due():
            self._publish(steered, last)
        # Regret is charged once, so not while a backlog's clicks are all still unread.
        informed = self._model.clicks_read_until_us > LONG_AGO_US
        if informed and self._unsummarized and self._summarizing.due():
            with self._summarizing.running():
                self._summarize()
        if self._stored.absorbed and (last or self._storing.due()):
            self.store()

    def store(self) -> None:
        with self._storing.running():
            with self._database.reading() as connection:
                snapshot = self._stored.snapshot(connection)
            with self._lease.writing(_STORING_PATIENCE_S) as connection:
                self._stored.save(connection, snapshot)

    def status(self) -> PublisherStatus:
        return PublisherStatus(list(self._summaries.values()), self._published_at_s)

    def _catch_up(self) -> set[str]:
        """Returns the experiments whose controls have changed."""
        before = self._controls
        with self._database.reading() as connection:
            self._stored.catch_up(connection)
            if (version := controls_version(connection)) != self._controls_version:
                self._controls = read_controls(connection)
                self._controls_version = version
        if self._controls is before:
            return set()
        steered = {n for n in before | self._controls if before.get(n) != self._controls.get(n)}
        for name in steered:
            in_file = self._settings.experiment(name).holdout
            if (holdout := self._controls_of(name).holdout) != in_file:
                log.info(
                    "holdout of %r is %g by command, not the settings' %g", name, holdout, in_file
                )
        return steered

    def _publish(self, steered: set[str], last: bool) -> None:
        model, budget, now_s = self._model, self._budget, time.monotonic()
        learning, live = set(model.experiments()), set(live_experiments(model, self._controls))
        budget.keep(live)
        self._summaries = {n: summary for n, summary in self._summaries.items() if n in learning}
        changed = {*model.changed(), *steered}
        self._unsummarized |= changed
        wanted = (self._put_off & live) | changed | {n for n in live if budget.is_stale(n, now_s)}
        due = {name for name in wanted if budget.allows(name, model.events(name), now_s)}
        due |= steered | (self._lease.keys.keys() - live) | (wanted if last else set())
        if due:
            with self._publishing.running():
                sizes = self._write(due)
            for name in due & live:
                budget.note(name, sizes[name], model.events(name), now_s)
        self._put_off = wanted - due
        if due or wanted or not live:
            self._published_at_s = now_s

    def _write(self, due: set[str]) -> dict[str, int]:
        """Returns each experiment's bytes."""
        old = {name: self._lease.keys.get(name, frozenset()) for name in sorted(due)}
        update = self._encoder.update(self._model, self._controls, old, self._lease.next_version())
        # This checks the lease after the writer was opened, so only the newest writer gets past.
        self._lease.record({name: old[name] | update.keys[name] for name in old})
        self._writer.write(update.messages)
        if update.keys != old:
            self._lease.record(update.keys)
        return update.sizes

    def _summarize(self) -> None:
        for name in self._unsummarized.intersection(self._model.experiments()):
            self._summaries[name] = self._model.charge_regret(name, self._controls_of(name).priors)
        self._unsummarized.clear()

    def _controls_of(self, experiment: str) -> Controls:
        return controls_in_force(experiment, self._controls, self._settings)
