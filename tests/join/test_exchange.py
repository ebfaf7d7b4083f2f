"""Several workers count as one does, wherever an event lands."""

import random

import pytest

from bandit_worker.events.codecs.json import JsonCodec
from bandit_worker.events.keys import SHARDS
from bandit_worker.join import backpressure, waiting_clicks
from bandit_worker.join.exchange import ALL_SHARDS, Assignment
from bandit_worker.settings.loading import validate_settings
from bandit_worker.store import tables
from bandit_worker.store.leases import Fenced
from bandit_worker.store.reset import reset_experiment
from bandit_worker.store.topics import restart_topic
from bandit_worker.store.waiting_clicks import add_update
from tests.join.test_protocol import MIXED
from tests.support.counting import World, drain
from tests.support.traffic import click, impression, recount, traffic

HOUR, DAY = 3600, 86_400
A = ("default", "a")
MANY = range(40)  # ids enough for some to belong to each worker


def one_each(world):
    return [world.worker([partition]) for partition in range(len(world.impressions))]


def scatter(world, impressions=(), clicks=()):
    rng = random.Random(sum(map(len, world.impressions + world.clicks)))
    for topic, events in ((world.impressions, impressions), (world.clicks, clicks)):
        for event in events:
            rng.choice(topic).append(event)


@pytest.mark.parametrize("partitions", [1, 2, 7, 64])
def test_every_shard_has_one_holder(partitions):
    shards = [Assignment(frozenset([number]), partitions).shards for number in range(partitions)]
    assert (sum(shards), sum(map(int.bit_count, shards))) == (ALL_SHARDS, SHARDS)


def test_repeat_is_known_in_any_partition_also_in_one_that_is_added():
    world, shown = World(2), [impression(n) for n in MANY]
    world.impressions[0] += shown
    world.impressions[1] += shown
    drain(before := one_each(world))
    world.impressions.append(shown)
    world.register()
    with pytest.raises(Fenced):
        before[0].commit()
    world.clicks[0] += [click(n) for n in MANY]
    drain(one_each(world))
    assert (world.totals, world.outcomes["trial_repeated"]) == ({A: (40, 40)}, 80)


def test_each_worker_holds_only_the_trials_and_clicks_of_its_shards():
    world = World(3, 2)
    scatter(world, map(impression, range(300)), [click(f"stray-{n}") for n in range(300)])
    drain(workers := one_each(world))
    for joins in ([w.share.join for w in workers], [w.share.join for w in one_each(world)]):
        for held in ([j.trials.count() for j in joins], [len(j.waiting) for j in joins]):
            assert (sum(held), min(held) > 70) == (300, True)


def test_message_of_a_mixed_topic_is_decoded_once(monkeypatch):
    decoded, decode = [], JsonCodec.decode
    monkeypatch.setattr(
        JsonCodec, "decode", lambda c, some: decoded.extend(some) or decode(c, some)
    )
    world = World(3, **MIXED)
    scatter(world, [impression(n, ["a"]) for n in MANY], map(click, MANY))
    drain(one_each(world))
    assert (world.totals, len(decoded)) == ({A: (40, 40)}, 80)


def test_topic_that_becomes_mixed_is_read_again_only_for_its_clicks():
    world = World(where=MIXED["where"], kafka={"impressions": "events"})
    world.worker().feed([impression(1, ["a"]), click(1), b"garbage"])
    world.settings, world.clicks = validate_settings(MIXED), world.impressions
    world.topics["clicks"] = world.topics["impressions"]
    with world.database.writing() as connection:
        restart_topic(connection, "clicks", world.topics["clicks"])
    world.worker().drain(most=1)
    assert (world.totals, len(world.refused)) == ({A: (1, 1)}, 1)
    assert world.outcomes["trial_repeated"] == 0


def test_mail_for_a_dead_worker_is_counted_once_by_those_who_divide_its_shards():
    world = World(3)
    world.impressions[0] += [impression(n) for n in MANY]
    world.worker([1, 2])
    world.worker([0]).drain()
    assert len(world.rows(tables.exchange)) == 1
    drain([world.worker([1]), world.worker([2])])
    assert (world.totals, world.rows(tables.exchange)) == ({A: (40, 0)}, [])
    assert world.outcomes["trial_repeated"] == 0


def test_reading_waits_while_a_worker_does_not_take_its_mail(monkeypatch):
    monkeypatch.setattr(backpressure, "_MOST_UNDELIVERED", 500)
    world = World(2)
    world.impressions[0] += [impression(n) for n in range(5000)]
    reader, frozen = one_each(world)
    reader.drain(most=400)
    assert reader.share.impressions.offsets()[0] < 2000
    drain([reader, frozen], most=400)
    assert world.totals == {A: (5000, 0)}


@pytest.mark.usefixtures("_as_if_busy")
@pytest.mark.parametrize("topics", [{}, MIXED], ids=["two topics", "mixed"])
def test_quick_reader_waits_for_a_slow_one_so_a_backlog_fills_no_memory(monkeypatch, topics):
    monkeypatch.setattr(backpressure, "_WORTH_PAUSING", 0)
    world, (impressions, clicks) = World(2, 2, **topics), traffic(4000, seconds=40 * HOUR)
    for event in sorted(impressions + clicks, key=lambda event: event["ts"]):
        scatter(world, *(([event], []) if "arms" in event else ([], [event])))
    (quick, slow), most = one_each(world), 0
    while quick.read(most=100) | slow.read(most=20):
        for worker in (quick, slow):
            worker.commit()
            most = max(most, worker.share.join.trials.count())
    drain([quick, slow])
    assert world.totals == (expected := recount(impressions, clicks))
    assert most < sum(shown for shown, _ in expected.values()) / 10


def test_worker_that_is_full_of_clicks_stops_the_others_from_reading_more():
    world = World(2, 1, limits={"waiting_clicks": 50})
    world.clicks[0] += [click(1, ts=n / 10) for n in range(1000)] + [click(2)] * 1000
    drain(workers := one_each(world), most=20)
    assert max(len(worker.share.join.waiting) for worker in workers) <= 100
    world.impressions[0] += [impression(1), impression(2)]
    drain(workers, most=200)
    assert world.totals == {A: (2, 2)}


def test_click_by_user_waits_for_a_showing_that_another_worker_has_yet_to_read():
    world = World(2, 1, join={"by": "user"})
    world.impressions[0] += [impression(f"old-{n}", user=n, experiment="old") for n in MANY]
    world.impressions[1] += [impression(n, ts=9, user=n, experiment="new") for n in MANY]
    world.clicks[0] += [click(None, ts=10, user=n) for n in MANY]
    quick, slow = one_each(world)
    for _ in range(30):
        quick.drain()
    drain([quick, slow], most=3)
    assert world.totals == {("old", "a"): (40, 0), ("new", "a"): (40, 40)}


@pytest.mark.parametrize("before_and_after", [("impression_id", "user"), ("user", "impression_id")])
def test_open_trials_are_found_after_the_key_has_changed(before_and_after):
    world = World(3)
    shown, clicks = ([event(n, user=f"user-{n}") for n in MANY] for event in (impression, click))
    for by, events in zip(before_and_after, ([shown], [shown, clicks]), strict=True):
        world.settings = validate_settings({"join": {"by": by}})
        scatter(world, *events)
        drain(one_each(world))
    assert world.totals == {A: (40, 40)}


def test_limit_on_arms_holds_across_workers():
    world = World(3, limits={"arms_per_experiment": 10})
    scatter(world, [impression(n, f"arm-{n}") for n in MANY])
    drain(workers := one_each(world))
    admitted = [arm for _, arm in world.totals]
    assert (len(admitted), [reason for _, reason in world.refused]) == (10, ["over_limit"] * 30)

    scatter(world, [impression(f"again-{n}", admitted) for n in MANY])  # every worker knows them
    drain(workers)
    assert (list(world.totals.values()), len(world.refused)) == ([(41, 0)] * 10, 30)


def test_arm_keeps_its_place_while_only_another_worker_sees_it():
    world = World(2, limits={"arms_per_experiment": 2})
    workers = one_each(world)
    scatter(world, [impression(n, ["a", "b"]) for n in MANY])
    drain(workers)
    scatter(
        world,
        [impression("one", "b", 8 * DAY), *(impression(-n, ts=8 * DAY) for n in range(1, 200))],
    )
    drain(workers)
    scatter(world, [impression(f"new-{n}", "c", 8 * DAY) for n in MANY])
    drain(workers)
    assert sorted(arm for _, arm in world.totals) == ["a", "b"]


@pytest.mark.usefixtures("_as_if_busy")
def test_shard_keeps_its_own_horizon_when_it_joins_others_that_are_further():
    world = World(2, 2)
    ahead, behind = one_each(world)
    for at in (0, 5 * HOUR):
        for partition in (0, 1):
            world.impressions[partition] += [impression(f"{at}-{n}", ts=at) for n in MANY]
            world.clicks[partition] += [click(f"{at}-{n}", ts=at) for n in MANY]
    behind.read()
    behind.commit()
    ahead.drain()
    assert len(set(world.checkpoint.horizons.us.ravel())) > 1
    world.worker().drain()
    assert (world.totals, world.refused) == ({A: (80, 80)}, [])


def test_ambiguous_click_that_waited_is_not_judged_again_after_a_restart():
    worker = (world := World()).worker()
    worker.feed(clicks=[click(1)])
    worker.feed([impression(1, experiment=name) for name in "xy"])
    world.worker().feed()
    assert world.refused == [(click(1), "ambiguous")]


def test_stored_clicks_that_have_ceased_to_wait_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(waiting_clicks, "_WORTH_REWRITING", 200)
    worker = (world := World()).worker()
    worker.feed(clicks=[click("last")])
    for n in range(50):
        worker.feed([impression(n)], [click(n + 1)])
    assert len(world.rows(tables.waiting_clicks)) <= 5
    world.worker().feed([impression("last"), impression(50)])
    assert world.totals == {A: (52, 51)}


@pytest.mark.parametrize("topics", [{}, MIXED], ids=["two topics", "mixed"])
def test_workers_past_their_limits_never_wait_for_each_other(topics):
    world = World(2, 2, limits={"open_trials": 1000}, **topics)
    for n in range(3000):
        world.impressions[n % 2].append(impression(n, ["a"], n / 2))
        world.clicks[n % 2].append(click(n, ts=n / 2 + 1))
    workers, stalled = one_each(world), 0
    while stalled < 10:
        stalled += 1
        for worker in workers:
            # Three reads, so that its last is only part of what the other sees as new.
            stalled *= not sum(worker.read(most=30) for _ in range(3))
            worker.commit()
    assert world.totals[A][0] == 3000


def test_dead_letter_waits_for_its_partition_while_the_rest_is_counted():
    world = World(2, limits={"arms_per_experiment": 1})
    worker = world.worker()
    world.impressions[1].append(surplus := impression("surplus", ["a", "b"]))
    worker.read()
    worker.sources["impressions"].out_of_reach.add(1)
    worker.feed([impression(1)])
    worker.feed([impression(2)])
    assert (world.totals, world.refused) == ({A: (2, 0)}, [])
    drain(one_each(world))
    assert (world.refused, world.rows(tables.exchange)) == ([(surplus, "over_limit")], [])


def test_arms_that_were_reset_need_a_place_again():
    world = World(limits={"arms_per_experiment": 2})
    world.worker().feed([impression(1, ["a", "b"])])
    reset_experiment(world.database, world.settings, "default")
    world.worker().feed([impression(2, ["c", "d"]), impression(3, ["a", "b"])])
    assert sorted(arm for _, arm in world.totals) == ["c", "d"]


def test_click_that_a_rebuild_stores_again_waits_once():
    worker = (world := World()).worker()
    worker.feed(clicks=[click(1), click(1)])
    with world.database.writing() as connection:
        add_update(connection, worker.share.join.waiting.update(), ALL_SHARDS)
    assert (len(world.rows(tables.waiting_clicks)), len(world.worker().share.join.waiting)) == (
        2,
        2,
    )
