"""`serve` beside real Kafka, Postgres and a worker."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import zipfile

import pytest

from scripts.local_services.system import CLONE
from tests.support.deployment import eventually, family
from tests.support.serve import start_serve, without_kafka
from tests.support.services import program

RATES = {"dull": 0.05, "plain": 0.1, "witty": 0.6}
# None of these may touch what `serve` writes.
THEIRS = {"where": {"all": "source == 'web'"}, "fields": {"impression": {"arms": "items.sku"}}}


def visit(served, rng, n):
    ranked = served.rank(candidates=[*RATES], k=1, user=n, log=True)
    assert ranked["logged"]
    (arm,), id_ = ranked["arms"], ranked["impression_id"]
    if is_clicked := rng.random() < RATES[arm]:
        assert served.post("/click", {"impression_id": id_, "arm": arm})[0] == 202
    return arm, is_clicked


def test_service_that_only_speaks_http_learns_and_can_be_evaluated(deployment, tmp_path):
    deployment.with_conversions().start(**THEIRS)
    with start_serve(deployment.config, serve={"processes": 2}, **THEIRS) as served:
        eventually(lambda: served.get("/readyz")[0], 200)
        rng = random.Random(0)
        visits = [visit(served, rng, n) for n in range(600)]

        def serves_the_best():
            ranked = served.rank(candidates=[*RATES], k=1)
            return ranked["arms"] == ["witty"] and ranked["propensities"][0] > 0.9

        eventually(serves_the_best)
        user = visits.index(("witty", True))
        assert served.post("/conversion", {"conversion_id": 1, "user": user, "value": 9})[0] == 202
        assert (
            served.metric("bandit_serve_events_total", topic="impressions", outcome="queued") == 600
        )
        assert served.stop() == 0

    expected = {
        ("home", arm): (sum(arm == own for own, _ in visits), visits.count((arm, True)))
        for arm in RATES
    }
    eventually(deployment.totals, expected)
    eventually(deployment.converted, {("home", "witty"): (1, 9)})
    assert deployment.cli("export", tmp_path / "log.csv", **THEIRS).returncode == 0
    judged = deployment.cli("evaluate", tmp_path / "log.csv", "--policy", "fixed:witty", "--json")
    estimate = json.loads(judged.stdout)["fixed:witty"]["snips"]
    assert estimate["value"] == pytest.approx(RATES["witty"], abs=0.15)


def test_events_wait_out_an_outage_and_a_full_queue_is_reported(
    private_kafka, database_url, deploy
):
    deployment = deploy(private_kafka.bootstrap, database_url)
    deployment.create_topic("rankings", 1)
    small = {"client": {"queue.buffering.max.kbytes": 4}}
    with start_serve(deployment.config, kafka=small) as served:
        eventually(lambda: served.get("/readyz")[0], 200)
        private_kafka.stop()
        answers = [served.rank(candidates=["a", "b"], log=True) for _ in range(40)]
        queued = {answer["impression_id"] for answer in answers if answer["logged"]}
        assert 0 < len(queued) < 40 and "the queue is full" in answers[-1]["error"]
        assert served.post("/click", {"impression_id": "x" * 250, "arm": "a"})[0] == 503
        assert served.get("/readyz")[0] == 200

        private_kafka.start()
        assert served.stop() == 0
    assert {
        json.loads(m.value())["impression_id"] for m in deployment.read("impressions")
    } == queued


def test_sigterm_writes_what_is_queued(deployment):
    with start_serve(deployment.config, kafka={"client": {"linger.ms": 600_000}}) as served:
        served.rank(candidates=["a"], log=True)
        assert deployment.read("impressions") == []
        assert served.stop() == 0
    assert len(deployment.read("impressions")) == 1


def test_node_example_ranks_and_clicks(deployment):
    deployment.start()
    with start_serve(deployment.config, serve={"token": "sesame"}) as served:
        script = [CLONE / "examples/node_service.mjs", f"http://127.0.0.1:{served.port}"]
        out = subprocess.check_output([program("node"), *script], env={"SERVE_TOKEN": "sesame"})
        first, second = json.loads(out)["arms"]
        eventually(deployment.totals, {("home", first): (1, 1), ("home", second): (1, 0)})


def test_it_runs_from_a_wheel_refuses_browsers_and_ends_with_its_supervisor(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CLONE, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    script = f"import bandit_worker.cli.main as m; assert m.__file__.startswith('{site}'); m.main()"
    environment = os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(tmp_path)}
    launch = {"command": [sys.executable, "-c", script], "cwd": tmp_path, "env": environment}
    with start_serve(without_kafka(tmp_path), launch, kafka={"conversions": ""}) as served:
        assert served.rank(candidates=["a"])["arms"] == ["a"]
        assert served.post("/click", {}, Origin="https://example.org")[0] == 403
        assert "kafka.conversions is not set" in served.post("/conversion", {})[1]["error"]
        assert len(family(served.pid)) > 1
        served.send_signal(signal.SIGKILL)
        eventually(lambda: served.get("/healthz")[0], None)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"serve": {"listen": "0.0.0.0:0"}}, "set serve.token"),
        ({"serve": {"listen": "0.0.0.0:0", "token": " "}}, "set serve.token"),
        ({"serve": {"token": {"file": "absent"}}}, "cannot read serve.token"),
        ({"kafka": {"client": {"no.such": 1}}}, "kafka.client"),
    ],
)
def test_mistake_in_the_settings_is_one_line(tmp_path, settings, cause):
    with start_serve(without_kafka(tmp_path), **settings) as served:
        assert served.wait(30) == 1
        assert cause in served.log and served.log.count("\n") == 1


def test_events_wait_for_a_topic_that_is_made_later(deployment):
    deployment.delete_topic("clicks")
    with start_serve(deployment.config) as served:
        for number in range(10):
            assert served.post("/click", {"impression_id": str(number), "arm": "a"})[0] == 202
            time.sleep(0.2)
        deployment.create_topic("clicks", 1)
        assert served.stop() == 0
    assert len(deployment.read("clicks")) == 10
