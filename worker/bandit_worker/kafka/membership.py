"""Membership of the consumer group, which only says who should count which partition."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from bandit_worker.kafka.clients import connect
from bandit_worker.settings.kafka import KafkaSettings
from bandit_worker.stranding import Lookout

log = logging.getLogger(__name__)

_POLL_S = 0.1
_REBALANCE_S = 5.0
_REPORT_S = 2.0
_LEAVING_S = 4.0


class Membership:
    """Polls in a thread of its own, so that no outage or long load ends the membership."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self.assigned: frozenset[int] = frozenset()
        self._offsets: list[TopicPartition] = []
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="membership", daemon=True)

    def join(self) -> None:
        self._subscribe()
        self._thread.start()

    def report(self, topic_offsets: Mapping[str, Mapping[int, int]]) -> None:
        """Offsets for lag tools to see. The worker never reads them back."""
        self._offsets = [
            TopicPartition(topic, partition, offset)
            for topic, offsets in topic_offsets.items()
            for partition, offset in offsets.items()
        ]

    def leave(self) -> None:
        """Nothing rests on the broker's answer: the group drops a silent member by itself."""
        self._leaving.set()
        if self._thread.is_alive():
            self._thread.join(_LEAVING_S)

    def _subscribe(self) -> None:
        kafka, lookout = self._kafka, Lookout()
        classic = kafka.client.get("group.protocol", "classic") == "classic"
        timeouts = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000} if classic else {}
        self._consumer = connect(
            Consumer,
            kafka,
            defaults={**timeouts, "topic.metadata.refresh.interval.ms": 5000},
            fixed={
                "group.id": kafka.group,
                "enable.auto.commit": False,
                "auto.offset.reset": "latest",
                "queued.min.messages": 1,
                **lookout.properties(),
            },
        )
        self._lookout = lookout
        self._consumer.subscribe([kafka.impressions])

    def _subscribe_anew(self) -> None:
        stranded = self._consumer
        self._subscribe()
        stranded.close()

    def _run(self) -> None:
        held_at = reported_at = time.monotonic()
        while not self._leaving.is_set():
            try:
                self._lookout.if_stranded(self._subscribe_anew)
                if (message := self._consumer.poll(_POLL_S)) and (error := message.error()):
                    log.warning("consumer group %s: %s", self._kafka.group, error.str())
                assignment = self._consumer.assignment()
                self._consumer.pause(assignment)
            except KafkaException as error:
                log.warning("consumer group %s: %s", self._kafka.group, error.args[0].str())
                self._leaving.wait(1)
                continue
            now = time.monotonic()
            # A rebalance takes everything away for a moment, and mostly gives it back.
            if assignment or now - held_at > _REBALANCE_S:
                self.assigned, held_at = frozenset(p.partition for p in assignment), now
            if assignment and now - reported_at > _REPORT_S:
                self._send_offsets()
                reported_at = now
        self._send_offsets()
        # In this thread, because it waits for every commit's answer and cannot be cut short.
        self._consumer.close()

    def _send_offsets(self) -> None:
        offsets, self._offsets = self._offsets, []
        if offsets:
            with suppress(KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=True)
