"""Reads the ranking topic in a background thread."""

from __future__ import annotations

import atexit
import ctypes
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeVar, cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from bandit_worker.errors import BanditError
from bandit_worker.msk import msk_login
from bandit_worker.serving.client_log import ClientLog
from bandit_worker.serving.threads import Background, wait_until
from bandit_worker.serving.topic_watch import LOOKUP_SECONDS, TopicWatch
from bandit_worker.settings import Settings
from bandit_worker.settings.kafka import KafkaSettings, refused_by_client
from bandit_worker.stranding import Lookout

log = logging.getLogger(__name__)

Apply = Callable[[list[bytes | None]], None]
Client = TypeVar("Client")

_BATCH = 500
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.5

_CONSUMER_PROPERTIES = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
}


class Follower:
    """Hands the values of every partition, from its beginning, to `apply`. It joins no group."""

    def __init__(self, source: Settings | str, apply: Apply) -> None:
        self._kafka = KafkaSettings(bootstrap=source) if isinstance(source, str) else source.kafka
        self._apply = apply
        # MSK's clients wait for a token, which must neither hold up nor stop the service.
        self._reader = _FollowerThread(
            self._kafka, apply, connect_now=not self._kafka.msk_iam_region
        )
        atexit.register(self.close)

    def wait_for_start(self, timeout: float) -> None:
        """A topic that does not exist blocks no arm, so it is not waited for."""
        if not wait_until(lambda: self._reader.caught_up or self._reader.found_no_topic, timeout):
            log.warning(
                "The topic %s was not read within %g s. Until it is, blocked arms may be served",
                self._kafka.rankings,
                timeout,
            )

    def wait_until_caught_up(self, timeout: float | None) -> bool:
        return wait_until(lambda: self._reader.caught_up, timeout)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._reader.closing = True
        wait_until(lambda: self._reader.ended)

    def resume_after_fork(self) -> None:
        parents = self._reader
        # Freeing the parent's clients would wait for ever on threads that the child lacks.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(parents))
        parents.ended = True
        if not parents.closing:
            # No client yet: a child of gevent's `subprocess` closes all files, and would abort.
            self._reader = _FollowerThread(self._kafka, self._apply, caught_up=parents.caught_up)


class _FollowerThread:
    """One process's thread and clients."""

    def __init__(
        self,
        kafka: KafkaSettings,
        apply: Apply,
        *,
        connect_now: bool = False,
        caught_up: bool = False,
    ) -> None:
        self._kafka, self._apply, self._lookout = kafka, apply, Lookout()
        self._client_log = ClientLog(log)
        self._consumer: Consumer | None = None
        self._login = msk_login(kafka.msk_iam_region) if kafka.msk_iam_region else None
        self._trouble: str | None = None
        self._login_trouble: str | None = None
        self.caught_up = caught_up
        self.found_no_topic = self.closing = self.ended = False
        self._thread = Background()
        self._admin = self._connect(AdminClient, {}) if connect_now else None
        self._thread.start(self._run)

    def _run(self) -> None:
        while not self.closing:
            try:
                if self._lookout.is_stranded:
                    self._admin, self._lookout = None, Lookout()
                if self._admin is None:
                    self._admin = self._connect(AdminClient, {})
                self._admin.poll(0)  # passes on what librdkafka has logged
                self._renew_token()
                self._follow(self._admin)
            except KafkaException as error:
                self._report(error.args[0].str())
            except BanditError as error:
                self._report(str(error).removeprefix("Kafka: "))
            except Exception:  # nothing would start this thread again
                log.exception("Following the ranking topic failed")
            self._thread.sleep(0 if self.closing else _RETRY_SECONDS)
        self._admin = None
        self.ended = True

    def _connect(self, kind: Callable[[dict[str, Any]], Client], fixed: dict[str, Any]) -> Client:
        properties = _properties(self._kafka, self._client_log) | self._lookout.properties() | fixed
        if self._login is None:
            return _make(kind, properties)
        properties = self._login.properties(may_sign=False) | properties
        return self._thread.call(lambda: _make(kind, properties))  # it sleeps in C for a second

    def _renew_token(self) -> None:
        """Here and not in a client's own thread, since boto logs and takes locks."""
        if self._login:
            self._login.token()
            if (trouble := self._login.trouble) and trouble != self._login_trouble:
                log.warning("Cannot renew the token, will retry: %s", trouble)
            self._login_trouble = trouble

    def _follow(self, admin: AdminClient) -> None:
        """Reads the topic from its beginning, until it gains partitions or is made anew."""
        name = self._kafka.rankings
        topic = self._thread.call(lambda: admin.list_topics(name, LOOKUP_SECONDS)).topics[name]
        if topic.error:
            self.found_no_topic = topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
            raise KafkaException(topic.error)
        watch = TopicWatch(admin, name, len(topic.partitions))
        group = {"group.id": f"{self._kafka.group}-ranker"}  # required, though never joined
        consumer = self._connect(Consumer, group | _CONSUMER_PROPERTIES)
        self._consumer = consumer
        try:
            consumer.assign([TopicPartition(name, p, OFFSET_BEGINNING) for p in topic.partitions])
            batches = self._batches(consumer, watch)
            self._catch_up(consumer, batches, set(topic.partitions))
            for batch in batches:
                self._apply([message.value() for message in batch if not message.error()])
        finally:
            consumer.close()

    def _catch_up(
        self, consumer: Consumer, batches: Iterator[list[Message]], unread: set[int | None]
    ) -> None:
        """Skips, unparsed, what compaction has yet to remove.

        The end-of-partition mark comes only after an empty fetch, which a busy topic never gives.
        So a partition is also read once its end at the first fetch has been reached.
        """
        ends: dict[int | None, int] = {}
        # Two of each key, as the newest version may not have reached every partition yet.
        latest: dict[bytes | None, deque[bytes | None]] = defaultdict(lambda: deque(maxlen=2))
        for batch in batches:
            for message in batch:
                partition = message.partition()
                if message.error():
                    unread.discard(partition)
                    continue
                latest[message.key()].append(message.value())
                if partition not in ends:
                    ends[partition] = _end_at_last_fetch(consumer, message)
                if cast(int, message.offset()) + 1 >= ends[partition]:
                    unread.discard(partition)
            if not unread:
                self._apply(list(chain.from_iterable(latest.values())))
                self.caught_up = True
                return

    def _batches(self, consumer: Consumer, watch: TopicWatch) -> Iterator[list[Message]]:
        """Messages and end-of-partition marks. librdkafka outlasts an absent broker by itself."""
        while not (self.closing or watch.sees_a_change()):
            self._lookout.require_a_broker()
            self._renew_token()
            if batch := list(filter(_concerns_the_topic, consumer.consume(_BATCH, 0))):
                for error in (message.error() for message in batch):
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                self._report(None)
                yield batch
            self._thread.sleep(0 if batch else _POLL_SECONDS)

    def _report(self, trouble: str | None) -> None:
        """Logs each change of state once."""
        if trouble and trouble != self._trouble:
            log.warning("Cannot read the topic %s, will retry: %s", self._kafka.rankings, trouble)
        elif self._trouble and not trouble:
            log.info("Reading the topic %s", self._kafka.rankings)
        self._trouble = trouble


def _properties(kafka: KafkaSettings, client_log: ClientLog) -> dict[str, Any]:
    return {
        "bootstrap.servers": kafka.bootstrap,
        "log_level": 3,  # errors; else it warns of each property meant for another client
        **kafka.client,
        "allow.auto.create.topics": False,
        "logger": client_log,
    }


def _make(kind: Callable[[dict[str, Any]], Client], properties: dict[str, Any]) -> Client:
    try:
        return kind(properties)
    except (KafkaException, TypeError) as error:
        raise refused_by_client(error) from None


def _end_at_last_fetch(consumer: Consumer, message: Message) -> int:
    """The fetch that brought `message` told the end too, so this asks nothing and cannot fail."""
    where = TopicPartition(cast(str, message.topic()), cast(int, message.partition()))
    return consumer.get_watermark_offsets(where, cached=True)[1]


def _concerns_the_topic(message: Message) -> bool:
    """librdkafka looks up the group's coordinator unasked. Reading goes on if that is refused."""
    error = message.error()
    return error is None or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED
