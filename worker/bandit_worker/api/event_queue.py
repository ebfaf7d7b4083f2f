"""Events on their way to Kafka. They wait here for as long as it is away."""

import logging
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

log = logging.getLogger(__name__)

_DEFAULTS = {
    "queue.buffering.max.kbytes": 65_536,
    "message.timeout.ms": 0,
    "topic.metadata.propagation.max.ms": 3_600_000,  # how long it waits for a topic to be made
    "compression.type": "lz4",
}
_FIXED = {"enable.idempotence": True, "queue.buffering.max.messages": 0}


class EventQueue:
    def __init__(self, settings: Settings) -> None:
        self._topics = settings.kafka.inputs
        self._producer = connect(Producer, settings.kafka, _DEFAULTS, _FIXED)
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
            self._producer.produce(self._topics[role], value, on_delivery=partial(self._note, role))
        except (BufferError, KafkaException) as error:
            self._counters[role, "refused"].inc()
            cause = "the queue is full" if isinstance(error, BufferError) else error.args[0].str()
            raise Unavailable(f"Kafka: cannot queue the {KINDS[role]}: {cause}") from None
        self._counters[role, "queued"].inc()

    def poll(self) -> None:
        self._producer.poll(0)

    def flush(self, seconds: float) -> None:
        if left := self._producer.flush(seconds):
            log.error("%d events are lost: Kafka did not take them within %g s", left, seconds)
            self._producer.purge()

    def _note(self, role: Role, error: KafkaError | None, _message: Message) -> None:
        self._counters[role, "lost" if error else "written"].inc()
        if error and error.str() != self._last_failure:
            self._last_failure = error.str()
            log.error("Kafka refused an event for %s: %s", self._topics[role], error.str())
