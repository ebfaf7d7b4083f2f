"""Counting a set of partitions, from the load of their state to the last commit."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from bandit_worker.cadence import Cadence
from bandit_worker.clock import Clock
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Reason, Refusals, Role
from bandit_worker.join.changes import Refused
from bandit_worker.kafka.cluster import out_of_reach
from bandit_worker.kafka.dead_letters import DeadLetters
from bandit_worker.kafka.live import LiveTopic, TopicChanged
from bandit_worker.kafka.reader import Batch
from bandit_worker.monitoring.metrics import Metrics
from bandit_worker.settings import Settings
from bandit_worker.store.partitions import PartitionStore
from bandit_worker.stream.loop import JoinLoop
from bandit_worker.stream.reading_ahead import ReadingAhead

log = logging.getLogger(__name__)

_COMMIT_S = 0.5
_QUICK_S = 0.25
_IDLE_COMMIT_S = 2.0  # renews the leases
_MAIL_S = 0.25  # how often a worker with nothing to read asks for mail
_LONGEST_COMMIT_GAP_S = 3.0
_LARGEST_COMMIT = 400_000  # trials and clicks; a commit holds several copies of each


class Counting:
    """After any error it is of no more use: what it has read may or may not be stored."""

    def __init__(
        self,
        settings: Settings,
        store: PartitionStore,
        sources: Mapping[Role, LiveTopic],
        dead_letters: DeadLetters,
        metrics: Metrics,
        clock: Clock,
        schemas: Schemas | None = None,
        ahead: ReadingAhead | None = None,
    ) -> None:
        self._store, self._sources, self._dead_letters = store, sources, dead_letters
        self._metrics, self._clock = metrics, clock
        self._commits = Cadence(_COMMIT_S, 0.2, _LONGEST_COMMIT_GAP_S, clock)
        self._renewals = Cadence(_IDLE_COMMIT_S, share=1, clock=clock)
        self._refused: Counter[tuple[Role, Reason]] = Counter()
        self._lost: Counter[Role] = Counter()
        self._has_news = self._has_read = False  # since the last commit, and in the last round
        self._began_s, self._is_quick = -math.inf, False  # of the last commit
        self.share = share = store.load(clock, settings.kafka.mixed)
        if any(len(share.topics[r].cursors) != s.topic.partitions for r, s in sources.items()):
            raise TopicChanged
        decoder = Decoder(settings, schemas=schemas)
        self.loop = JoinLoop(
            share, decoder, sources, self._note_read, ahead.read if ahead else None
        )
        for role in sources:
            self._step_over_losses(role)

    def read_and_commit(self, ending: Callable[[], bool]) -> None:
        self.loop.read_until(lambda: ending() or self._commit_is_due())
        with self._commits.running(), self._renewals.running():
            self.commit()
        # One slow commit, as behind a snapshot, says nothing of the next.
        was_quick, self._is_quick = (
            self._is_quick,
            self._clock.elapsed_s() < self._began_s + _QUICK_S,
        )
        if was_quick:
            self._commits.put_off(_COMMIT_S)

    def commit(self) -> None:
        share, self._began_s = self.share, self._clock.elapsed_s()
        # 1. What the other workers have read for this one's shards, and how far they have come.
        delivery = self._store.delivery()
        share.receive(delivery.inbox)
        # 2. Count, credit and forget, by end offsets that the broker gives afresh.
        settled = self.loop.settle()
        # 3. Dead letters must be safe before their messages are let go.
        unfetched = [self._fetch_dead_letters(refused) for refused in settled.changes.refused]
        self._dead_letters.flush()
        # 4. Totals, open trials, offsets and mail, both ways, in one fenced transaction.
        self._store.commit(settled, delivery, [left for left in unfetched if len(left.offset)])
        # 5. Only what is committed is reported.
        commit_s = self._clock.elapsed_s() - self._began_s
        self._metrics.count(settled.changes, self._refused, self._lost, commit_s)
        self._metrics.show_share(share)
        self._metrics.show_lag({role: topic.lag() for role, topic in share.topics.items()})
        self._refused, self._lost, self._has_news = Counter(), Counter(), False

    def trouble(self) -> str | None:
        """Names a partition that is out of reach. The others are still counted."""
        for role, topic in self.share.topics.items():
            if partitions := topic.out_of_reach & topic.own.keys():
                return out_of_reach(self._sources[role].topic, partitions)
        return None

    def offsets(self) -> dict[str, dict[int, int]]:
        """By topic, of the partitions that this worker reads."""
        return {self._sources[r].topic.name: t.offsets() for r, t in self.share.topics.items()}

    def _commit_is_due(self) -> bool:
        if self.share.unsettled >= _LARGEST_COMMIT:
            return True
        # Slow commits are spaced out for the sake of reading, which a burst's end no longer needs.
        has_run_dry, self._has_read = self._has_news and not self._has_read, False
        if has_run_dry and self._clock.elapsed_s() >= self._began_s + _COMMIT_S:
            return True
        if not self._commits.due():
            return False
        # A pause ends only by what a commit finds out.
        if self._has_news or self._renewals.due() or self.share.backpressure.is_pausing:
            return True
        if self._store.has_mail():
            return True
        self._commits.put_off(_MAIL_S)
        return False

    def _note_read(self, role: Role, batch: Batch, refusals: Refusals) -> None:
        self._has_news = self._has_read = True
        for record, refusal in sorted(refusals.items()):
            self._dead_letters.send(batch.messages[record], refusal)
            self._refused[role, refusal.reason] += 1

    def _fetch_dead_letters(self, refused: Refused) -> Refused:
        """Returns those that must wait for their partition, which holds up nothing else."""
        role, source, fetched = refused.role, self._sources[refused.role], 0
        waits = np.isin(refused.partition, list(self.share.topics[role].out_of_reach))
        if len((due := refused.only(~waits)).offset):
            for message in source.fetch(due.partition, due.offset):
                self._dead_letters.send(message, due.refusal)
                fetched += 1
            self._refused[role, due.refusal.reason] += len(due.offset)
        if gone := len(due.offset) - fetched:
            text = "%d refused records of %s are no longer there to dead-letter"
            log.error(text, gone, source.topic.name)
        return refused.only(waits)

    def _step_over_losses(self, role: Role) -> None:
        source, topic = self._sources[role], self.share.topics[role]
        firsts = source.first_offsets(read := topic.offsets())
        for partition, first in firsts.items():
            if (lost := first - read[partition]) > 0:
                text = "lost %d records of %s/%d to retention; resuming at the oldest, offset %d"
                log.error(text, lost, source.topic.name, partition, first)
                self._lost[role] += lost
        topic.skip_to(firsts)
