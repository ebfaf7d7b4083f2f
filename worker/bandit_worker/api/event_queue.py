"""Events on their way to Kafka. They wait here for as long as it is away."""

import logging
import time
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from bandit_worker.api import metrics
from bandit_worker.clock import now_us
from bandit_worker.errors import BanditError, Unavailable
from bandit_worker.events.decoder import KINDS, Decoder
from bandit_worker.events.messages import MARK
from bandit_worker.events.records import Records, Role
from bandit_worker.kafka.clients import connect
from bandit_worker.settings import Settings
from bandit_worker.settings.kafka import KafkaSettings
from bandit_worker.stranding import Lookout

log = logging.getLogger(__name__)

_DEFAULTS = {
    "queue.buffering.max.kbytes": 65_536,
    "message.timeout.ms": 0,
    # How long it waits for a topic to be made. Past 35 minutes this overflows, and it never waits.
    "topic.metadata.propagation.max.ms": 1_800_000,
    "compression.type": "lz4",
}
_FIXED = {"enable.idempotence": True, "queue.buffering.max.messages": 0}
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)
_FLUSH_STEP_S = 0.5


class EventQueue:
    def __init__(self, settings: Settings) -> None:
        self._kafka, self._topics = settings.kafka, settings.kafka.inputs
        self._connect()
        # Marked events are read by our own names, whatever the team's settings choose and map.
        apart = KafkaSettings(conversions="conversions")
        self._decoder = Decoder(Settings(join=settings.join, limits=settings.limits, kafka=apart))
        outcomes = product(self._topics, ("queued", "written", "refused", "lost"))
        self._counters = {labels: metrics.events.labels(*labels) for labels in outcomes}
        self._last_failure: str | None = None

    def send(self, role: Role, event: dict[str, Any]) -> None:
        """Raises `BanditError` if the worker could not count it, or `Unavailable` without room."""
        if role not in self._topics:
            raise BanditError(f"kafka.{role} is not set, so there is no topic for it")
        value = msgspec.json.encode(event | {MARK: KINDS[role]})
        decoded = self._decoder.decode(Records.of([value], 0, now_us()), role)[role]
        for refusal in decoded.refusals.values():
            raise BanditError(f"the {KINDS[role]} would not count: {refusal.detail}")
        try:
            self._produce(role, value)
        except (BufferError, KafkaException) as error:
            self._counters[role, "refused"].inc()
            cause = "the queue is full" if isinstance(error, BufferError) else error.args[0].str()
            raise Unavailable(f"Kafka: cannot queue the {KINDS[role]}: {cause}") from None
        self._counters[role, "queued"].inc()

    def poll(self) -> None:
        self._producer.poll(0)
        self._lookout.if_stranded(self._queue_anew)

    def flush(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := self._producer.flush(_FLUSH_STEP_S)) and time.monotonic() < deadline:
            self.poll()
        if left:
            log.error("%d events are lost: Kafka did not take them within %g s", left, seconds)
            self._producer.purge()

    def _connect(self) -> None:
        lookout = Lookout()
        self._producer = connect(Producer, self._kafka, _DEFAULTS, _FIXED | lookout.properties())
        self._lookout = lookout

    def _queue_anew(self) -> None:
        stranded = self._producer
        self._connect()
        stranded.purge()
        stranded.flush(0)

    def _produce(self, role: Role, value: bytes | None, timestamp_ms: int = 0) -> None:
        noting = partial(self._note, role)
        self._producer.produce(
            self._topics[role], value, on_delivery=noting, timestamp=timestamp_ms
        )

    def _note(self, role: Role, error: KafkaError | None, message: Message) -> None:
        if error and error.code() in _PURGED:
            # By a stranded producer. An event without a `ts` has the time of its record.
            with suppress(KafkaException):
                self._produce(role, message.value(), message.timestamp()[1])
                return
        self._counters[role, "lost" if error else "written"].inc()
        if error and error.str() != self._last_failure:
            self._last_failure = error.str()
            log.error("Kafka refused an event for %s: %s", self._topics[role], error.str())
