"""Reads chosen partitions of one topic, from offsets that the caller keeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import itemgetter, not_
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from bandit_worker.arrays import Ints, integers
from bandit_worker.clock import now_us
from bandit_worker.events.records import Records
from bandit_worker.kafka.clients import connect, needing_kafka
from bandit_worker.settings.kafka import KafkaSettings
from bandit_worker.stranding import Lookout

_BATCH = 10_000


@dataclass(frozen=True)
class Batch(Records):
    messages: Sequence[Message]


class Reader:
    """It joins no group, so no rebalance can move it."""

    def __init__(self, kafka: KafkaSettings, topic: str, *, may_idle: bool = False) -> None:
        """One that may idle has no lookout, whose statistics would pile up between reads."""
        self._topic = topic
        self._reading: set[int] = set()
        self._lookout = Lookout()
        self._consumer = connect(
            Consumer,
            kafka,
            defaults={
                "fetch.queue.backoff.ms": 10,
                "fetch.wait.max.ms": 100,
                # Compressed bytes. More swells to hundreds of megabytes, and a pause discards it.
                "max.partition.fetch.bytes": 262_144,
                "queued.min.messages": 50_000,
            },
            fixed={
                "group.id": kafka.group,
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
                "enable.partition.eof": True,
                "isolation.level": "read_committed",
                "auto.offset.reset": "error",
                **({} if may_idle else self._lookout.properties()),
            },
        )

    def follow(self, offsets: Mapping[int, int]) -> None:
        """Reads these partitions and no others. Those already being read carry on.

        This is also how to pause, since the client's own pause resumes from an offset of its own.
        """
        if stopped := self._reading - offsets.keys():
            self._consumer.incremental_unassign([TopicPartition(self._topic, p) for p in stopped])
        if started := offsets.keys() - self._reading:
            starts = [TopicPartition(self._topic, p, offsets[p]) for p in started]
            self._consumer.incremental_assign(starts)
        self._reading = set(offsets)

    def read(self, wait_s: float) -> Batch:
        self._lookout.require_a_broker()
        ends = {}
        with needing_kafka(f"read {self._topic}"):
            messages = self._consumer.consume(_BATCH, wait_s)
            errors = list(map(Message.error, messages))
            if any(errors):
                for mark in compress(messages, errors):
                    partition, offset = _end_of_partition(mark)
                    ends[partition] = offset
                messages = list(compress(messages, map(not_, errors)))
        stamps_ms = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64)
        return Batch(
            values=list(map(Message.value, messages)),
            partition=_integers(Message.partition, messages),
            offset=_integers(Message.offset, messages),
            ts_us=np.where(stamps_ms < 0, now_us(), stamps_ms * 1000),
            messages=messages,
            reached=ends,
        )

    def close(self) -> None:
        self._consumer.close()


def _end_of_partition(mark: Any) -> tuple[int, int]:
    if mark.error().code() != KafkaError._PARTITION_EOF:
        raise KafkaException(mark.error())
    return mark.partition(), mark.offset()


def _integers(read: Callable[[Any], Any], messages: list[Any]) -> Ints:
    return integers(list(map(read, messages)))
