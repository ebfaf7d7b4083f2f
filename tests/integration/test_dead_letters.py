import random
from contextlib import closing

import numpy as np

from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.live import LiveTopic
from bandit_worker.settings import load_settings
from tests.admin.filling import remove_records
from tests.support.deployment import eventually
from tests.support.traffic import click, encoded, impression


def headers(message):
    return {name: value.decode() for name, value in message.headers()}


def test_unusable_message_is_passed_on_unchanged_with_its_reason_and_origin(deployment):
    other = impression(1, experiment="other")
    deployment.send([impression(1), b"\xff\xfe", None, other, impression(2)], partition=1)
    deployment.send(clicks=[click(2), b'{"arm": "a"}', click(1)], partition=0)
    workers = [deployment.start(), deployment.start()]
    eventually(deployment.totals, {("default", "a"): (2, 1), ("other", "a"): (1, 0)})
    eventually(lambda: sum(w.metric("bandit_dead_letters_total") or 0 for w in workers), 4)

    letters = {message.value(): headers(message) for message in deployment.read("dead_letters")}
    origins = {
        v: (h["reason"], h["topic"], h["partition"], h["offset"]) for v, h in letters.items()
    }
    assert origins == {
        b"\xff\xfe": ("unreadable", deployment.topic("impressions"), "1", "1"),
        None: ("unreadable", deployment.topic("impressions"), "1", "2"),
        encoded([click(1)])[0]: ("ambiguous", deployment.topic("clicks"), "0", "2"),
        b'{"arm": "a"}': ("invalid", deployment.topic("clicks"), "0", "1"),
    }
    assert "impression_id" in letters[b'{"arm": "a"}']["detail"]


def test_only_a_letter_that_would_not_fit_is_cut_short(deployment):
    deployment.create_topic("dead_letters", 1, **{"max.message.bytes": "50000"})
    large, fitting = random.Random(1).randbytes(300_000), random.Random(2).randbytes(40_000)
    deployment.send([fitting, large, b"small", impression(1)], partition=0)
    deployment.start()
    eventually(deployment.totals, {("default", "a"): (1, 0)})

    letters = {headers(message)["offset"]: message for message in deployment.read("dead_letters")}
    assert (letters["0"].value(), letters["2"].value()) == (fitting, b"small")
    assert [headers(letters[offset]).get("truncated") for offset in "012"] == [None, "300000", None]
    assert len(letters["1"].value()) > 20_000
    assert large.startswith(letters["1"].value())


def test_nothing_is_committed_past_a_letter_that_cannot_be_delivered(deployment):
    # A compacted topic refuses a message that has no key.
    deployment.create_topic("dead_letters", 1, **{"cleanup.policy": "compact"})
    deployment.send([b"garbage", impression(1)], partition=0)
    worker = deployment.start()
    eventually(lambda: f"cannot write to {deployment.topic('dead_letters')}" in worker.log)
    assert deployment.totals() == {}

    deployment.delete_topic("dead_letters")
    eventually(deployment.totals, {("default", "a"): (1, 0)})
    assert b"garbage" in [message.value() for message in deployment.read("dead_letters")]


def test_refused_records_that_are_gone_hold_up_none_that_are_there(deployment):
    deployment.send([b"removed"], partition=1)
    remove_records(deployment, "impressions")
    deployment.send([b"passed over", b"wanted"], partition=1)
    kafka = load_settings(deployment.config()).kafka
    cluster = Cluster(kafka)
    with closing(
        LiveTopic(kafka, cluster, "impressions", cluster.inputs()["impressions"])
    ) as topic:
        found = topic.fetch(np.array([1, 1, 1, 9]), np.array([0, 2, 3, 0]))
        assert [message.value() for message in found] == [b"wanted"]
        assert list(topic.fetch(np.array([9]), np.array([0]))) == []
