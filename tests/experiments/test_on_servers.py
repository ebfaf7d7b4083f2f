"""A newsroom's tests, through the worker and the commands."""

import signal
from collections import Counter
from contextlib import closing
from threading import Event

import pytest

from bandit_worker import Ranker, load_settings
from bandit_worker.publishing.encoder import RankingEncoder
from bandit_worker.publishing.lease import PublisherLease
from bandit_worker.publishing.term import Term
from bandit_worker.publishing.writer import RankingWriter
from bandit_worker.store.controls import block_arms
from bandit_worker.store.database import Database
from tests.support.deployment import eventually
from tests.support.traffic import T0, click, impression

HOUR, DAY = 3600, 86_400
HEADLINES = {"experiments": {"headline-*": {"winner_at": 0.95, "sticky": True}}}


def traffic(experiment, clicks, shown=200, at=0, over=100):
    impressions, clicked = [], []
    for arm, count in clicks.items():
        for n in range(shown):
            id_, ts = f"{experiment}-{at}-{arm}-{n}", at + n * 37 % shown * over / shown
            impressions.append(impression(id_, arm, ts, experiment=experiment))
            clicked += [click(id_, arm, ts + 20)] * (n < count)
    return [sorted(events, key=lambda event: event["ts"]) for events in (impressions, clicked)]


def published(deployment, field):
    return {message["experiment"]: message[field] for message in deployment.rankings()}


@pytest.fixture
def command(cli, deployment):
    return lambda *arguments: cli(*arguments, "--config", deployment.config(**HEADLINES))


def lines(command, *pattern):
    return {line["experiment"]: line for line in command("experiments", *pattern, "--json").json()}


def test_verdict_is_served_kept_and_can_be_taken_back(deployment, command):
    worker = deployment.start(**HEADLINES)
    for name in ("headline-1", "home"):
        deployment.send(*traffic(name, {"dull": 10, "witty": 90}))
    deployment.send(*traffic("headline-2", {"a": 20, "b": 21}))
    winners = {"headline-1": "witty", "headline-2": None, "home": None}
    eventually(lambda: published(deployment, "winner"), winners)
    eventually(lambda: worker.metric("bandit_finished", experiment="headline-1"), 1)
    found = lines(command, "headline-*")
    assert {name: line["state"] for name, line in found.items()} == {
        "headline-1": "finished",
        "headline-2": "live",
    }
    assert (found["headline-1"]["leader"], found["headline-1"]["impressions"]) == ("witty", 400)

    assert "did you mean 'witty'" in command("finish", "home", "wity").err
    assert command("finish", "headline-2", "a", "--json").json()["winner"] == "a"
    assert command("reopen", "headline-1").status == 0
    assert "not finished" in command("reopen", "headline-1").err
    worker.kill()
    deployment.start(**HEADLINES)
    deployment.send(*traffic("later", {"a": 20}, at=30 * DAY))
    eventually(lambda: published(deployment, "winner"), {"headline-2": "a", "later": None})
    found = lines(command)
    assert [(found[name]["state"], found[name]["leader"]) for name in winners] == [
        ("retired", "witty"),
        ("finished", "a"),
        ("retired", "witty"),
    ]
    assert "100.0%" in command("arms", "home").out and "witty" in command("experiments").out
    assert command("finish", "home", "--json").json()["winner"] == "witty"
    command("reset", "headline-2", "--yes")
    eventually(lambda: published(deployment, "winner"), {"home": "witty", "later": None})


def test_winner_that_is_blocked_while_its_verdict_is_reached_does_not_win(deployment, monkeypatch):
    worker = deployment.start()
    deployment.send(*traffic("headline-1", {"dull": 10, "plain": 10, "witty": 90}))
    eventually(lambda: deployment.totals().get(("headline-1", "witty")), (200, 90))
    assert worker.stop() == 0
    settings, update, verdicts = (
        load_settings(deployment.config(**HEADLINES)),
        RankingEncoder.update,
        [],
    )

    def update_and_block(*arguments):
        verdicts.append((updated := update(*arguments)).verdicts)
        block_arms(database, "headline-1", ["witty"])
        return updated

    monkeypatch.setattr(RankingEncoder, "update", update_and_block)
    with closing(Database(deployment.database_url)) as database:
        lease, writer = PublisherLease(database, "test"), RankingWriter(settings.kafka, Event())
        writer.open()
        assert lease.take()
        term = Term(settings, database, lease, writer)
        term.step(last=True)
        assert verdicts[0]["headline-1"].arm == "witty"
        term.step(last=True)
    assert published(deployment, "winner") == {"headline-1": None}
    assert published(deployment, "blocked") == {"headline-1": ["witty"]}


def test_floor_reaches_the_ranker_unless_the_floors_cannot_all_hold(deployment, command):
    worker = deployment.start()
    deployment.send(*traffic("home", {"a": 90, "b": 1, "c": 1}))
    eventually(deployment.totals)
    assert command("floor", "home", "b", "0.6").status == 0
    assert "add up to 1.1" in command("floor", "home", "c", "0.5").err
    assert "the holdout leaves 0.5" in command("holdout", "home", "0.5").err
    assert "the holdout leaves 0.5" in command("floor", "home", "b", "0.55").err
    command("holdout", "home", "0")
    command("block", "home", "c")
    with Ranker.follow(load_settings(deployment.config())) as ranker:
        eventually(lambda: ranker.chances("home", ["a", "b"], 1).round(6).tolist(), [[0.4, 0.6]])
    eventually(lambda: worker.metric("bandit_blocked_arms", experiment="home"), 1)
    assert command("floor", "home", "b", "0", "--json").json()["floors"] == {}


def test_sighup_reloads_experiments_and_a_bad_file_changes_nothing(deployment):
    worker = deployment.start()
    deployment.send(*traffic("headline-1", {"a": 5, "b": 5}))
    eventually(lambda: published(deployment, "holdout"), {"headline-1": 0})
    good = worker.config.read_text()

    def reload(added, said):
        worker.config.write_text(good + added)
        worker.send_signal(signal.SIGHUP)
        eventually(lambda: said in worker.log)

    reload('[experiments."head*"]\nholdout = 0.25\n[join]\nwindow = "1h"', "join need a restart")
    eventually(lambda: published(deployment, "holdout"), {"headline-1": 0.25})
    reload("[defaults]\nholdout = 7", "setting defaults.holdout")
    reload("[defaults]\ngoal = 'value'", "needs kafka.conversions")
    reload("[defaults", "not valid TOML")
    deployment.send(*traffic("headline-2", {"a": 5}, at=100))
    eventually(lambda: published(deployment, "holdout"), {"headline-1": 0.25, "headline-2": 0.25})
    assert deployment.totals()["headline-1", "a"] == (200, 5)


def test_history_equals_a_recount_by_hour_through_rebuild_until_it_expires(
    deployment, command, tmp_path
):
    def history():
        seconds = "extract(epoch FROM hour)::bigint"
        rows = deployment.query(f"SELECT {seconds}, arm, impressions, clicks FROM arm_history")
        return {(hour, arm): (shown, clicks) for hour, arm, shown, clicks in rows}

    impressions, clicks = traffic("$h^", {"$a^_$": 300, "_b": 90}, shown=900, over=5 * HOUR)
    cell = {e["impression_id"]: (e["ts"] // HOUR * HOUR, e["arm"]) for e in impressions}
    shown, clicked = Counter(cell.values()), Counter(cell[e["impression_id"]] for e in clicks)
    expected = {key: (count, clicked[key]) for key, count in shown.items()}
    deployment.send(impressions + impressions[-50:], clicks)
    worker = deployment.start()
    eventually(deployment.totals)
    eventually(history, expected)
    assert command("rebuild", "$h^", "--yes").status == 0
    assert history() == expected
    assert command("arms", "$h^", "--plot", "plot.svg").status == 0
    assert "$a^_$" in (tmp_path / "plot.svg").read_text()

    deployment.send(*traffic("later", {"a": 0}, at=DAY))
    eventually(lambda: deployment.totals().get(("later", "a")), (200, 0))
    worker.stop()
    deployment.start(history={"keep": "21h"})
    recent = {key: own for key, own in history().items() if key[0] > T0 + 2 * HOUR}
    eventually(history, recent)
    assert len(recent) == 7
    command("reset", "$h^", "--yes")
    assert {arm for _, arm in history()} == {"a"}


def test_every_one_of_many_experiments_is_published_with_bounded_metrics(deployment):
    worker, names = deployment.start(metrics={"experiments": 10}), [f"t{n}" for n in range(350)]
    for round_ in range(2):
        batches = [traffic(name, {"a": 1}, shown=2, at=round_, over=1) for name in names]
        deployment.send(*([event for own in batches for event in own[kind]] for kind in (0, 1)))

    def clicks():
        return {name: arms[0]["clicks"] for name, arms in published(deployment, "arms").items()}

    eventually(clicks, dict.fromkeys(names, 2))
    eventually(lambda: worker.metric("bandit_live_arms"), 10)
    assert worker.metric("bandit_trials_total") == 1400
    assert worker.get("/metrics")[1].count("\nbandit_trials_total{") == 11
    worker.stop()
    assert deployment.query("SELECT count(*) FROM arm_posteriors") == [(350,)]
