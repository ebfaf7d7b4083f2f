import pytest

from bandit_worker.join.cursor import QUIET_S
from bandit_worker.join.topic_cursor import SKEW_S
from bandit_worker.store import tables
from tests.support.counting import World, drain
from tests.support.traffic import T0, click, impression

HOUR = 3600

pytestmark = pytest.mark.usefixtures("_as_if_busy")


def two_moments(world):
    """Ten trials with clicks, and ten more five hours on, all in the partitions numbered 0."""
    for at in (0, 5 * HOUR):
        world.impressions[0] += [impression(f"{at}-{n}", ts=at) for n in range(10)]
        world.clicks[0] += [click(f"{at}-{n}", ts=at) for n in range(10)]


def read_in_tens(worker):
    while worker.read(most=10):
        worker.commit()


def stay_quiet(world, worker):
    for seconds in (QUIET_S, SKEW_S):
        world.now_s += seconds
        worker.commit()


def test_burst_that_reaches_one_idle_partition_before_another_loses_no_click():
    world = World(2, 1)
    worker = world.worker()
    worker.feed(clicks=[click("second partition")])
    stay_quiet(world, worker)
    world.now_s += 0.5
    worker.feed([impression(n, "other", 5 * HOUR) for n in range(10)])
    world.impressions[1].append(impression("second partition"))
    worker.drain()
    assert world.totals["default", "a"] == (1, 1)


def test_empty_partition_holds_things_up_only_until_it_has_been_quiet():
    world = World(2, 2)
    worker = world.worker()
    two_moments(world)
    read_in_tens(worker)
    assert worker.share.join.trials.count() == 20
    stay_quiet(world, worker)
    assert worker.share.join.trials.count() == 10


def test_partition_that_is_unread_or_out_of_reach_still_counts():
    world = World(1, 2)
    worker = world.worker()
    two_moments(world)
    read_in_tens(worker)
    worker.sources["clicks"].out_of_reach.add(1)
    stay_quiet(world, worker)
    assert worker.share.join.trials.count() == 20
    world.clicks[1].append(click("unread"))
    worker.sources["clicks"].out_of_reach.clear()
    stay_quiet(world, worker)
    assert worker.share.join.trials.count() == 20


def test_worker_whose_partitions_are_all_idle_forgets_by_the_others_time():
    world = World(2, 1)
    busy, idle = world.worker([0]), world.worker([1])
    two_moments(world)
    while busy.read(most=10):
        busy.commit()
        idle.commit()
    assert idle.share.join.trials.count() + busy.share.join.trials.count() == 20
    for seconds in (QUIET_S, SKEW_S):
        world.now_s += seconds
        drain([busy, idle])
    assert idle.share.join.trials.count() + busy.share.join.trials.count() == 10


def test_partition_of_a_worker_that_has_died_is_not_idle_once_it_has_records():
    world = World(2, 1)
    alive, dead = world.worker([0]), world.worker([1])
    stay_quiet(world, dead)
    world.impressions[1] += [impression(f"unread-{n}", "b") for n in range(10)]
    two_moments(world)
    read_in_tens(alive)
    stay_quiet(world, alive)
    drain([alive, world.worker([1])])
    assert (world.totals["default", "b"], world.refused) == ((10, 0), [])


def test_a_few_clicks_a_day_are_enough_to_forget_old_trials():
    world = World(1, 12)
    worker = world.worker()
    for turn, hour in enumerate(range(0, 24 * 10, 6)):
        world.impressions[0] += [impression(f"{hour}-{n}", ts=hour * HOUR) for n in range(10)]
        world.clicks[turn % 12].append(click(f"{hour}-0", ts=hour * HOUR))
        worker.drain()
        stay_quiet(world, worker)
    assert world.totals == {("default", "a"): (400, 40)}
    assert worker.share.join.trials.count() == 50


def test_only_clicks_that_are_unread_hold_back_learning():
    world = World()
    world.worker().feed(clicks=[click("waits")])
    world.worker().commit()
    assert not world.rows(tables.partitions)[0].clicks_behind
    world.clicks[0].append(click("new"))
    world.worker().commit()
    assert world.rows(tables.partitions)[0].clicks_behind


def test_fast_host_cannot_move_time_past_the_workers_clock():
    world = World()
    worker = world.worker()
    world.wall_us = T0 * 10**6
    worker.feed(*([event(n, ts=5 * HOUR) for n in range(20)] for event in (impression, click)))
    worker.feed([impression("honest", "b")], [click("honest", "b")])
    assert world.totals["default", "b"] == (1, 1)


def test_undated_events_in_an_old_log_are_no_leap_to_today():
    world = World()
    worker = world.worker()
    worker.feed([impression(n, "other") for n in range(50)], [click("waits")])
    worker.feed([{"impression_id": f"undated-{n}", "arm": "other"} for n in range(20)])
    worker.feed([impression("waits")])
    assert world.totals["default", "a"] == (1, 1)


def test_partition_with_an_open_transaction_is_neither_idle_nor_behind():
    world = World(1, 2)
    worker = world.worker()
    two_moments(world)
    read_in_tens(worker)
    worker.sources["clicks"].in_transaction.add(1)
    for _ in range(2):
        stay_quiet(world, worker)
    assert worker.share.join.trials.count() == 20
    assert not worker.share.clicks.cursors[1].behind


@pytest.mark.parametrize("heartbeat", [b"ping", impression("stuck", "other", -(10**8))], ids=str)
def test_partition_that_never_moves_on_does_not_stop_the_clicks(heartbeat):
    world = World(2, 1, limits={"waiting_clicks": 50})
    worker = world.worker()
    for hour in range(10):
        world.impressions[0] += [impression(f"{hour}-{n}", ts=hour * HOUR) for n in range(10)]
        world.impressions[1].append(heartbeat)
        world.clicks[0] += [click(f"{hour}-{n}", ts=hour * HOUR) for n in range(20)]
        world.now_s += 5
        worker.drain()
    assert world.totals["default", "a"] == (100, 100)
