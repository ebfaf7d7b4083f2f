"""Asks after a topic's id and partitions, without ever waiting for the answer.

A consumer does not notice a topic that was made anew and has refilled past its offsets.
"""

import time

from confluent_kafka import TopicCollection
from confluent_kafka.admin import AdminClient

LOOKUP_SECONDS = 2.0
# Longer than a lookup, so that librdkafka's thread has let go of the answer's lock by then.
_WATCH_SECONDS = 2.5


class TopicWatch:
    def __init__(self, admin: AdminClient, topic: str, partitions: int) -> None:
        self._admin = admin
        self._topic = topic
        self._partitions = partitions
        self._id: str | None = None
        self._ask()

    def sees_a_change(self) -> bool:
        self._admin.poll(0)
        if time.monotonic() - self._asked_at < _WATCH_SECONDS or not self._answer.done():
            return False
        answer = self._answer
        self._ask()
        if answer.exception():  # librdkafka's built-in broker, for one, never answers
            return False
        topic = answer.result()
        self._id = self._id or str(topic.topic_id)
        return (str(topic.topic_id), len(topic.partitions)) != (self._id, self._partitions)

    def _ask(self) -> None:
        topics = TopicCollection([self._topic])
        answers = self._admin.describe_topics(topics, request_timeout=LOOKUP_SECONDS)
        self._answer = answers[self._topic]
        self._asked_at = time.monotonic()
