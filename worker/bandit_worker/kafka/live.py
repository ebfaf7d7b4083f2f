"""An input topic as a worker reads it: from its offsets on, without end."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
from confluent_kafka import Message

from bandit_worker.arrays import Ints
from bandit_worker.errors import Unavailable
from bandit_worker.events.records import EndOffsets, Role
from bandit_worker.kafka.cluster import Cluster, out_of_reach
from bandit_worker.kafka.reader import Batch, Reader
from bandit_worker.kafka.scan import Scan
from bandit_worker.kafka.topics import Topic
from bandit_worker.settings.kafka import KafkaSettings


class TopicChanged(Exception):
    """It has gained partitions or was made anew, so nothing more may be forgotten yet."""


class LiveTopic:
    def __init__(self, kafka: KafkaSettings, cluster: Cluster, role: Role, topic: Topic) -> None:
        self.topic, self._kafka, self._cluster, self._role = topic, kafka, cluster, role
        self.finished: Mapping[int, int] = {}
        self._reader: Reader | None = None
        self._scan: Scan | None = None

    def read(self, offsets: Mapping[int, int]) -> Batch:
        """It does not wait."""
        self._reader = self._reader or Reader(self._kafka, self.topic.name)
        self._reader.follow(offsets)
        return self._reader.read(wait_s=0)

    def fetch(self, partition: Ints, offset: Ints) -> Iterator[Message]:
        """Those of these records that are still there. The reading goes on undisturbed."""
        partitions = set(range(self.topic.partitions)).intersection(partition.tolist())
        firsts = self._cluster.first_offsets(self.topic, partitions)
        ends = self._cluster.end_offsets(self.topic, partitions)
        if silent := partitions - (firsts.keys() & ends.keys()):
            raise Unavailable(out_of_reach(self.topic, silent))
        there = np.zeros(len(offset), bool)
        for number in partitions:
            there |= (partition == number) & (offset >= firsts[number]) & (offset < ends[number])
        starts = [0] * self.topic.partitions
        self._scan = self._scan or Scan(self._kafka, self._cluster, self.topic, starts)
        return self._scan.pick(partition[there], offset[there])

    def end_offsets(self, partitions: Collection[int]) -> EndOffsets:
        if self._cluster.describe([self.topic.name]) != [self.topic]:
            raise TopicChanged
        # In this order, or records written in between would look like a transaction.
        written = self._cluster.end_offsets(self.topic, partitions)
        readable = self._cluster.readable_ends(self.topic, written) if written else {}
        return EndOffsets(readable, {p for p, end in readable.items() if end < written[p]})

    def first_offsets(self, read: Mapping[int, int]) -> dict[int, int]:
        """Of the partitions that were read up to these offsets."""
        self._cluster.require_offsets(self._role, self.topic, read)
        return self._cluster.first_offsets(self.topic, read)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        if self._scan:
            self._scan.close()
