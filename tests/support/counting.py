"""The worker's own loop and commit, with lists for topics, SQLite for a store, and a set clock."""

import shutil
import tempfile
import uuid
import weakref
from collections import Counter

import numpy as np

from bandit_worker.clock import SECOND_US, Clock
from bandit_worker.errors import Unavailable
from bandit_worker.events.records import EndOffsets
from bandit_worker.kafka.reader import Batch
from bandit_worker.kafka.topics import Topic
from bandit_worker.monitoring.health import Health
from bandit_worker.monitoring.metrics import Metrics
from bandit_worker.settings.loading import validate_settings
from bandit_worker.store import tables
from bandit_worker.store.checkpoints import read_checkpoint
from bandit_worker.store.conversions import read_conversions
from bandit_worker.store.database import Database
from bandit_worker.store.model import StoredModel
from bandit_worker.store.partitions import PartitionStore
from bandit_worker.store.topics import register
from bandit_worker.store.totals import read_totals
from bandit_worker.stream.counting import Counting
from tests.support.traffic import T0, encoded

WRITTEN_US = (T0 + 10**7) * SECOND_US


class World:
    """The topics, each a list of partitions, and what has been committed of them."""

    def __init__(self, impression_partitions=1, click_partitions=1, database=None, **settings):
        self.settings = validate_settings(settings)
        self.impressions = [[] for _ in range(impression_partitions)]
        self.clicks = [[] for _ in range(click_partitions)]
        self.conversions = [[] for _ in range(click_partitions)]
        for role, topic in (kafka := self.settings.kafka).inputs.items():
            setattr(self, role, getattr(self, kafka.roles_in(topic)[0]))
        self.now_s, self.wall_us = 0.0, WRITTEN_US
        self.clock = Clock(lambda: self.now_s, lambda: self.wall_us)
        self.outcomes, self.refused, self.stored_model = Counter(), [], None
        self.database = database or self._scratch_database()
        self.database.migrate()
        self.register()

    @property
    def totals(self):
        with self.database.reading() as connection:
            return read_totals(connection)

    @property
    def converted(self):
        with self.database.reading() as connection:
            return read_conversions(connection)

    @property
    def checkpoint(self):
        with self.database.reading() as connection:
            return read_checkpoint(connection)

    def rows(self, table):
        with self.database.reading() as connection:
            return connection.execute(table.select()).all()

    def register(self):
        """Call it again once partitions have been added."""
        names = self.settings.kafka.inputs
        self.topics = {r: Topic(name, name, len(getattr(self, r))) for r, name in names.items()}
        with self.database.writing() as connection:
            register(connection, self.topics, lambda topic: [0] * topic.partitions)

    def learn(self):
        """From now on, commits reach a model as they reach the publisher's."""
        with self.database.reading() as connection:
            self.stored_model = StoredModel(connection, self.settings)
        return self.stored_model.model

    def worker(self, partitions=None):
        """It takes over at once, as if the leases had run out."""
        partitions = partitions or range(len(self.impressions))
        taken = tables.partitions.update().where(tables.partitions.c.partition.in_(partitions))
        with self.database.writing() as connection:
            connection.execute(taken.values(lease_until_s=0))
        return Worker(self, partitions)

    def _scratch_database(self):
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder)
        return Database(f"sqlite:///{folder}/world.db")


class ListTopic:
    def __init__(self, world, role):
        self.topic, self._partitions = world.topics[role], lambda: getattr(world, role)
        self.finished, self.out_of_reach, self.in_transaction = {}, set(), set()
        self.most = lambda: None  # records of one partition in one read

    def read(self, offsets):
        rows = [
            (partition, offset, event)
            for partition, start in offsets.items()
            for offset, event in enumerate(
                self._partitions()[partition][start:][: self.most()], start
            )
        ]
        partition, offset = (np.array([row[n] for row in rows], np.int64) for n in (0, 1))
        events = [event for _, _, event in rows]
        return Batch(encoded(events), partition, offset, np.full(len(rows), WRITTEN_US), events)

    def fetch(self, partition, offset):
        if self.out_of_reach.intersection(partition.tolist()):
            raise Unavailable
        return [self._partitions()[p][at] for p, at in zip(partition, offset, strict=True)]

    def end_offsets(self, partitions):
        ends = {p: len(self._partitions()[p]) for p in partitions if p not in self.out_of_reach}
        return EndOffsets(ends, self.in_transaction)

    def first_offsets(self, read):
        return dict.fromkeys(read, 0)


class DeadLetterList:
    def __init__(self, delivered):
        self._delivered, self._sent = delivered, []

    def send(self, event, refusal):
        self._sent.append((event, refusal.reason))

    def flush(self):
        self._delivered += self._sent
        self._sent = []


class _Witness(Metrics):
    def count(self, changes, *others):
        super().count(changes, *others)
        self.changes = changes


class Worker:
    def __init__(self, world, partitions):
        self.world, self.partitions = world, partitions
        sources = {topic: ListTopic(world, role) for role, topic in world.topics.items()}
        self.sources = {role: sources[topic] for role, topic in world.topics.items()}
        self.store = PartitionStore(world.database, world.settings, holder=uuid.uuid4().hex)
        self._metrics = _Witness(world.settings, Health())
        self.store.take(partitions)
        parts = self.store, self.sources, DeadLetterList(world.refused), self._metrics
        self.counting = Counting(world.settings, *parts, world.clock)
        self.share = self.counting.share

    def read(self, most=None):
        """One round of the loop. Returns whether it found anything."""
        before = self.counting.offsets()
        for source in self.sources.values():
            source.most = lambda: most
        self.counting.loop.read_until()
        return self.counting.offsets() != before

    def commit(self):
        self.counting.commit()
        self.world.outcomes.update(self._metrics.changes.outcomes)
        if self.world.stored_model:
            with self.world.database.reading() as connection:
                self.world.stored_model.catch_up(connection)
        return self._metrics.changes

    def feed(self, impressions=(), clicks=(), conversions=()):
        """Writes to partition 0 of each topic, reads and commits."""
        self.world.impressions[0] += impressions
        self.world.clicks[0] += clicks
        self.world.conversions[0] += conversions
        self.read()
        return self.commit()

    def drain(self, most=None):
        drain([self], most)


def drain(workers, most=None):
    """Reads to the end of the topics, however the loops pause, and delivers all mail."""
    stalled = 0
    while stalled < 3:
        stalled += 1
        for worker in workers:
            if worker.read(most):
                stalled = 0
            worker.commit()
