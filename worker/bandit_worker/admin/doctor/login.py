"""What the Kafka login may do, found out without doing it."""

import time
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient  # type: ignore[attr-defined]

from bandit_worker.kafka.clients import connect, needing_kafka
from bandit_worker.settings.kafka import KafkaSettings

_ASKING: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": 15}
_LONGER_THAN_BROKERS_ALLOW_MS = 2**31 - 1
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
_STARTING = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)


class Login:
    def __init__(self, kafka: KafkaSettings, admin: AdminClient) -> None:
        self._kafka, self._admin = kafka, admin

    def lacking_rights(self) -> list[str]:
        """Each as the end of "may not ...". The right to create a topic is not among them."""
        kafka, read, write = self._kafka, AclOperation.READ, AclOperation.WRITE
        needs = dict.fromkeys(kafka.inputs.values(), read)
        needs |= {kafka.rankings: write, kafka.dead_letters: write}
        transactional_id = f"bandit-worker.{kafka.rankings}"
        with needing_kafka("learn this login's rights"):
            topics = self._admin.describe_topics(TopicCollection(list(needs)), **_ASKING)
            lacking = [
                f"{operation.name.lower()} topic {name}"
                for name, operation in needs.items()
                if _denies(topics[name], operation)
            ]
            if _denies(self._describe_group(), read):
                lacking.append(f"read group {kafka.group}")
            if not self._may_write_as(transactional_id):
                lacking.append(f"write as transactional id {transactional_id}")
        return lacking

    def is_limited(self) -> bool:
        with needing_kafka("learn this login's rights"):
            rights = self._admin.describe_cluster(**_ASKING).result().authorized_operations
        return AclOperation.ALTER not in (rights or [])

    def _describe_group(self) -> Future[Any]:
        """On a new cluster, the first question is what makes the group's coordinator start."""
        group = self._kafka.group
        for _ in range(_ASKING["request_timeout"]):
            answer = self._admin.describe_consumer_groups([group], **_ASKING)[group]
            if not (error := answer.exception()) or error.args[0].code() not in _STARTING:
                break
            time.sleep(1)
        return answer

    def _may_write_as(self, transactional_id: str) -> bool:
        """Starting to would fence the running publisher, so this asks in a way that must fail.

        The broker checks the right first, then the timeout, and only then changes anything.
        """
        fixed = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": _LONGER_THAN_BROKERS_ALLOW_MS,
        }
        try:
            connect(Producer, self._kafka, {}, fixed).init_transactions(_ASKING["request_timeout"])
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
                return False
            if error.args[0].code() != KafkaError.INVALID_TRANSACTION_TIMEOUT:
                raise
        return True


def _denies(description: Future[Any], operation: AclOperation) -> bool:
    """Whoever may read or write may also describe, even a topic that does not exist yet."""
    try:
        rights = description.result().authorized_operations
    except KafkaException as error:
        if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return False
        if error.args[0].code() in _DENIED:
            return True
        raise
    return bool(rights) and operation not in rights  # some brokers list none
