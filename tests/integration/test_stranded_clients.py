"""Which client a fenced cluster strands is a race, so here each is told that it was."""

import json
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer

from bandit_worker import Ranker
from bandit_worker.api.event_queue import EventQueue
from bandit_worker.errors import BanditError, Unavailable
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.membership import Membership
from bandit_worker.kafka.reader import Reader
from bandit_worker.settings import load_settings
from bandit_worker.settings.kafka import KafkaSettings
from bandit_worker.stranding import Lookout
from tests.serving.published import records
from tests.support.deployment import eventually
from tests.support.services import free_ports


@pytest.fixture
def settings(deployment):
    """With properties that could blind a lookout."""
    client = {"client.id": 'CORP\\svc "1"', "statistics.interval.ms": 0}
    return load_settings(deployment.config(kafka={"client": client}))


@pytest.fixture
def lookouts(monkeypatch):
    """Those whose clients have reported."""
    reported, note = [], Lookout._note

    def noting(lookout, statistics):
        note(lookout, statistics)
        if lookout not in reported:
            reported.append(lookout)

    monkeypatch.setattr(Lookout, "_note", noting)
    monkeypatch.setattr("bandit_worker.stranding._INTERVAL_MS", 100)
    return reported


def strand(lookouts, poll=lambda: None):
    (lookout,) = eventually(lambda: [poll()] and lookouts)
    assert not lookout.is_stranded
    lookout._note('{"brokers": {"GroupCoordinator": {"source": "logical"}}}')


def test_queued_events_are_all_written_once_and_keep_their_time(deployment, settings, lookouts):
    deployment.delete_topic("clicks")
    queue = EventQueue(settings)
    for number in range(3000):
        queue.send("clicks", {"impression_id": str(number), "arm": "a"})
    queued_ms = time.time() * 1000
    strand(lookouts, queue.poll)
    queue.poll()
    eventually(lambda: queue.poll() or len(lookouts), 2)

    deployment.create_topic("clicks", 2)
    queue.flush(60)
    written = deployment.read("clicks")
    assert sorted(int(json.loads(m.value())["impression_id"]) for m in written) == [*range(3000)]
    assert max(message.timestamp()[1] for message in written) <= queued_ms


def test_a_member_leaves_the_group_and_joins_anew(deployment, settings, lookouts, request):
    def members():
        (group,) = deployment.admin.describe_consumer_groups([deployment.name]).values()
        return {m.member_id for m in group.result().members if m.assignment.topic_partitions}

    membership = Membership(settings.kafka)
    membership.join()
    request.addfinalizer(membership.leave)
    before = eventually(members)
    strand(lookouts)
    eventually(lambda: len(now := members()) == 1 and now != before)
    eventually(lambda: membership.assigned, {0, 1, 2})


def test_a_reader_says_that_kafka_is_unavailable(settings, lookouts):
    with closing(Reader(settings.kafka, settings.kafka.clicks)) as reader:
        strand(lookouts, lambda: reader.read(0))
        with pytest.raises(Unavailable, match="no broker is known"):
            reader.read(0)


def test_a_ranker_follows_on_with_new_clients(deployment, settings, lookouts):
    deployment.create_topic("rankings", 1)
    with Ranker.follow(settings) as ranker:
        strand(lookouts)
        eventually(lambda: len(lookouts), 2)
        producer = Producer(deployment.client())
        for key, value in records({"a": (1, 2)}, version=7):
            producer.produce(settings.kafka.rankings, value, key)
        assert producer.flush(30) == 0
        eventually(lambda: ranker.version("home"), 7)


def test_a_question_without_an_answer_is_asked_again_by_a_new_client():
    cluster = Cluster(KafkaSettings(bootstrap=f"127.0.0.1:{free_ports(1)[0]}"))
    first = cluster.admin
    with pytest.raises(Unavailable, match="Connection refused"):
        cluster.topic_names()
    assert cluster.admin is not first


def test_a_client_that_cannot_be_made_just_now_is_tried_again(
    settings, lookouts, monkeypatch, caplog
):
    def refuse(*_):
        raise BanditError("no such certificate")

    queue = EventQueue(settings)
    strand(lookouts, queue.poll)
    with monkeypatch.context() as broken:
        broken.setattr("bandit_worker.api.event_queue.connect", refuse)
        queue.poll()
    assert "will retry: no such certificate" in caplog.text
    strand(lookouts)
    eventually(lambda: queue.poll() or len(lookouts), 2)
