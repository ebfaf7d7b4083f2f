import itertools
import threading
import time
from contextlib import closing

from pytest import approx

from bandit_worker.admin import rebuild
from bandit_worker.clock import FAR_AHEAD_US
from bandit_worker.settings import Settings
from bandit_worker.store.database import Database
from bandit_worker.store.model import load_model
from tests.admin.filling import HOUR, of_experiment, remove_records
from tests.support.deployment import eventually
from tests.support.services import Backup
from tests.support.traffic import click, impression, recount, traffic


def published(deployment):
    return {ranking["experiment"] for ranking in deployment.rankings()}


def modelled(deployment, experiment):
    """Each arm's posterior in the model, which is kept apart from the totals."""
    with closing(Database(deployment.database_url)) as database:
        model = load_model(database, Settings())
    model.clicks_read_until_us = FAR_AHEAD_US  # a worker that has just loaded lowers it briefly
    beliefs = model.beliefs(experiment)
    posteriors = zip(beliefs.overall.alpha, beliefs.overall.beta, strict=True)
    return dict(zip(beliefs.arms, posteriors, strict=True))


def await_all_read(deployment):
    """Totals that are right too early would not show what is counted twice afterwards."""
    written = len(deployment.read("impressions")) + len(deployment.read("clicks"))
    query = "SELECT sum(next_offset), (SELECT count(*) FROM bandit_exchange) FROM bandit_positions"
    eventually(lambda: deployment.query(query), [(written, 0)])


def test_reset_forgets_one_experiment_in_a_running_worker(deployment, command):
    shown = [impression("h", ["a", "b"], experiment="home"), impression("s", experiment="search")]
    deployment.send(shown, [click("h", "a")])
    deployment.start()
    eventually(deployment.totals, recount(shown, [click("h", "a")]))
    eventually(lambda: published(deployment), {"home", "search"})

    for answer in ("n\n", ""):
        refused = command("reset", "home", stdin=answer)
        assert refused.status == 1
        assert "2 impressions and 1 clicks" in refused.err
    assert len(deployment.totals()) == 3
    assert command("reset", "home", stdin="y\n").status == 0
    assert deployment.totals() == {("search", "a"): (1, 0)}
    eventually(lambda: published(deployment), {"search"})

    # A repeat and a late click belong to what was forgotten, but the other experiment's counts.
    deployment.send(shown, [click("h", "b"), click("s")])
    deployment.send([impression("new", "c", experiment="home")], [click("new", "c")])
    await_all_read(deployment)
    assert deployment.totals() == {("search", "a"): (1, 1), ("home", "c"): (1, 1)}
    assert modelled(deployment, "home").keys() == {"c"}


def test_reset_keeps_controls_and_lets_a_log_be_replayed_again(deployment, command, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("experiment,arm,click,ts\nhome,a,1,2020-01-01T00:00:00Z\n")
    command("replay", log)
    command("block", "home", "a")

    forgotten = command("reset", "home", "--yes", "--json").json()["forgotten"]

    assert forgotten == {
        "arms": 1,
        "impressions": 1,
        "clicks": 1,
        "replayed": 1,
        "conversions": 0,
        "value": 0,
    }
    assert deployment.query("SELECT * FROM arm_posteriors") == []
    assert deployment.query("SELECT * FROM bandit_blocked_arms") == [("home", "a")]
    assert "holds no counts of experiment 'home'" in command("reset", "home", "--yes").err
    command("replay", log)
    assert deployment.totals() == {("home", "a"): (1, 1)}


def test_reset_and_rebuild_refuse_what_they_cannot_do(command):
    for arguments, cause in [
        (["reset"], "either an experiment or a --topic"),
        (["reset", "home", "--topic", "clicks"], "either an experiment or a --topic"),
        (["reset", "home"], "holds nothing yet"),
        (["reset", "--topic", "clicks"], "holds nothing yet"),
        (["rebuild", "home"], "holds nothing yet"),
    ]:
        ran = command(*arguments, "--yes")
        assert ran.status == 1
        assert cause in ran.err


def test_topics_that_were_made_anew_are_read_after_a_reset(deployment, command):
    old = [impression(f"old-{n}") for n in range(9)]
    deployment.send(old, [click("old-0")])
    worker = deployment.start()
    eventually(deployment.totals, {("default", "a"): (9, 1)})
    worker.stop()
    for role in ("impressions", "clicks"):
        deployment.delete_topic(role)
        deployment.create_topic(role, 1)
    deployment.send([*old, impression("new")], [click("old-0"), click("old-1"), click("new")])

    assert command("reset", "--topic", "impressions", stdin="n\n").status == 1
    for role in ("impressions", "clicks"):
        assert f"bandit-worker reset --topic {role}" in command("doctor").err
        assert f"bandit-worker reset --topic {role}" in command("rebuild", "default", "--yes").err
        assert command("reset", "--topic", role, "--yes").status == 0
    deployment.start()
    eventually(deployment.totals, {("default", "a"): (10, 3)})


def test_rebuild_is_exact_while_two_workers_run_and_traffic_flows(deployment, command, small_steps):
    impressions, clicks = traffic(1500, seconds=5 * HOUR)
    deployment.send(impressions, clicks)
    workers = [deployment.start(), deployment.start()]
    eventually(lambda: all("counting partitions" in worker.log for worker in workers))
    eventually(deployment.totals, recount(impressions, clicks))
    lived = modelled(deployment, "home")
    command("reset", "home", "--yes")
    command("rebuild", "home", "--yes")
    assert modelled(deployment, "home") == {a: approx(p, rel=0.05) for a, p in lived.items()}
    command("reset", "home", "--yes")
    done = threading.Event()

    def flow():
        for start in itertools.count(5 * HOUR, 30):
            shown, clicked = traffic(20, start=start, seconds=30)
            # Some trials come again later, and some after their clicks.
            deployment.send(impressions[-25:] + shown[:10], clicked)
            time.sleep(0.05)
            deployment.send(shown[10:])
            impressions.extend(shown)
            clicks.extend(clicked)
            if done.is_set():
                return

    flowing = threading.Thread(target=flow)
    flowing.start()
    try:
        for _ in range(2):
            assert command("rebuild", "home", "--yes").status == 0
            time.sleep(1.5)
    finally:
        done.set()
        flowing.join()

    await_all_read(deployment)
    assert deployment.totals() == recount(impressions, clicks)
    eventually(lambda: published(deployment), {"home", "search"})


def test_rebuild_carries_open_trials_and_waiting_clicks_over_the_seam(
    deployment, command, monkeypatch
):
    def home(id_, ts=0):
        return impression(id_, id_, ts, experiment="home")

    shown = [home("clicked"), home("open"), impression("other")]
    clicks = [click("clicked", "clicked"), click("waits", "waits", 5 * HOUR), click("other")]
    # The click topic is hours behind, so the first trials are still open.
    shown += [impression(f"later-{n}", ts=5 * HOUR) for n in range(60)]
    deployment.send(shown, clicks)
    deployment.start()
    eventually(deployment.totals, recount(shown, clicks))
    command("reset", "home", "--yes")  # leaves `open` marked as clicked, which must be undone
    editing_model = rebuild.editing_model

    def after_the_workers_have_moved_on(*arguments):
        deployment.send([home("meanwhile")], [click("meanwhile", "meanwhile")])
        eventually(lambda: deployment.totals().get(("home", "meanwhile")), (1, 1))
        return editing_model(*arguments)

    monkeypatch.setattr(rebuild, "editing_model", after_the_workers_have_moved_on)
    result = command("rebuild", "home", "--json", stdin="y\n").json()

    assert (result["before"]["impressions"], result["after"]["impressions"]) == (1, 3)
    assert modelled(deployment, "home").keys() == {"clicked", "meanwhile", "open"}
    deployment.send(
        [*shown, home("meanwhile"), home("waits", 5 * HOUR)], [*clicks[::2], click("open", "open")]
    )
    await_all_read(deployment)
    arms = ["clicked", "open", "waits", "meanwhile"]
    expected = {("home", arm): (1, 1) for arm in arms} | {("default", "a"): (61, 1)}
    eventually(deployment.totals, expected)


def test_rebuild_changes_nothing_if_the_database_goes_back_meanwhile(
    deployment, command, monkeypatch, tmp_path
):
    worker = deployment.start()
    deployment.send([impression(1)])
    eventually(deployment.totals, {("default", "a"): (1, 0)})
    backup, editing_model = Backup(deployment.database_url, tmp_path), rebuild.editing_model
    deployment.send([impression(2)])
    eventually(deployment.totals, {("default", "a"): (2, 0)})
    assert worker.stop() == 0

    def after_a_restore(*arguments):
        backup.restore()
        return editing_model(*arguments)

    monkeypatch.setattr(rebuild, "editing_model", after_a_restore)
    assert "went back" in command("rebuild", "default", "--yes").err
    assert deployment.totals() == {("default", "a"): (1, 0)}


def test_rebuild_finds_the_clicks_that_a_wrong_setting_lost(deployment, command):
    impressions, clicks = traffic(200)
    early = {"impression_id": "to-come", "arm": "a", "ts": impressions[-1]["ts"]}
    deployment.send(impressions, [*clicks, early])
    worker = deployment.start(fields={"click": {"arm": "impression_id", "impression_id": "arm"}})
    eventually(deployment.totals, recount(impressions, []))
    await_all_read(deployment)
    worker.stop()

    assert command("rebuild", "home", "--yes").status == 0

    home = of_experiment(recount(impressions, clicks), "home")
    assert deployment.totals() == recount(impressions, []) | home
    deployment.send([{**early, "experiment": "home"}])
    deployment.start()
    shown, clicked = home["home", "a"]
    eventually(lambda: deployment.totals()["home", "a"], (shown + 1, clicked + 1))


def test_rebuild_says_what_will_be_lost(deployment, command, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("arm,click,ts\nlogged,1,2020-01-01T00:00:00Z\n")
    command("replay", log)
    assert "start one first" in command("rebuild", "default", "--yes").err
    deployment.send([impression("1", "removed"), impression("2", "removed")])
    deployment.start()
    eventually(lambda: deployment.totals().get(("default", "removed")), (2, 0))
    remove_records(deployment, "impressions")
    before = deployment.totals()

    refused = command("rebuild", "default", stdin="n\n")
    assert refused.status == 1
    assert f"Retention has removed 2 records of {deployment.topic('impressions')}" in refused.err
    assert "1 rows replayed from log files will be lost" in refused.err
    assert "hold no trial of 'default'" in command("rebuild", "default", "--yes").err
    assert deployment.totals() == before

    deployment.send([impression("3", "kept")])
    eventually(lambda: ("default", "kept") in deployment.totals())
    assert command("rebuild", "default", "--yes").status == 0
    assert deployment.totals() == {("default", "kept"): (1, 0)}
    assert deployment.query("SELECT * FROM bandit_replays") == []
