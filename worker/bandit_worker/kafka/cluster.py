"""Questions for the broker, and the worker's own topics."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property

from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from bandit_worker.clock import to_us
from bandit_worker.errors import Unavailable
from bandit_worker.events.records import Role
from bandit_worker.kafka.clients import connect
from bandit_worker.kafka.topics import Topic, TopicReplaced
from bandit_worker.kafka.trouble import Trouble
from bandit_worker.settings.kafka import KafkaSettings

log = logging.getLogger(__name__)

DEAD_LETTER_BYTES = 8 * 2**20

_TIMEOUT_S = 5
_REFUSED_SETTINGS = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION)
# Short segments, because the newest one is never compacted and every Ranker starts by reading it.
_RANKINGS_TUNING = {
    "segment.ms": "600000",
    "segment.bytes": str(64 * 2**20),
    "min.cleanable.dirty.ratio": "0.1",
}
_DEAD_LETTERS_TUNING = {"max.message.bytes": str(DEAD_LETTER_BYTES)}


def out_of_reach(topic: Topic, partitions: Iterable[int]) -> str:
    return f"Kafka: no leader answers for {topic.name}/{min(partitions)}"


class Cluster:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._trouble = Trouble(kafka)
        # A wrong property is refused now, while credentials may yet come.
        with suppress(Unavailable):
            _ = self.admin

    @cached_property
    def admin(self) -> AdminClient:
        return connect(AdminClient, self._kafka, {"error_cb": self._trouble.note}, {})

    def inputs(self) -> dict[Role, Topic]:
        names = self._kafka.inputs
        return dict(zip(names, self.describe(list(names.values())), strict=True))

    def describe(self, names: list[str]) -> list[Topic]:
        answers = self.admin.describe_topics(
            TopicCollection(list(set(names))), request_timeout=_TIMEOUT_S
        )
        topics = []
        for name in names:
            with self._asking(f"find topic {name}"):
                found = answers[name].result()
            topics.append(Topic(name, str(found.topic_id), len(found.partitions)))
        return topics

    def topic_names(self) -> set[str]:
        with self._asking(f"reach {self._kafka.bootstrap}"):
            return set(self.admin.list_topics(timeout=_TIMEOUT_S).topics)

    def topic_settings(self, name: str) -> dict[str, str]:
        topic = ConfigResource("topic", name)
        with self._asking(f"read the settings of topic {name}"):
            answer = self.admin.describe_configs([topic], request_timeout=_TIMEOUT_S)[topic]
            return {key: entry.value for key, entry in answer.result().items()}

    def create_outputs(self) -> None:
        for name in {self._kafka.rankings, self._kafka.dead_letters} - self.topic_names():
            if refused := self.create_output(name):
                log.warning("created %s without %s, which Kafka refused", name, ", ".join(refused))

    def create_output(self, name: str, *, dry_run: bool = False) -> list[str]:
        """Returns the tuning that was left out, since serverless brokers allow only some."""
        needed, tuning = {}, _DEAD_LETTERS_TUNING
        if name == self._kafka.rankings:
            needed, tuning = {"cleanup.policy": "compact"}, _RANKINGS_TUNING
        with self._asking(f"create topic {name}"):
            if not self._create(name, needed | tuning, dry_run):
                return []
            allowed = {
                key: value
                for key, value in tuning.items()
                if not self._create(name, needed | {key: value}, dry_run=True)
            }
            if refusal := self._create(name, needed | allowed, dry_run):
                raise refusal
        return sorted(tuning.keys() - allowed.keys())

    def first_offsets(self, topic: Topic, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.earliest())

    def end_offsets(self, topic: Topic, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(topic, partitions, OffsetSpec.latest())

    def readable_ends(self, topic: Topic, partitions: Iterable[int]) -> dict[int, int]:
        """Short of `end_offsets` where a transaction is open."""
        return self._offsets(topic, partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def require_offsets(self, role: Role, topic: Topic, read: Mapping[int, int]) -> None:
        for partition, end in self.end_offsets(topic, read).items():
            if end < read[partition]:
                raise TopicReplaced(role, f"{topic.name}/{partition} is shorter than it once was")

    def offsets_at(self, topic: Topic, start: str | datetime) -> list[int]:
        """Each partition's offset at "earliest", "latest" or a time."""
        partitions = range(topic.partitions)
        at_end = self.first_offsets if start == "earliest" else self.end_offsets
        answers = [at_end(topic, partitions)]
        if isinstance(start, datetime):
            spec = OffsetSpec.for_timestamp(to_us(start) // 1000)
            answers.insert(0, self._offsets(topic, partitions, spec))
        if silent := [p for p in partitions if any(p not in answer for answer in answers)]:
            raise Unavailable(out_of_reach(topic, silent))
        # The answer for a time is negative where no record is that recent.
        return [answers[0][p] if answers[0][p] >= 0 else answers[-1][p] for p in partitions]

    def _create(self, name: str, config: dict[str, str], dry_run: bool) -> KafkaException | None:
        """Returns the broker's refusal of these settings, and raises any other."""
        topic = NewTopic(name, num_partitions=1, replication_factor=-1, config=config)
        answer = self.admin.create_topics(
            [topic], validate_only=dry_run, request_timeout=_TIMEOUT_S
        )
        try:
            answer[name].result()
        except KafkaException as error:
            if error.args[0].code() in _REFUSED_SETTINGS:
                return error
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        return None

    def _offsets(
        self,
        topic: Topic,
        partitions: Iterable[int],
        spec: OffsetSpec,
        isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[int, int]:
        """Leaves out the partitions that do not answer."""
        answers = self.admin.list_offsets(
            {TopicPartition(topic.name, partition): spec for partition in partitions},
            isolation_level=isolation,
            request_timeout=_TIMEOUT_S,
        )
        offsets = {}
        for asked, answer in answers.items():
            with suppress(KafkaException):
                offsets[asked.partition] = answer.result().offset
        # A request that times out raises nothing, and gives this in place of an offset.
        return {number: offset for number, offset in offsets.items() if offset != OFFSET_INVALID}

    @contextmanager
    def _asking(self, task: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self.admin.poll(0)
            failure = error.args[0]
            if failure.code() > 0:  # the broker's own word; the client's codes are negative
                self._trouble.answered()
            else:
                del self.admin  # it may be stranded, and is too seldom polled to have a lookout
                if cause := self._trouble.take_cause():
                    raise Unavailable(f"Kafka: {cause}, so cannot {task}") from None
            raise Unavailable(f"Kafka: cannot {task}: {failure.str()}") from None
        self.admin.poll(0)
        self._trouble.answered()
