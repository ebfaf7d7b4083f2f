"""A team's one unkeyed topic, through everything that reads events."""

import polars as pl
import pytest

from tests.support.deployment import eventually
from tests.support.traffic import T0, encoded

USER = {"query": "who.id || visitor"}
SETTINGS = {
    "join": {"by": "user"},
    "where": {
        "all": "!matches(agent, 'Bot')",
        "impression": "is == 'list'",
        "click": "is == 'pick'",
    },
    "fields": {
        "impression": {
            "impression_id": "id",
            "experiment": "list",
            "arms": "items.sku",
            "user": USER,
        },
        "click": {"arm": "sku", "user": USER},
    },
}


def listed(n, name="home", **fields):
    items = [{"sku": "a"}, {"banner": 1}, {"sku": "b"}]
    return {
        "is": "list",
        "id": n,
        "list": name,
        "items": items,
        "visitor": n % 9,
        "ts": T0 + n,
    } | fields


def picked(n, **fields):
    return {"is": "pick", "sku": "b", "who": {"id": n % 9}, "ts": T0 + n + 0.5} | fields


@pytest.fixture
def settings(deployment):
    return SETTINGS | {"kafka": {"clicks": deployment.topic("impressions")}}


def send(deployment, events):
    for partition in range(3):
        deployment.send(encoded(events[partition::3]), partition=partition)


def test_two_workers_export_and_rebuild_count_it_alike(deployment, settings, tmp_path):
    events = [*map(listed, range(60)), *map(picked, range(0, 60, 2))]
    events += [listed(70), listed(70, "cart"), picked(70), b"garbage"]
    events += [listed(80, agent="PriceBot"), picked(1, agent="PriceBot"), {"is": "page"}]
    send(deployment, [*events, *events[:10]])
    workers = [deployment.start(**settings) for _ in range(2)]
    totals = {
        ("home", "a"): (61, 0),
        ("home", "b"): (61, 30),
        ("cart", "a"): (1, 0),
        ("cart", "b"): (1, 0),
    }

    def metric(name, **labels):
        return [worker.metric(f"bandit_{name}", **labels) or 0 for worker in workers]

    eventually(deployment.totals, totals)
    eventually(lambda: sorted(metric("partitions")), [1, 2])
    eventually(lambda: sum(metric("events_total", outcome="message_skipped")), 3)
    letters = {m.value(): dict(m.headers())["reason"] for m in deployment.read("dead_letters")}
    assert letters == {b"garbage": b"unreadable", encoded([picked(70)])[0]: b"ambiguous"}

    assert deployment.cli("export", tmp_path / "log.parquet", **settings).returncode == 0
    log = pl.read_parquet(tmp_path / "log.parquet")
    sums = log.group_by("experiment", "arm").agg(pl.len(), pl.col("click").sum())
    assert {(e, arm): (shown, clicks) for e, arm, shown, clicks in sums.rows()} == totals
    assert log.filter(arm="b")["position"].unique().to_list() == [2]

    assert deployment.cli("rebuild", "home", "--yes", **settings).returncode == 0
    workers[metric("partitions").index(max(metric("partitions")))].kill()
    send(deployment, [picked(0), picked(1)])
    eventually(deployment.totals, totals | {("home", "b"): (61, 31)})


def test_reset_of_a_mixed_topic_covers_both_kinds(deployment, settings):
    send(deployment, [listed(0), picked(0)])
    worker = deployment.start(**settings)
    eventually(lambda: deployment.totals().get(("home", "b")), (1, 1))
    worker.stop()
    deployment.delete_topic("impressions")
    deployment.create_topic("impressions", 3)
    send(deployment, [listed(1), picked(1)])
    assert deployment.cli("reset", "--topic", "clicks", "--yes", **settings).returncode == 0
    deployment.start(**settings)
    eventually(lambda: deployment.totals().get(("home", "b")), (2, 2))


def test_rebuild_leaves_a_click_to_the_workers_while_showings_are_unread(deployment, settings):
    deployment.send(encoded([listed(0), picked(9)]), partition=0)
    worker = deployment.start(**settings)
    eventually(lambda: deployment.totals().get(("home", "b")), (1, 1))
    worker.stop()
    deployment.send(encoded([listed(9, "cart")]), partition=1)
    assert deployment.cli("rebuild", "home", "--yes", **settings).returncode == 0
    deployment.start(**settings)
    eventually(
        lambda: [deployment.totals().get((e, "b")) for e in ("home", "cart")], [(1, 0), (1, 1)]
    )
