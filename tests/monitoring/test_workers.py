"""What real workers report. Each test follows one run, since starting a worker is the cost."""

import json
import subprocess
from itertools import pairwise
from operator import gt

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.deployment import eventually
from tests.support.services import program
from tests.support.traffic import WINDOW, click, impression


def total(workers, name, **labels):
    return sum(worker.metric(f"bandit_{name}", **labels) or 0 for worker in workers)


def limit_ranking_size(deployment, size):
    setting = AlterConfigOpType.SET
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=setting)
    topic = ConfigResource("topic", deployment.topic("rankings"), incremental_configs=[entry])
    deployment.admin.incremental_alter_configs([topic])[topic].result()


def test_two_workers_add_up_to_the_truth_and_one_publishes(deployment):
    settings = {"log": {"format": "json", "level": "debug"}, "metrics": {"top_arms": 3}}
    workers = [deployment.start(**settings) for _ in range(2)]
    eventually(lambda: sorted(total([worker], "partitions") for worker in workers), [1, 2])

    shown = [impression(n, ["common", f"rare-{n}"], experiment="home") for n in range(300)]
    credited = [click(n, "common", ts=5) for n in range(60)]
    too_slow = [click(n, "common", ts=WINDOW + 1) for n in range(60, 80)]
    strays = [click(f"stray-{n}") for n in range(7)]
    deployment.send(
        impressions=[*shown, *shown[:40], *[impression(n, []) for n in range(11)]],
        clicks=[*credited, *credited[:30], *too_slow, *strays, *[b"not JSON"] * 5],
    )

    def sums():
        outcomes = ["trial_counted", "trial_repeated", "click_read", "click_credited"]
        outcomes += ["click_repeated", "click_outside_window"]
        gauges = ["open_trials", "lag_records", "publisher", "live_arms"]
        counters = ["trials_total", "clicks_total", "clicks_matched_total", "dead_letters_total"]
        return {name: total(workers, name) for name in gauges + counters} | {
            outcome: total(workers, "events_total", outcome=outcome) for outcome in outcomes
        }

    truth = {
        "trials_total": 600,
        "trial_counted": 600,
        "trial_repeated": 80,
        "clicks_total": 60,
        "click_read": 117,
        "click_credited": 60,
        "click_repeated": 30,
        "click_outside_window": 20,
        "clicks_matched_total": 110,
        "dead_letters_total": 16,
        "open_trials": 600,
        "lag_records": 0,
        "publisher": 1,
        "live_arms": 301,
    }
    eventually(sums, truth)
    assert total(workers, "dead_letters_total", topic="clicks", reason="unreadable") == 5
    assert total(workers, "dead_letters_total", topic="impressions", reason="invalid") == 11
    assert all(worker.metric("bandit_clicks_matched_total") for worker in workers)

    other, publisher = sorted(workers, key=lambda worker: worker.metric("bandit_publisher"))
    assert other.metric("bandit_ctr") is None
    assert publisher.metric("bandit_arm_traffic_share", arm="common") == pytest.approx(0.5)
    assert publisher.get("/metrics")[1].count('arm="') == 3 * 3
    for worker in workers:
        command, page = [program("promtool"), "check", "metrics"], worker.get("/metrics")[1]
        lint = subprocess.run(command, input=page, capture_output=True, text=True)
        assert (lint.returncode, lint.stdout, lint.stderr) == (0, "", "")

    # The successor shows what was learned, and counts nothing that was counted.
    trials_before = other.metric("bandit_trials_total")
    read_before = other.metric("bandit_events_total", outcome="click_read")
    assert publisher.stop() == 0
    eventually(lambda: other.metric("bandit_live_arms"), 301)
    eventually(lambda: other.metric("bandit_open_trials"), 600)
    assert other.metric("bandit_trials_total") == trials_before
    assert other.metric("bandit_events_total", outcome="click_read") == read_before

    assert other.stop() == 0
    for worker in workers:
        entries = [json.loads(line) for line in worker.log.splitlines()]
        assert {tuple(entry) for entry in entries} == {("time", "level", "logger", "message")}


def test_readiness_and_ranking_age_follow_a_worker_through_its_troubles(deployment):
    deployment.delete_topic("clicks")
    worker = deployment.start()

    def age():
        return worker.metric("bandit_ranking_age_seconds")

    # An input topic is missing.
    eventually(lambda: deployment.topic("clicks") in worker.get("/readyz")[1])
    assert worker.get("/readyz")[0] == 503
    assert worker.get("/healthz") == (200, "ok\n")
    assert (worker.metric("bandit_ready"), age()) == (0, None)

    # Nothing is live, so nothing is overdue: the age keeps falling back.
    deployment.create_topic("clicks", 2)
    eventually(lambda: worker.get("/readyz"), (200, "ok\n"))
    eventually(age)
    readings = pairwise(iter(age, None))
    eventually(lambda: gt(*next(readings)))
    assert (worker.metric("bandit_ready"), worker.metric("bandit_ctr")) == (1, None)

    # The broker refuses rankings. Counting goes on, but no age may say that all is well.
    limit_ranking_size(deployment, 100)
    deployment.send([impression(1, list("abcdefgh"))])
    eventually(lambda: "cannot publish" in worker.log)
    eventually(age, None)
    deployment.send([impression(2)])
    eventually(lambda: (worker.metric("bandit_trials_total"), age()), (9, None))
    assert worker.metric("bandit_publisher") == 0
    assert deployment.rankings() == []

    # It takes them again, and the age counts up from the last one.
    limit_ranking_size(deployment, 2**20)
    eventually(age)
    assert len(deployment.rankings()) == 1
    eventually(lambda: age() > 2)
