import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from scripts.local_services.system import CLONE
from tests.support.deployment import COMMAND

ODD_ARM = "[red]\x1b[2Jodd"


@pytest.fixture
def cli(cli, monkeypatch):
    monkeypatch.setenv("BANDIT_DATABASE_URL", "sqlite:///test.db")
    return cli


@pytest.fixture
def replayed(cli):
    rows = [f"good,{n % 2}\n{ODD_ARM},0" for n in range(100)]
    Path("log.csv").write_text("\n".join(["item,click", *rows]))
    status, out, _ = cli("replay", "log.csv", "--column", "arm=item", "--json")
    assert (status, json.loads(out)["impressions"]) == (0, 200)


def test_arms_lists_counts_and_posteriors_best_first(cli, replayed):
    good, odd = json.loads(cli("arms", "--json")[1])
    assert (good["arm"], good["impressions"], good["clicks"]) == ("good", 100, 50)
    assert odd["arm"] == ODD_ARM
    assert odd["high"] < good["low"] < 0.5 < good["high"]
    assert good["chance_best"] > 0.99


def test_arm_is_printed_as_text_and_not_obeyed(cli, replayed):
    for arguments in (["arms"], ["arms", "default", ODD_ARM], ["block", "default", ODD_ARM]):
        out = cli(*arguments)[1]
        assert "[red]\\x1b[2Jodd" in out
        assert "\x1b" not in out


def test_arms_explains_one_arm(cli, replayed):
    cli("block", "default", "good")
    out = cli("arms", "default", "good")[1]
    for part in ("good in default: blocked", "prior", "delay", "position", "chance of being best"):
        assert part in out


def test_blocked_arm_has_no_chance_of_being_best(cli, replayed):
    cli("block", "default", "good")
    assert [arm["chance_best"] for arm in cli("arms", "--json").json()] == [0, 1]
    cli("block", "default", ODD_ARM)
    assert [arm["chance_best"] for arm in cli("arms", "--json").json()] == [0, 0]


def test_steering_prints_the_controls_and_notes_a_name_never_seen(cli, replayed):
    cli("pause", "default")
    cli("holdout", "default", "0.05")
    _, out, errors = cli("block", "default", "good", "god", "--json")
    expected = {
        "experiment": "default",
        "paused": True,
        "holdout": 0.05,
        "floors": {},
        "winner": None,
        "blocked": ["god", "good"],
    }
    assert json.loads(out) == expected
    assert "note: arm 'god' has not been shown so far; did you mean 'good'?\n" in errors
    assert "no worker is publishing" in errors
    assert "did you mean 'default'?" in cli("pause", "Default").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["arms"], "holds nothing yet"),
        (["block", "home", "a"], "holds nothing yet"),
        (["arms", "--config", "missing.toml"], "missing.toml"),
        (["arms", "--colour"], "--colour"),
        (["replay", "missing.csv"], "missing.csv"),
        (["replay", "log.csv", "--column", "arm"], "OURS=THEIRS"),
        (["holdout", "home", "5"], "from 0 to 1"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_mistake_gets_one_line_and_leaves_no_file(cli, tmp_path, arguments, cause):
    status, out, errors = cli(*arguments)
    assert (bool(status), out, errors.count("\n")) == (True, "", 1)
    assert cause in errors
    assert list(tmp_path.iterdir()) == []


def test_demo_learns_and_leaves_the_configured_services_alone(deployment):
    exported = {
        "BANDIT_DATABASE_URL": deployment.database_url,
        "BANDIT_KAFKA__BOOTSTRAP": deployment.bootstrap,
        "BANDIT_KAFKA__IMPRESSIONS": deployment.topic("impressions"),
    }
    command = [*COMMAND, "demo", "--seconds", "15", "--json"]
    demo = subprocess.run(command, env=os.environ | exported, capture_output=True, check=True)
    figures = json.loads(demo.stdout)
    assert figures["regret"] < 0.95 * figures["random_regret"]
    assert (deployment.read("impressions"), deployment.totals()) == ([], {})


def test_demo_sends_to_a_broker_when_told_to(deployment):
    sent = json.loads(deployment.cli("demo", "--send-to-broker", "--seconds", 1, "--json").stdout)
    assert len(deployment.read("impressions")) == sent["impressions"] > 0
    assert len(deployment.read("clicks")) == sent["clicks"]


def test_metrics_port_in_use_is_named(deployment):
    port = deployment.bootstrap.rpartition(":")[2]
    worker = deployment.start(metrics={"listen": f"127.0.0.1:{port}"}, log={"format": "json"})
    assert worker.wait(60) == 1
    assert "metrics.listen" in json.loads(worker.log)["message"]


def test_wheel_can_set_up_a_database_away_from_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site" / "packages")
    script = (
        "from bandit_worker.store import database\n"
        "target = database.Database('sqlite:///x.db')\n"
        "target.migrate()\n"
        "print(target.is_set_up(), database.__file__)"
    )
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site" / "packages")}
    out = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=installed, text=True
    )
    assert out.startswith(f"True {tmp_path}")


def test_version_is_that_of_the_project(cli):
    project = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]
    ran = cli("--version")
    assert (ran.status, ran.out) == (0, f"bandit-worker {project['version']}\n")


def test_arms_explains_what_a_replayed_log_says_of_order_relevance_context_and_users(cli, tmp_path):
    rng, size = np.random.default_rng(0), 20_000
    arm, rank, os = rng.integers([[2], [10], [2]], size=(3, size))
    relevance = rng.lognormal(0, 0.3, size)
    chance = 0.15 * relevance * (1 + rank) ** -0.5 * np.where(arm == os, 3, 1)
    log = {
        "arm": arm,
        "click": rng.random(size) < chance,
        "candidate_rank": rank,
        "relevance": relevance,
        "user": np.where(np.arange(size) % 5, np.arange(size), 0),
        "context": [f'{{"os": "os-{n}"}}' for n in os[:-1]] + ["[1]"],
    }
    pl.DataFrame(log).write_csv(tmp_path / "advised.csv")
    assert cli("replay", tmp_path / "advised.csv").status == 0

    found = cli("arms", "default", "0", "--json").json()
    weights = found["order_weight"], found["relevance_weight"], found["users"]
    assert weights == pytest.approx((0.5, 1, 0.8), rel=0.2)
    assert found["tastes"]["os"]["os-0"] / found["tastes"]["os"]["os-1"] == pytest.approx(
        3, rel=0.2
    )
    out = cli("arms", "default", "0").out
    for part in ("Your order", "Your relevance", "os = os-0", "level", "ageing", "change"):
        assert part in out
