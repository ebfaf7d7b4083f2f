"""One term as publisher: follow the journal, publish what changed, and store the model."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from heapq import nlargest

import numpy as np

from bandit_worker.cadence import Cadence
from bandit_worker.clock import FAR_AHEAD_US, HOUR_US, SECOND_US, duration_us, now_us
from bandit_worker.controls import Controls, Standing, controls_in_force
from bandit_worker.monitoring.metrics import PublisherStatus
from bandit_worker.publishing.encoder import RankingEncoder, is_published, published_experiments
from bandit_worker.publishing.lease import PublisherLease, controls_version
from bandit_worker.publishing.summaries import Summaries
from bandit_worker.publishing.turns import Turns
from bandit_worker.publishing.writer import RankingWriter
from bandit_worker.settings import Settings
from bandit_worker.store.controls import add_verdicts, read_controls
from bandit_worker.store.database import Database
from bandit_worker.store.history import expire_history
from bandit_worker.store.model import Posteriors, StoredModel

log = logging.getLogger(__name__)

_PUBLISH_S = 0.5  # each version costs every Ranker a few milliseconds of new draws
_LONGEST_PUBLISH_GAP_S = 8.0  # a write may be slow only because it waited out an outage
_STORING_PATIENCE_S = 15
_CROWDED_S = 3.0
_CROWDED_STORING_S = 60.0
_BACKLOG_US = 10 * SECOND_US
_FEW = 30  # experiments, which can all be fitted whole


class Term:
    def __init__(
        self, settings: Settings, database: Database, lease: PublisherLease, writer: RankingWriter
    ) -> None:
        self._settings, self._database = settings, database
        self._lease, self._writer = lease, writer
        with database.reading() as connection:
            self._stored = StoredModel(connection, settings)
            self._controls = read_controls(connection)
            self._controls_version = controls_version(connection)
        self._model = model = self._stored.model
        self._encoder = RankingEncoder(settings)
        self._note_holdouts(self._controls)
        published = published_experiments(model, self._controls)
        self._turns = Turns(sorted(published, key=self._urgency, reverse=True), time.monotonic())
        self._summaries = Summaries(model, self._controls_of)
        self._shown_controls = self._controls_to_show()
        self._posteriors: dict[str, Posteriors] = {}  # as published since the last snapshot
        self._published_at_s = self._crowded_until_s = time.monotonic()
        # The join shares this process, so each job keeps to a share of the time.
        self._publishing = Cadence(_PUBLISH_S, share=0.15, longest_s=_LONGEST_PUBLISH_GAP_S)
        self._retiring = Cadence(_PUBLISH_S, share=0.003, longest_s=30)
        self._storing = Cadence(10.0, share=0.03, longest_s=300)
        self._expiring = Cadence(60.0, share=0.03)

    def step(self, last: bool) -> bool:
        """Returns whether the next step should follow at once."""
        steered = self._catch_up()
        # Many small experiments need more than the usual share, which a backlog cannot spare.
        keeps_up = self._model.clicks_read_until_us > now_us() - _BACKLOG_US
        is_urgent = keeps_up and time.monotonic() < self._crowded_until_s
        is_due = last or steered or is_urgent or self._publishing.due()
        has_written = is_due and self._publish(steered, last)
        self._summaries.update_some()
        if (self._stored.absorbed or self._posteriors) and (last or self._storing.due()):
            self.store(self._posteriors)
            if is_urgent:  # it holds up every one of them
                self._storing.put_off(_CROWDED_STORING_S)
        if self._expiring.due():
            self._expire_history()
        return bool(is_urgent and has_written and self._turns.waiting)

    def store(self, published: Mapping[str, Posteriors] | None = None) -> None:
        with self._storing.running():
            with self._database.reading() as connection:
                snapshot = self._stored.snapshot(connection, published)
            with self._lease.writing(_STORING_PATIENCE_S) as connection:
                self._stored.save(connection, snapshot)
        self._posteriors = {}

    def status(self) -> PublisherStatus:
        summaries = list(self._summaries.latest.values())
        return PublisherStatus(summaries, self._published_at_s, self._shown_controls)

    def _catch_up(self) -> set[str]:
        """Returns the experiments whose controls have changed."""
        before = self._controls
        with self._database.reading() as connection:
            self._stored.read_journal(connection)
            if (version := controls_version(connection)) == self._controls_version:
                return set()
            self._controls, self._controls_version = read_controls(connection), version
        steered = {n for n in before | self._controls if before.get(n) != self._controls.get(n)}
        self._note_holdouts(steered)
        self._shown_controls = self._controls_to_show()
        return steered

    def _publish(self, steered: set[str], last: bool) -> bool:
        """Returns whether anything was written."""
        model, turns, now_s = self._model, self._turns, time.monotonic()
        turns.add_news([*model.changed(), *self._stored.intake.waiting()])
        with_news = steered.union(turn := turns.next(all_news=last))
        wanted = with_news.union(turns.to_refresh(model.has_aged, now_s))
        self._stored.intake.release(wanted)
        turns.add_news(name for name in model.changed() if name not in wanted)
        due = {n for n in wanted if last or turns.budget.allows(n, model.events(n), now_s)}
        due |= steered | self._to_withdraw(last)
        if len(due.intersection(turn)) > _FEW:
            self._crowded_until_s = now_s + _CROWDED_S
        turns.add_news(wanted - due)
        if due:
            with self._publishing.running():
                self._write(due, with_news, now_s)
        if wanted or due or not self._lease.keys:
            self._published_at_s = now_s
        return bool(due)

    def _to_withdraw(self, last: bool) -> set[str]:
        """With those that have retired, but whose controls keep them published."""
        if not (last or self._retiring.due()):
            return set()
        with self._retiring.running():
            model, idle = self._model, self._lease.keys.keys() - self._model.live
            gone = {name for name in idle if not is_published(name, model, self._controls)}
            return gone | (idle & self._summaries.latest.keys())

    def _write(self, due: set[str], with_news: set[str], now_s: float) -> None:
        model, budget = self._model, self._turns.budget
        old = {name: self._lease.keys.get(name, frozenset()) for name in sorted(due)}
        hurried = model.to_hurry(due) if len(due) > _FEW else ()
        version = self._lease.next_version()
        update = self._encoder.update(model, self._controls, old, version, hurried)
        if update.verdicts and not self._finish(update.verdicts):
            self._turns.add_news(due)
            return
        # This checks the lease after the writer was opened, so only the newest writer gets past.
        self._lease.record({name: old[name] | update.keys[name] for name in old})
        self._writer.write(update.messages)
        if update.keys != old:
            self._lease.record(update.keys)
        for name in due:
            self._summaries.note_change(name, has_news=name in model.unsaved)
            if name not in update.beliefs:
                budget.forget(name)
                self._posteriors[name] = Posteriors([], np.zeros(0), np.zeros(0))
                continue
            budget.note(name, update.sizes[name], model.events(name), now_s)
            if name in with_news:
                self._posteriors[name] = Posteriors.of(update.beliefs[name])

    def _finish(self, verdicts: Mapping[str, Standing]) -> bool:
        """Stored before it is published, so that no successor can take a verdict back.

        Returns False if a command has come between, which may have blocked the winner.
        """
        with self._lease.writing() as connection:
            if controls_version(connection) != self._controls_version:
                return False
            add_verdicts(connection, verdicts)
        for name, verdict in verdicts.items():
            log.info("experiment %r is finished: %r has won", name, verdict.arm)
            before = self._controls.get(name, Controls())
            self._controls[name] = replace(before, winner=verdict.arm, finished_us=now_us())
        self._shown_controls = self._controls_to_show()
        return True

    def _expire_history(self) -> None:
        keep_us = duration_us(self._settings.history.keep)
        before_us = min(self._model.watermark_us, now_us()) - keep_us - HOUR_US
        with self._expiring.running(), self._lease.writing(_STORING_PATIENCE_S) as connection:
            more_is_left = expire_history(connection, before_us if keep_us else FAR_AHEAD_US)
        if more_is_left:
            self._expiring.put_off(1)

    def _controls_to_show(self) -> dict[str, Controls]:
        names = nlargest(self._settings.metrics.experiments, self._controls, self._urgency)
        return {name: self._controls[name] for name in names}

    def _urgency(self, experiment: str) -> tuple[bool, int]:
        own = self._controls.get(experiment)
        return bool(own and (own.blocked or own.paused)), self._model.last_shown_us(experiment)

    def _note_holdouts(self, experiments: Collection[str]) -> None:
        for name in experiments:
            in_file = self._settings.experiment(name).holdout
            if (holdout := self._controls_of(name).holdout) != in_file:
                log.info(
                    "holdout of %r is %g by command, not the settings' %g", name, holdout, in_file
                )

    def _controls_of(self, experiment: str) -> Controls:
        return controls_in_force(experiment, self._controls, self._settings)
