"""examples/, run as a user would, on a real broker."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from bandit_worker import Learner
from bandit_worker.controls import Controls
from bandit_worker.publishing import encoder as publication
from tests.serving.published import records
from tests.serving.topics import PATIENCE_SECONDS, Topic
from tests.support.deployment import eventually
from tests.support.services import program

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def event_topics(bootstrap):
    topics = [Topic(bootstrap).create() for _ in range(2)]
    yield topics
    for each in topics:
        each.delete()


def fetch(url, body=None):
    with build_opener(ProxyHandler({})).open(url, body, PATIENCE_SECONDS) as response:
        return json.load(response)


def environment_for(bootstrap, topic, event_topics):
    names = zip(("RANKINGS", "IMPRESSIONS", "CLICKS"), (topic, *event_topics), strict=True)
    topics = {f"BANDIT_KAFKA__{role}": each.name for role, each in names}
    return os.environ | {"BANDIT_KAFKA__BOOTSTRAP": bootstrap, **topics}


def test_the_web_service_serves_the_ranking_and_logs_events_that_count(
    bootstrap, topic, event_topics
):
    impressions, clicks = event_topics
    losers = dict.fromkeys(["tides", "comets", "sourdough"], (0, 1000))
    topic.send(
        records({"bees": (900, 1000), "chess": (600, 1000), "glaciers": (300, 1000)} | losers)
    )
    environment = environment_for(bootstrap, topic, event_topics)
    command = [sys.executable, EXAMPLES / "web_service.py", "--port", "0"]

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as service:
        try:
            site = service.stdout.readline().removesuffix("/feed\n")
            feed = fetch(f"{site}/feed?user=ada&country=de")
            fetch(f"{site}/click?impression_id={feed['impression_id']}&arm=chess", b"")
        finally:
            service.send_signal(signal.SIGTERM)

    assert (service.returncode, feed["articles"]) == (0, ["bees", "chess", "glaciers"])
    learner = Learner()
    learner.observe(impressions=[impressions.first().value()], clicks=[clicks.first().value()])
    learned = json.loads(learner.publish()[0])["arms"]
    counts = {arm["arm"]: (arm["impressions"], arm["clicks"]) for arm in learned}
    assert counts == {"bees": (1, 0), "chess": (1, 1), "glaciers": (1, 0)}


def test_the_personal_service_refits_and_then_follows_each_viewers_taste(
    bootstrap, topic, event_topics, tmp_path
):
    tastes = [{"tides", "comets", "glaciers"}, {"sourdough", "chess", "bees"}]
    options = ["--port", "0", "--every", "0.5", "--model", "item-knn", "--folder", tmp_path]
    command = [sys.executable, EXAMPLES / "personal_service.py", *options]
    environment = environment_for(bootstrap, topic, event_topics)

    def visit(user):
        feed = fetch(f"{site}/feed?user={user}")
        for arm in (liked := tastes[user % 2].intersection(feed["articles"])):
            fetch(f"{site}/click?impression_id={feed['impression_id']}&arm={arm}&user={user}", b"")
        return feed["model"], len(liked) / 3

    def treated_viewers_get_their_taste():
        rates = [rate for model, rate in map(visit, range(100)) if model]
        return len(rates) > 30 and sum(rates) > 0.75 * len(rates)

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as service:
        try:
            site = service.stdout.readline().removesuffix("/feed\n")
            eventually(treated_viewers_get_their_taste)
            assert next(line for line in service.stdout if line.startswith("item-knn@"))
        finally:
            service.send_signal(signal.SIGTERM)
            service.stdout.read()
    assert service.returncode == 0


def test_kcat_and_jq_read_the_newest_scores(bootstrap, topic, monkeypatch):
    program("kcat"), program("jq")
    monkeypatch.setattr(publication, "PART_BYTES", 1)
    old = {str(number): (number, 100) for number in range(9)}
    new = {"fair": (500, 1000), "good": (900, 1000), "blocked": (1, 1), "poor": (1, 1000)}
    topic.send(records(old, version=1))
    topic.send(records(new, Controls(blocked=frozenset({"blocked"})), 2, segments={"de": {}}))
    topic.send([*records(old, version=3, experiment="other"), (b"tombstone", None)])

    command = [EXAMPLES / "read_scores.sh", bootstrap, "home", topic.name]
    printed = subprocess.check_output(command, timeout=PATIENCE_SECONDS)

    assert [json.loads(line) for line in printed.splitlines()] == [
        {"arm": arm, "score": pytest.approx(rate, abs=0.06)}
        for arm, rate in [("good", 0.9), ("fair", 0.5), ("poor", 0)]
    ]
