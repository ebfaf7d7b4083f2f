"""Conversions through real Kafka and Postgres, and the commands that touch them."""

import json
import random
import tomllib
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from bandit_worker import Ranker, load_settings
from tests.conversions.shop import DAY, recount_conversions, shop_traffic, visit
from tests.support.deployment import eventually
from tests.support.traffic import T0, conversion, encoded
from tests.test_docs import ROOT, samples


@pytest.fixture
def shop(deployment):
    return deployment.with_conversions()


@pytest.fixture
def command(deployment, cli):
    return lambda *arguments, **changes: cli(*arguments, "--config", deployment.config(**changes))


def halves(traffic):
    return zip(
        *((events[: len(events) // 2], events[len(events) // 2 :]) for events in traffic),
        strict=True,
    )


def test_workers_export_and_replay_agree_with_a_recount_after_a_kill(shop, command, tmp_path):
    traffic = shop_traffic(1, cents=7)
    (first, second), expected = halves(traffic), recount_conversions(*traffic)
    workers = [shop.start() for _ in range(2)]
    shop.send(*first[:2], [*first[2], bad := conversion("bad", user="ada", value=-1)])
    eventually(shop.converted)
    eventually(lambda: sorted(worker.metric("bandit_partitions") for worker in workers), [1, 2])
    max(workers, key=lambda worker: worker.metric("bandit_conversions_total") or 0).kill()
    shop.send(*second)
    eventually(shop.converted, expected)
    assert {letter.value() for letter in shop.read("dead_letters")} == set(encoded([bad]))

    exported = command("export", "log.csv", "--json").json()
    assert exported["conversions"] == sum(count for count, _ in expected.values())
    command("replay", "log.csv", "--database", "sqlite:///log.db")
    replayed = command("arms", "--database", "sqlite:///log.db", "--json").json()
    found = {
        (a["experiment"], a["arm"]): (a["conversions"], round(Decimal(a["value"]), 2))
        for a in replayed
    }
    assert found == expected

    command("export", "day.parquet", "--from", T0 + DAY // 2, "--to", T0 + DAY)
    whole = pl.read_csv(tmp_path / "log.csv", try_parse_dates=True)
    day = whole.filter(pl.col("ts").dt.epoch("s").is_between(T0 + DAY // 2, T0 + DAY, "left"))
    assert pl.read_parquet(tmp_path / "day.parquet")["value"].sum() == pytest.approx(
        day["value"].sum()
    )
    assert sorted(path.name for path in tmp_path.glob(".*")) == []


def test_rebuild_learns_from_before_conversions_were_read_and_after_a_reset(deployment, command):
    traffic = shop_traffic(2, seconds=6 * DAY)
    first, second = halves(traffic)
    deployment.send(*first[:2])
    before = deployment.start()
    eventually(deployment.totals)
    deployment.with_conversions().send(conversions=first[2])
    worker = deployment.start()
    assert before.wait(60) == 1 and "kafka.conversions is not set" in before.log
    eventually(lambda: worker.metric("bandit_events_total", outcome="conversion_read"))
    eventually(
        lambda: (worker.metric("bandit_partitions"), worker.metric("bandit_lag_records")), (3, 0)
    )

    for experiment in ("home", "search"):
        assert command("rebuild", experiment, "--yes").status == 0
    assert deployment.converted() == recount_conversions(*first)
    deployment.send(*second)
    eventually(deployment.converted, expected := recount_conversions(*traffic))

    command("reset", "home", "--yes")
    assert deployment.converted() == {
        cell: own for cell, own in expected.items() if cell[0] != "home"
    }
    command("rebuild", "home", "--yes")
    assert deployment.converted() == expected
    report = command("arms", "home", "--json", defaults={"goal": "conversions"}).json()
    assert all(0.3 < arm["reward"]["conversion_rate"] < 2 for arm in report)


def test_rebuild_mends_values_that_were_mapped_wrongly(shop, command):
    traffic = shop_traffic(5, seconds=3 * DAY)
    theirs = [{"prices" if k == "values" else k: v for k, v in e.items()} for e in traffic[2]]
    shop.send(*traffic[:2], theirs)
    right, unmapped = recount_conversions(*traffic), shop.start()

    def counts(converted):
        return {cell: count for cell, (count, _) in converted.items()}

    eventually(lambda: counts(shop.converted()), counts(right))
    assert unmapped.stop() == 0 and shop.converted() != right
    for experiment in ("home", "search"):
        mapped = {"conversion": {"values": "prices"}}
        assert command("rebuild", experiment, "--yes", fields=mapped).status == 0
    assert shop.converted() == right


def test_rebuild_leaves_a_conversion_to_the_later_click_of_another_experiment(deployment, command):
    for visited in (visit(1, experiment="home"), visit(2, ts=20, experiment="search")):
        deployment.send(*visited)
    before = deployment.start()
    eventually(deployment.totals, {("home", "a"): (1, 1), ("search", "a"): (1, 1)})
    before.stop()
    deployment.with_conversions().send(conversions=[conversion(1, 60, user="ada", arm="a")])
    worker = deployment.start()
    eventually(lambda: worker.metric("bandit_events_total", outcome="conversion_read"))
    for experiment, expected in [("home", {}), ("search", {("search", "a"): (1, 1)})]:
        assert command("rebuild", experiment, "--yes").status == 0
        assert deployment.converted() == expected


@pytest.mark.parametrize(
    ("order", "status", "detail"),
    [
        ({}, "ok", ""),
        ({"user": "someone@example.org"}, "failed", "none has the `user`"),
        ({"arm": "SKU-A"}, "failed", "none names an arm that is shown"),
        ({"value": None}, "warning", "map `values`"),
    ],
)
def test_doctor_gives_the_match_rate_and_names_the_id_that_differs(
    shop, command, order, status, detail
):
    shown, clicks = zip(*(visit(n, ts=n, user=n) for n in range(40)), strict=True)
    orders = [
        conversion(n, 99, **{"user": n, "arm": "a", "value": 9} | order) for n in range(10, 50)
    ]
    shop.send(*([event for (event,) in events] for events in (shown, clicks)), orders)
    found = command("doctor", "--json", defaults={"goal": "value"}).json()["checks"]["attribution"]
    assert (found["status"], detail in "".join(found["details"])) == (status, True)
    assert found["figures"]["matched_share"] == (0 if status == "failed" else 0.75)


def test_goal_without_a_topic_is_refused_at_start_up(deployment, command):
    goal = {"experiments": {"home": {"goal": "value"}}}
    assert (worker := deployment.start(**goal)).wait(30) == 1
    assert "needs kafka.conversions" in worker.log
    assert "needs kafka.conversions" in command("doctor", **goal).err


def test_manual_takes_a_shop_from_its_orders_to_a_revenue_lift(shop, command):
    page, rng = ROOT / "docs/conversions.md", random.Random(0)
    settings, order = tomllib.loads(*samples(page, "toml")), json.loads(*samples(page, "json"))
    del settings["kafka"]
    clicks, lines = {"socks": 0.5, "coat": 0.2}, {line["sku"]: line for line in order["lines"]}
    shop.start(**settings)

    def serve(ranker, visitors):
        events = [], [], []
        for user in visitors:
            ranking, ts = ranker.rank("home", list(clicks), 1, user=user), T0 + user
            events[0].append(ranking.impression(ts=ts))
            if rng.random() < clicks[arm := ranking.arms[0]]:
                events[1].append(ranking.click(arm, ts + 1))
                if rng.random() < 0.3:
                    at = datetime.fromtimestamp(ts + 60, UTC).isoformat()
                    events[2].append(
                        order
                        | {
                            "order_id": user,
                            "customer": user,
                            "placed_at": at,
                            "lines": [lines[arm]],
                        }
                    )
        shop.send(*events)
        return len(events[2])

    with Ranker.follow(load_settings(shop.config(**settings)), seed=0) as ranker:
        orders = serve(ranker, range(1000))
        eventually(lambda: ranker.chances("home", list(clicks), 1)[0, 1] > 0.99)
        orders += serve(ranker, range(1000, 6000))
    eventually(lambda: sum(count for count, _ in shop.converted().values()), orders)
    count, value = shop.converted()["home", "socks"]
    assert value == 9 * count
    assert command("doctor", "--json", **settings).json()["checks"]["attribution"]["status"] == "ok"
    assert "Lift in value over the holdout: +" in command("arms", "home", **settings).out
    lift = command("arms", "home", "coat", "--json", **settings).json()["lift"]
    assert 1 < lift["low"] < (0.2 * 120) / (0.5 * 9) - 1 < lift["high"]
