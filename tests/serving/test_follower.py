"""`Ranker.follow`, on a real broker."""

import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest
from confluent_kafka import Producer

from bandit_worker.controls import Controls
from bandit_worker.errors import BanditError
from bandit_worker.publishing.writer import RankingWriter
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings.kafka import KafkaSettings
from bandit_worker.settings.sections import Settings
from tests.serving.published import records
from tests.serving.topics import PATIENCE_SECONDS, Topic, eventually
from tests.support.services import free_ports

COUNTS = {"a": (900, 1000), "b": (1, 1000)}
SEGMENTS = {f"country-{number}": {"b": (999, 1000)} for number in range(8)}


def version(number):
    return records(COUNTS, version=number, segments=SEGMENTS)


def follow(topic, client=None, **options):
    client = dict(client or topic.client)
    kafka = KafkaSettings(
        bootstrap=client.pop("bootstrap.servers"), rankings=topic.name, client=client
    )
    return Ranker.follow(Settings(kafka=kafka), **options)


def reaches(ranker, number):
    eventually(lambda: ranker.version("home") == number)


def test_a_follower_starts_at_the_newest_whole_version_and_keeps_up(topic):
    topic.send([record for number in range(1, 100) for record in version(number)])
    topic.send([*version(100)[:-1], (b"tombstone", None), (None, b"rubbish")])

    with follow(topic) as ranker:
        assert ranker.wait_until_ready(PATIENCE_SECONDS)
        assert ranker.version("home") == 99
        topic.send(version(100)[-1:])
        reaches(ranker, 100)

    topic.send(version(101))
    with follow(topic) as successor:
        assert (ranker.version("home"), successor.version("home")) == (100, 101)
    assert ranker.rank("home", ["a", "b"], 1, segment="country-3").arms == ["b"]


def test_the_first_request_of_a_service_gets_no_blocked_arm(topic):
    topic.send(records(COUNTS, Controls(blocked=frozenset("a"))))

    with follow(topic) as ranker:
        assert ranker.rank("home", ["a", "b"]).arms == ["b"]


def test_a_topic_that_is_never_quiet_is_read_too(bootstrap, request):
    topic = Topic(bootstrap).create()
    request.addfinalizer(topic.delete)
    kafka = KafkaSettings(bootstrap=bootstrap, rankings=topic.name)
    done, numbers = threading.Event(), count(2)
    writer = RankingWriter(kafka, stopping=done)
    writer.open()
    writer.write(version(1))
    # So that no fetch comes back empty, however slowly this machine publishes.
    client = topic.client | {"fetch.wait.max.ms": 30_000}

    def keep_publishing():
        while not done.wait(0.05):
            writer.write(version(next(numbers)))

    with ThreadPoolExecutor(1) as publisher, ExitStack() as cleanup:
        cleanup.callback(done.set)
        publisher.submit(keep_publishing)
        with follow(topic, client) as ranker:
            assert ranker.wait_until_ready(PATIENCE_SECONDS)
            assert ranker.version("home") >= 1


def test_an_empty_topic_is_read_like_any_other(topic):
    with follow(topic, wait=PATIENCE_SECONDS) as ranker:
        assert ranker.wait_until_ready(0)


def test_a_missing_topic_does_not_hold_up_the_start(bootstrap):
    began = time.monotonic()

    with follow(Topic(bootstrap), wait=PATIENCE_SECONDS) as ranker:
        assert time.monotonic() - began < PATIENCE_SECONDS
        assert not ranker.wait_until_ready(0)


def test_the_right_to_read_the_topic_is_all_that_a_follower_needs(topic, limited_login):
    limited_login.allow("topic", topic.name, "read")
    topic.send(version(1))

    with follow(topic, limited_login.client) as ranker:
        assert ranker.wait_until_ready(PATIENCE_SECONDS)
        assert ranker.version("home") == 1
        topic.send(version(2))
        reaches(ranker, 2)


def test_a_login_that_may_not_read_the_topic_is_reported(topic, limited_login, caplog):
    with follow(topic, limited_login.client, wait=0) as ranker:
        eventually(lambda: "Topic authorization failed" in caplog.text)
        assert not ranker.wait_until_ready(0)


def test_an_aborted_publication_is_never_served(topic):
    producer = Producer({**topic.client, "transactional.id": topic.name})
    producer.init_transactions(PATIENCE_SECONDS)
    for number, end in [(2, producer.abort_transaction), (1, producer.commit_transaction)]:
        producer.begin_transaction()
        for key, value in version(number):
            producer.produce(topic.name, value, key)
        producer.flush(PATIENCE_SECONDS)
        end(PATIENCE_SECONDS)

    with follow(topic) as ranker:
        reaches(ranker, 1)


def test_a_follower_waits_for_the_topic_and_follows_it_as_it_grows(bootstrap, request):
    topic = Topic(bootstrap)

    with follow(topic) as ranker:
        assert not ranker.wait_until_ready(0.5)
        request.addfinalizer(topic.create().delete)
        assert ranker.wait_until_ready(PATIENCE_SECONDS)
        topic.grow(partitions=2)
        topic.send(version(1), partition=1)
        reaches(ranker, 1)


def test_a_recreated_topic_is_read_from_its_beginning(topic):
    topic.send(version(1))

    with follow(topic) as ranker:
        reaches(ranker, 1)
        topic.delete()
        topic.create(partitions=3)
        # The filler takes the new topic past the offsets reached in the old one.
        topic.send([*version(2), *((b"%d" % number, None) for number in range(100))])
        reaches(ranker, 2)


def test_a_ranker_serves_while_kafka_is_away_and_resumes_when_it_is_back(private_kafka, caplog):
    topic = Topic(private_kafka.bootstrap).create()
    topic.send(version(1))

    with follow(topic) as ranker:
        reaches(ranker, 1)
        private_kafka.stop()
        eventually(lambda: "FAIL" in caplog.text)
        assert ranker.rank("home", ["b", "a"], 1).arms == ["a"]
        with follow(topic, wait=0.2) as latecomer:
            assert "was not read within 0.2 s" in caplog.text
            assert latecomer.rank("home", ["a"]).arms == ["a"]
            eventually(lambda: "will retry" in caplog.text)
            assert not latecomer.wait_until_ready(0)
            private_kafka.start()
            topic.send(version(2))
            reaches(ranker, 2)
            reaches(latecomer, 2)


def test_an_absent_broker_is_not_logged_at_each_try(caplog):
    with Ranker.follow(f"127.0.0.1:{free_ports(1)[0]}", wait=0):
        eventually(lambda: "Connection refused" in caplog.text)
        time.sleep(3)
    assert caplog.text.count("Connection refused") <= 2


def test_a_follower_signs_in_over_tls(topic, sasl_tls_client):
    topic.send(version(1))

    with follow(topic, sasl_tls_client) as ranker:
        reaches(ranker, 1)


def test_a_wrong_password_is_reported_without_being_shown(topic, sasl_client, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    client = sasl_client | {"sasl.password": "not-the-password", "debug": "conf,security"}

    with follow(topic, client, wait=0) as ranker:
        eventually(lambda: "Authentication failed" in caplog.text)
        assert not ranker.wait_until_ready(0)

    assert "not-the-password" not in caplog.text + capfd.readouterr().err


def test_an_unknown_client_property_is_refused_at_once(topic):
    with pytest.raises(BanditError, match=r"sasl\.pasword") as refusal:
        follow(topic, topic.client | {"sasl.pasword": "hunter2"})

    assert "hunter2" not in str(refusal.value)


def test_a_follower_reads_librdkafkas_built_in_broker():
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = producer.list_topics(timeout=PATIENCE_SECONDS).brokers.values()

    with Ranker.follow(f"{broker.host}:{broker.port}") as ranker:
        for key, value in version(1):
            producer.produce("rankings", value, key)
        reaches(ranker, 1)


FORKING_SERVICE = """
import gc, os, sys, time
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings

ranker = Ranker.follow(Settings(kafka={"bootstrap": sys.argv[1], "rankings": sys.argv[2]}))
ranker.wait_until_ready()
child = os.fork()
if not child:
    gc.collect()
    print(ranker.version("home"), flush=True)
deadline = time.monotonic() + 60
while ranker.version("home") != 2 and time.monotonic() < deadline:
    time.sleep(0.05)
child_failed = child and os.waitpid(child, 0)[1]
sys.exit(bool(child_failed or ranker.version("home") != 2))
"""


def test_parent_and_child_both_follow_after_a_fork_and_exit_without_closing(topic):
    topic.send(version(1))
    command = [sys.executable, "-c", FORKING_SERVICE, topic.client["bootstrap.servers"], topic.name]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        assert service.stdout.readline() == "1\n"
        topic.send(version(2))
        assert service.wait(PATIENCE_SECONDS) == 0
