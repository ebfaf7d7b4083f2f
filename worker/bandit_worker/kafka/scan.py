"""Reads a topic from one set of offsets to another."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import compress

import numpy as np
from confluent_kafka import Message

from bandit_worker.arrays import Ints, Mask, groups
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.errors import Unavailable
from bandit_worker.events.records import EndOffsets
from bandit_worker.kafka.cluster import Cluster, out_of_reach
from bandit_worker.kafka.reader import Batch, Reader
from bandit_worker.kafka.topics import Topic
from bandit_worker.settings.kafka import KafkaSettings

_WAIT_S = 0.05
_WORTH_A_SEEK = 20_000  # records
# The client waits for a lost broker in silence, so a run of empty reads is looked into.
_EMPTY_READS_BEFORE_ASKING = 40
_EMPTY_READS_AT_MOST = 600


class Scan:
    """`ends` may be raised later, to read on."""

    def __init__(
        self, kafka: KafkaSettings, cluster: Cluster, topic: Topic, starts: Sequence[int]
    ) -> None:
        self._cluster, self._topic = cluster, topic
        self.offsets, self.ends = list(starts), list(starts)
        self.more_follows = False
        self.withheld = 0  # records before the ends that wait behind an open transaction
        self.finished_us = LONG_AGO_US  # the time that a partition at its end has reached
        self._reader = Reader(kafka, topic.name, may_idle=True)
        self._empty_reads = 0

    def unfinished(self) -> set[int]:
        return {p for p, end in enumerate(self.ends) if self.offsets[p] < end}

    @property
    def finished(self) -> dict[int, int]:
        return dict.fromkeys(set(range(len(self.ends))) - self.unfinished(), self.finished_us)

    def end_offsets(self, partitions: Collection[int]) -> EndOffsets:
        return EndOffsets(
            {partition: self.ends[partition] for partition in partitions}, (), self.more_follows
        )

    def read(self, partitions: Collection[int]) -> Batch:
        wanted = self.unfinished().intersection(partitions)
        self._reader.follow({partition: self.offsets[partition] for partition in wanted})
        batch = self._reader.read(_WAIT_S if wanted else 0)
        if batch.messages or batch.reached:
            self._empty_reads = 0
        elif wanted:
            self._look_into_silence(wanted)
        for partition, rows in groups(batch.partition):
            self.offsets[partition] = min(int(batch.offset[rows[-1]]) + 1, self.ends[partition])
        within = batch.offset < np.array(self.ends)[batch.partition]
        for partition, offset in batch.reached.items():
            reached = max(self.offsets[partition], min(offset, self.ends[partition]))
            self.withheld += self.ends[partition] - reached
            self.offsets[partition] = self.ends[partition] = reached
        # What was fetched past an end is thrown away, so the partition must be taken up anew.
        self._reader.follow({p: self.offsets[p] for p in wanted & self.unfinished()})
        batch = batch if within.all() else _only(batch, within)
        return replace(batch, reached=dict(enumerate(self.offsets)))

    def pick(self, partition: Ints, offset: Ints) -> Iterator[Message]:
        """Single records. Those that lie close together are read in one go."""
        wanted = set(zip(partition.tolist(), offset.tolist(), strict=True))
        spans = {}
        for number, rows in groups(partition):
            own = np.sort(offset[rows])
            spans[number] = np.split(own, np.flatnonzero(np.diff(own) > _WORTH_A_SEEK) + 1)
        while spans := {number: left for number, left in spans.items() if left}:
            for number, left in spans.items():
                span = left.pop()
                self.offsets[number], self.ends[number] = int(span[0]), int(span[-1]) + 1
            while partitions := self.unfinished():
                messages = self.read(partitions).messages
                yield from (m for m in messages if (m.partition(), m.offset()) in wanted)

    def close(self) -> None:
        self._reader.close()

    def _look_into_silence(self, partitions: set[int]) -> None:
        self._empty_reads += 1
        if self._empty_reads % _EMPTY_READS_BEFORE_ASKING:
            return
        answering = self._cluster.end_offsets(self._topic, partitions).keys()
        if answering < partitions or self._empty_reads >= _EMPTY_READS_AT_MOST:
            raise Unavailable(out_of_reach(self._topic, partitions - answering or partitions))


def batches(
    kafka: KafkaSettings, cluster: Cluster, topic: Topic, starts: list[int], ends: list[int]
) -> Iterator[Batch]:
    with closing(Scan(kafka, cluster, topic, starts)) as scan:
        scan.ends = list(ends)
        while partitions := scan.unfinished():
            if batch := scan.read(partitions):
                yield batch


def _only(batch: Batch, kept: Mask) -> Batch:
    values, messages = list(compress(batch.values, kept)), list(compress(batch.messages, kept))
    return Batch(values, batch.partition[kept], batch.offset[kept], batch.ts_us[kept], messages)
