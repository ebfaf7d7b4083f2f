import json
from datetime import UTC, datetime

import polars as pl
import pytest

from bandit_worker.admin.export.rows import OpenRows
from bandit_worker.kafka.scan import Scan
from bandit_worker.logs.trials import read_log
from bandit_worker.store.database import Database
from bandit_worker.store.totals import read_totals
from tests.admin.filling import HOUR, of_experiment, remove_records, send_as_lived
from tests.support.deployment import eventually
from tests.support.traffic import T0, click, impression, recount, traffic


@pytest.fixture
def export(command, tmp_path):
    def export(*options, name="log.parquet", **changes):
        ran = command("export", tmp_path / name, "--json", *options, **changes)
        assert ran.status == 0, ran.err
        return read_log(tmp_path / name), ran.json()

    return export


def totals_of(log):
    cells = log.group_by("experiment", "arm").agg(pl.len(), pl.col("click").sum())
    return {(experiment, arm): (shown, clicks) for experiment, arm, shown, clicks in cells.rows()}


def test_replay_of_an_export_gives_the_workers_totals(deployment, command, tmp_path, small_steps):
    impressions, clicks = traffic(2000, seconds=6 * HOUR)
    odd = [
        impression("odd", ["=1+1", " a ", "007", "é,\"\n'"], 6 * HOUR, experiment="@home"),
        impression(42, 7, 6 * HOUR, user="u" * 300, version="v2", propensity=7, context={"a": [1]}),
        b"not JSON",
    ]
    deployment.send(
        impressions + odd, [*clicks, click("odd", "=1+1", 6 * HOUR), click("42", "7", 6 * HOUR)]
    )
    deployment.start()
    expected = recount(impressions + odd[:1], [*clicks, click("odd", "=1+1", 6 * HOUR)])
    eventually(deployment.totals, expected | {("default", "7"): (1, 1)})

    for kind in ("parquet", "csv"):
        path, url = tmp_path / f"log.{kind}", f"sqlite:///{tmp_path}/{kind}.db"
        assert command("export", path).status == 0
        assert command("replay", path, "--database", url).status == 0
        with Database(url).reading() as connection:
            assert read_totals(connection) == deployment.totals()
    assert '"\'=1+1"' in (tmp_path / "log.csv").read_text()


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_a_row_keeps_the_fields_of_the_message_that_counted(deployment, export, name):
    context = {"hour": 3, "device": {"os": "ios"}, "tags": ["x"]}
    shared = {"segment": "de", "user": 17, "session": "s", "policy": "thompson", "version": 5}
    slate = {"positions": [1, 2], "propensities": [0.25, None], "context": context, **shared}
    refused = impression("i", ["a", "b"], user="refused", positions=[1])
    again = impression("i", ["b", "c"], ts=1, user="again", propensities=[0.5, 0.125])
    deployment.send([refused, impression("i", ["a", "b"], **slate), again], [click("i", "b", 9)])

    log, report = export(name=name)

    a, b, c = log.rows(named=True)
    assert json.loads(a.pop("context")) == context
    assert a == shared | {
        "experiment": "default", "arm": "a", "click": False, "impression_id": "i", "user": "17",
        "ts": datetime.fromtimestamp(T0, UTC), "position": 1, "propensity": 0.25,
    }  # fmt: skip
    assert (b["click"], b["position"], b["propensity"], b["user"]) == (True, 2, None, "17")
    assert (c["click"], c["position"], c["propensity"], c["user"]) == (False, 1, 0.125, "again")
    assert report["left_out"] == {"trials_repeated": 1, "impressions_invalid": 1}


@pytest.mark.parametrize("delay", [-290, 0, 30 * HOUR])
def test_a_range_is_by_event_time_whatever_the_records_say(deployment, export, small_steps, delay):
    impressions, clicks = traffic(2000, seconds=12 * HOUR)
    send_as_lived(deployment, impressions, clicks, delay)
    start, end = T0 + 4 * HOUR, T0 + 6 * HOUR

    log, report = export("--from", start, "--to", end * 1000, "--experiment", "home")

    within = [event for event in impressions if start <= event["ts"] < end]
    assert totals_of(log) == of_experiment(recount(within, clicks), "home")
    assert log["ts"].is_sorted()
    assert (report["trials"], report["clicks"]) == (len(log), log["click"].sum())
    assert report["warnings"] == []


def test_only_the_range_and_its_margins_are_read(deployment, export, small_steps):
    impressions, clicks = traffic(4000, seconds=48 * HOUR)
    send_as_lived(deployment, impressions, clicks)
    _, report = export("--from", T0 + 20 * HOUR, "--to", T0 + 21 * HOUR)
    assert 0 < report["left_out"]["trials_outside_range"] < 3000  # of some 8,000
    assert report["left_out"]["clicks_without_trial"] < 100


def test_margins_hold_earlier_originals_and_later_clicks(deployment, export):
    impressions = [impression("before", ts=-3500), impression("before", ts=10)]
    impressions += [
        impression("first", ts=0),
        impression("last", ts=99),
        impression("after", ts=100),
    ]
    send_as_lived(deployment, impressions, [click("first", ts=-299), click("last", ts=1899)])
    log, _ = export("--from", "2023-11-14T23:13:20+01:00", "--to", T0 + 100)
    assert log.select("impression_id", "click").rows() == [("first", True), ("last", True)]


@pytest.mark.parametrize("with_clicks", [True, False])
def test_rows_are_written_as_their_trials_close(
    deployment, export, small_steps, monkeypatch, with_clicks
):
    held, add = [], OpenRows.add
    monkeypatch.setattr(
        OpenRows, "add", lambda self, rows: (add(self, rows), held.append(self._held))
    )
    impressions, clicks = traffic(6000, seconds=100 * HOUR)
    clicks *= with_clicks
    deployment.send(impressions, clicks)
    deployment.add_partitions("impressions", 4)  # an empty one must not hold time back

    log, _ = export()

    assert totals_of(log) == recount(impressions, clicks)
    assert max(held) < len(log) / 5


def test_it_honours_field_names_and_sasl_and_leaves_no_trace(deployment, export, sasl_client):
    shown = {"request": {"id": "r"}, "items": [{"id": "a"}, {"id": "b"}], "who": "u"}
    deployment.send([shown], [{"request_id": "r", "arm": "b"}])
    fields = {
        "impression": {"impression_id": "request.id", "arms": "items.id", "user": "who"},
        "click": {"impression_id": "request_id"},
    }
    kafka = {"bootstrap": "127.0.0.1:1", "client": sasl_client}

    log, _ = export(fields=fields, kafka=kafka, database_url="none")

    assert log.select("arm", "click", "user").rows() == [("a", False, "u"), ("b", True, "u")]
    groups = deployment.admin.list_consumer_groups().result().valid
    assert deployment.name not in {group.group_id for group in groups}


def test_it_says_what_may_be_missing(deployment, export):
    deployment.send(clicks=[click("gone")])
    remove_records(deployment, "clicks")
    deployment.send(
        [impression("i", user="u" * 300), impression("j")], [click("i"), click("stray")]
    )
    producer = deployment.producer(**{"transactional.id": deployment.name})
    producer.init_transactions()
    for id_ in ("aborted", "open"):
        producer.begin_transaction()
        deployment.produce(producer, "impressions", [impression(id_)])
        if id_ == "aborted":
            producer.abort_transaction()

    log, report = export()

    assert sorted(log["impression_id"]) == ["i", "j"]
    assert report["left_out"] == {"clicks_without_trial": 1}
    expected = [
        "retention has removed",
        "may yet earn clicks",
        "still open",
        "`user` is left empty",
    ]
    for phrase, warning in zip(expected, report["warnings"], strict=True):
        assert phrase in warning


def test_empty_topics_give_an_empty_file(command, tmp_path):
    assert command("export", tmp_path / "log.parquet").out.startswith("Wrote 0 trials")
    assert pl.read_parquet(tmp_path / "log.parquet").is_empty()


def test_a_mistake_gets_one_line_and_leaves_no_file(command, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for arguments, changes, cause in [
        (["log.xlsx"], {}, "must end in"),
        (["log.csv", "--from", "yesterday"], {}, "--from takes a time"),
        (["log.csv", "--to", "1960-01-01"], {}, "between the years"),
        (["log.csv", "--from", "2025-02-01", "--to", "20250131"], {}, "earlier than --to"),
        (["log.csv"], {"kafka": {"clicks": "absent"}}, "cannot find topic absent"),
    ]:
        ran = command("export", out / arguments[0], *arguments[1:], **changes)
        assert (ran.status, ran.err.count("\n")) == (1, 1)
        assert cause in ran.err
    assert list(out.iterdir()) == []


def test_a_broker_that_stops_answering_ends_the_export(deployment, command, tmp_path, monkeypatch):
    deployment.send([impression("i")])
    monkeypatch.setattr("bandit_worker.kafka.reader.Reader.follow", lambda *_: None)
    look = Scan._look_into_silence

    def look_in_vain(scan, partitions):
        monkeypatch.setattr(scan._cluster, "end_offsets", lambda *_: {})
        look(scan, partitions)

    monkeypatch.setattr(Scan, "_look_into_silence", look_in_vain)
    ran = command("export", tmp_path / "log.csv")
    assert ran.status == 1
    assert "no leader answers" in ran.err
    assert not (tmp_path / "log.csv").exists()


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_model_is_exported_and_a_teams_own_field_of_that_name_does_no_harm(
    deployment, export, name
):
    models = ["mdp@1", {"phone": "x1"}, None]
    deployment.send([impression(n, ["a"], model=model) for n, model in enumerate(models)], [])
    log, _ = export(name=name)
    assert log.sort("impression_id")["model"].to_list() == ["mdp@1", None, None]


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_advice_is_exported_as_the_worker_takes_it(deployment, export, name):
    advice = {"candidate_ranks": [7, None, -1, 1e30], "relevances": [1e-9, 2, None, 0.5]}
    deployment.send([impression("i", list("abcd"), **advice)], [])
    log, _ = export(name=name)
    assert log["candidate_rank"].to_list() == [7, None, None, 65_534]
    assert log["relevance"].to_list() == advice["relevances"]
