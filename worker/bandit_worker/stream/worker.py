"""The worker's life. Start-up, rebalance, reload and recovery are one path: load afresh."""

import logging
import socket
import threading
import uuid
from contextlib import ExitStack, closing, suppress
from functools import partial

from bandit_worker.clock import SYSTEM_CLOCK
from bandit_worker.errors import Unavailable
from bandit_worker.events.records import Role
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.dead_letters import DeadLetters
from bandit_worker.kafka.live import LiveTopic, TopicChanged
from bandit_worker.kafka.membership import Membership
from bandit_worker.kafka.registry import open_registry
from bandit_worker.kafka.topics import Topic
from bandit_worker.monitoring.health import Health
from bandit_worker.monitoring.metrics import Metrics
from bandit_worker.monitoring.server import serving
from bandit_worker.publishing.publisher import Publisher
from bandit_worker.settings import Settings
from bandit_worker.store.database import Database
from bandit_worker.store.leases import Fenced
from bandit_worker.store.partitions import PartitionStore
from bandit_worker.store.topics import register
from bandit_worker.stream.counting import Counting
from bandit_worker.stream.reading_ahead import ReadingAhead

log = logging.getLogger(__name__)

_STANDBY_ROUNDS = 10
_STANDBY_S = 0.2
_RETRY_S = 1.0


class Worker:
    def __init__(
        self, settings: Settings, stopping: threading.Event, cluster: Cluster | None = None
    ) -> None:
        settings.require_conversions_for_goals()
        self._settings = self._wanted = settings
        self._stopping = stopping
        self._schemas = open_registry(settings, stopping)
        self._database = Database(settings.database_url)
        self._health = Health(self._database.stall)
        self._metrics = Metrics(settings, self._health)
        self._cluster = cluster or Cluster(settings.kafka)
        holder = f"{socket.gethostname()}/{uuid.uuid4().hex}"
        self._store = PartitionStore(self._database, settings, holder)
        self._membership = Membership(settings.kafka)
        self._publisher = Publisher(settings, self._database, self._metrics, holder)
        self._started = False

    def run(self) -> None:
        """Returns once `stopping` is set and what was read is committed."""
        with ExitStack() as on_exit:
            on_exit.enter_context(
                serving(self._settings.metrics.listen, self._metrics, self._health)
            )
            on_exit.callback(self._database.close)
            on_exit.callback(self._publisher.stop)
            on_exit.callback(self._membership.leave)
            on_exit.callback(self._release)
            while not self._stopping.is_set():
                try:
                    self._take_a_turn()
                except Fenced:
                    log.info(
                        "a command or a worker wrote, or the database went back; loading again"
                    )
                except TopicChanged:
                    log.info("the topics have changed; loading again")
                except Unavailable as outage:
                    self._metrics.show_lag({})
                    self._health.waiting(str(outage))
                    self._stopping.wait(_RETRY_S)
                self._metrics.show_share(None)

    def reload(self, settings: Settings) -> None:
        """Takes over the experiments' settings, and no others. Any thread may call it."""
        new = {"defaults": settings.defaults, "experiments": settings.experiments}
        wanted = self._wanted.model_copy(update=new)
        wanted.require_conversions_for_goals()
        if others := [name for name, own in wanted if own != getattr(settings, name)]:
            log.warning("changes to %s need a restart", ", ".join(others))
        if wanted != self._wanted:
            self._wanted = self._publisher.settings = wanted
        log.info("the experiments' settings are reloaded")

    def _take_a_turn(self) -> None:
        self._settings = self._store.settings = self._wanted
        if self._schemas:
            self._schemas.retry()  # a load would be wasted, since the same messages come again
        topics = self._prepare()
        assigned = self._membership.assigned
        self._store.take(assigned)
        if taken := assigned - self._store.partitions:
            self._health.note(f"partitions {sorted(taken)} are held by another worker; standing by")
        if not self._store.partitions:
            self._stand_by(assigned)
            return
        self._metrics.show_lag({})
        with ExitStack() as clients:
            # First, so that its process starts while the state is loaded.
            ahead = clients.enter_context(closing(ReadingAhead(self._settings, self._schemas)))
            kafka, live = self._settings.kafka, dict[Topic, LiveTopic]()
            for role, topic in topics.items():
                if topic not in live:
                    live[topic] = LiveTopic(kafka, self._cluster, role, topic)
                    clients.callback(live[topic].close)
            sources = {role: live[topic] for role, topic in topics.items()}
            dead_letters = clients.enter_context(closing(DeadLetters(kafka)))
            parts = self._store, sources, dead_letters, self._metrics, SYSTEM_CLOCK
            self._count(Counting(self._settings, *parts, self._schemas, ahead), assigned)

    def _count(self, counting: Counting, assigned: frozenset[int]) -> None:
        def ending() -> bool:
            is_reloaded = self._wanted is not self._settings
            return self._stopping.is_set() or is_reloaded or self._membership.assigned != assigned

        held, open_trials = sorted(self._store.partitions), counting.share.join.trials.count()
        log.info("counting partitions %s, with %d open trials", held, open_trials)
        while True:
            counting.read_and_commit(ending)
            self._membership.report(counting.offsets())
            self._show_health(counting.trouble())
            if ending() or self._can_take_more(assigned):
                return

    def _stand_by(self, assigned: frozenset[int]) -> None:
        """Waits for work, but not for long, since the next turn checks on Kafka again."""
        self._metrics.show_lag(dict.fromkeys(self._settings.kafka.inputs, 0))
        self._show_health(None)
        for _ in range(_STANDBY_ROUNDS):
            if self._stopping.wait(_STANDBY_S) or self._membership.assigned != assigned:
                return
            if self._can_take_more(assigned):
                return

    def _prepare(self) -> dict[Role, Topic]:
        if not self._started:
            self._database.migrate()
        self._cluster.create_outputs()
        topics, start = self._cluster.inputs(), self._settings.kafka.start
        with self._database.writing(patience_s=15) as connection:
            resumed = register(connection, topics, partial(self._cluster.offsets_at, start=start))
        if not self._started:
            if resumed and start != "earliest":
                log.info("kafka.start is not used, since the database has offsets")
            self._membership.join()
            self._publisher.start()
            self._started = True
        return topics

    def _can_take_more(self, assigned: frozenset[int]) -> bool:
        missing = assigned - self._store.partitions
        return bool(missing) and self._store.any_free(missing)

    def _show_health(self, trouble: str | None) -> None:
        self._publisher.raise_failure()
        if trouble:
            self._health.waiting(trouble)
        else:
            self._health.ready()

    def _release(self) -> None:
        if self._started:
            with suppress(Unavailable):  # the leases then run out by themselves
                self._store.release()
