"""The rules of attribution, through the worker's own loop and commit."""

import random

import pytest

from bandit_worker import BanditError
from bandit_worker.join import backpressure
from bandit_worker.settings.loading import validate_settings
from bandit_worker.store import archive, tables
from bandit_worker.store.database import Database
from bandit_worker.store.leases import Fenced
from bandit_worker.store.reset import reset_experiment
from bandit_worker.store.topics import stop_conversions
from tests.conversions.shop import DAY, HOUR, TOPIC, WHERE, recount_conversions, shop_traffic, visit
from tests.support.counting import World, drain
from tests.support.traffic import click, conversion, impression

A, HOME, SEARCH = ("default", "a"), ("home", "a"), ("search", "a")
LAYOUTS = {
    "three topics": TOPIC,
    "one topic": {"kafka": dict.fromkeys(["clicks", "conversions"], "impressions"), "where": WHERE},
    "with the clicks": {"kafka": {"conversions": "clicks"}, "where": WHERE},
}


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(archive, "_RUN_ROWS", 40)


def order(id_="o", ts=60, **fields):
    return conversion(id_, ts, **{"user": "ada", "arm": "a", "value": 5} | fields)


def after(*batches, **settings):
    world = World(**TOPIC, **settings)
    for batch in batches:
        world.worker().feed(*batch)
    return world


def let_time_pass(worker, from_s, to_s, orders=True):
    for ts in range(from_s, to_s, 6 * HOUR):
        ids = [f"{ts}-{n}" for n in range(9)]
        shown, clicks = ([event(id_, "z", ts) for id_ in ids] for event in (impression, click))
        worker.feed(shown, clicks, [conversion(id_, ts, user="else") for id_ in ids] * orders)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_conversions_equal_a_recount_through_disorder_crashes_and_rebalances(layout, seed):
    rng, window = random.Random(seed), {"conversion_window": "10h"}
    world, traffic = (
        World(3, 2, **LAYOUTS[layout], join=window),
        shop_traffic(seed, seconds=4 * DAY),
    )
    topics = world.impressions, world.clicks, world.conversions
    events = [(topic, event) for topic, own in zip(topics, traffic, strict=True) for event in own]
    if layout != "three topics":
        events.sort(key=lambda pair: pair[1]["ts"] + rng.uniform(0, 1200))
    for topic, event in events:
        rng.choice(topic).append(event)
    for _ in range(6):
        workers = [
            world.worker(share) for share in rng.choice([[[0, 1, 2]], [[0], [1, 2]], [[1], [0, 2]]])
        ]
        for worker in rng.choices(workers, k=4):
            worker.read(most=rng.choice([5, 40]))
            worker.commit()
        workers[0].read(most=10)  # and lost
    drain([world.worker([0]), world.worker([1, 2])], most=60)
    assert world.converted == recount_conversions(*traffic, window=10 * HOUR)
    assert world.refused == []


@pytest.mark.parametrize("first", range(3), ids=["impressions", "clicks", "conversions"])
def test_any_topic_may_be_filled_weeks_before_the_others(first):
    world, traffic = World(**TOPIC), shop_traffic(3, requests=300, seconds=30 * DAY)
    for kind in (first, (first + 1) % 3, (first + 2) % 3):
        (world.impressions, world.clicks, world.conversions)[kind][0] += traffic[kind]
        world.worker().drain(most=100)
    assert world.converted == recount_conversions(*traffic)


def test_conversions_trail_a_backlog_and_so_find_their_clicks(monkeypatch):
    monkeypatch.setattr(backpressure, "_LAG_WORTH_TRAILING", 20)
    world = World(**TOPIC)
    for n in range(400):
        (shown,), (clicked,) = visit(n, ts=60 * n, user=n)
        world.impressions[0].append(shown)
        world.clicks[0].append(clicked)
        world.conversions[0] += [order(n, 60 * n + 9, user=n)] * (n % 4 == 0)
    world.worker().drain(most=10)
    assert world.converted == {A: (100, 500)}
    assert world.outcomes["conversion_without_click"] <= 10


def test_values_add_up_exactly_on_postgres(database_url):
    world, traffic = World(database=Database(database_url), **TOPIC), shop_traffic(4, cents=7)
    world.worker().feed(*traffic)
    stored = {
        (row.experiment, row.arm): (row.conversions, row.value)
        for row in world.rows(tables.conversions)
    }
    assert stored == recount_conversions(*traffic)
    world.database.close()


def test_huge_value_that_moves_away_leaves_no_trace(database_url):
    world = World(database=Database(database_url), **TOPIC)
    worker = world.worker()
    worker.feed(*visit(1, experiment="home"), [order("small", 5, value=0.1), order(value=1e300)])
    worker.feed(*visit(2, ts=20, experiment="search"))
    assert world.converted == {HOME: (1, 0.1), SEARCH: (1, 1e300)}
    world.database.close()


def test_conversion_before_its_click_is_credited_when_the_click_comes():
    world = after([[], [], [order()]])
    assert (world.converted, world.outcomes["conversion_without_click"]) == ({}, 1)
    world.worker().feed(*visit(1))
    assert (world.converted, world.outcomes["conversion_credited"]) == ({A: (1, 5)}, 1)


def test_later_click_that_is_read_late_takes_the_credit_over():
    world = after([*visit(1, experiment="home"), [order()]], visit(2, ts=20, experiment="search"))
    assert (world.converted, world.outcomes["conversion_moved"]) == ({SEARCH: (1, 5)}, 1)


def test_trial_is_dated_by_its_earliest_click_whichever_was_read_first():
    late = [impression(1, user="ada")], [click(1, ts=90)], [order()]
    assert after(late).converted == {}
    assert after(late, [[], [click(1, ts=30)]]).converted == {A: (1, 5)}


@pytest.mark.parametrize(("ts", "count"), [(0.9, 0), (1, 1), (7 * DAY + 1, 1), (7 * DAY + 2, 0)])
def test_conversion_counts_from_its_click_to_the_end_of_the_window(ts, count):
    assert len(after([*visit(1), [order(ts=ts)]]).converted) == count


def test_conversion_counts_once_for_each_arm_in_whatever_form_it_is_sent_again():
    again = [order(ts=DAY), order(arm=None), order(arm="b")]
    world = after([*visit(1, "b"), []], [*visit(2, ts=5), [order()]], [[], [], again])
    assert world.converted == {A: (1, 5), ("default", "b"): (1, 5)}
    assert world.outcomes["conversion_repeated"] == 1


def test_user_may_log_in_between_the_list_and_the_click():
    batch = (
        [impression(1, user="guest")],
        [click(1, user="ada")],
        [order(), order("p", user="guest")],
    )
    assert after(batch).converted == {A: (2, 10)}


def test_wider_window_gives_no_second_credit():
    world = after(
        [*visit(1, experiment="home"), [order(ts=2 * HOUR)]], join={"conversion_window": "1h"}
    )
    world.settings = validate_settings(TOPIC)
    world.worker().feed(*visit(2, ts=1.5 * HOUR, experiment="search"))
    assert world.converted == {SEARCH: (1, 5)}


def test_users_are_stored_as_hashes_and_deleted_once_the_window_has_passed():
    world = after([*visit(1, user="ada@example.org"), [order(user="ada@example.org")]])
    (hashed,) = world.worker().share.attribution.memory.clicks.rows.user

    def is_stored(text):
        return any(text in row.data for row in world.rows(tables.archive))

    assert is_stored(hashed.tobytes()) and not is_stored(b"ada@")
    let_time_pass(world.worker(), HOUR, 7 * DAY)
    assert is_stored(hashed.tobytes())
    let_time_pass(world.worker(), 7 * DAY, 9 * DAY)
    assert not is_stored(hashed.tobytes())
    assert world.converted == {A: (1, 5)}


def test_silent_topic_is_waited_for_and_then_holds_no_click_for_ever():
    worker = (world := after(visit(1))).worker()
    let_time_pass(worker, HOUR, 17 * DAY, orders=False)
    oldest_us = min(row.newest_us for row in world.rows(tables.archive))
    world.now_s += HOUR
    worker.commit()
    assert min(row.newest_us for row in world.rows(tables.archive)) > oldest_us + DAY * 10**6


def test_conversion_from_before_the_horizon_is_refused_even_after_a_restart():
    world = after([*visit(1), [order()]])
    let_time_pass(world.worker(), HOUR, 3 * DAY)
    world.worker().feed(conversions=[late := order("p", arms=["a", "b"], values=[1, 2])])
    assert (world.refused, world.converted) == ([(late, "too_late")], {A: (1, 5)})


def test_horizon_waits_for_a_worker_that_has_not_joined_its_mail():
    world, traffic = World(2, **TOPIC), shop_traffic(5, requests=300, seconds=30 * DAY)
    for topic, events in zip(
        (world.impressions, world.clicks, world.conversions), traffic, strict=True
    ):
        topic[0] += events
    attributing, frozen = world.worker([0]), world.worker([1])
    for _ in range(4):
        world.now_s += 20
        attributing.drain(most=100)
    drain([attributing, frozen])
    assert world.converted == recount_conversions(*traffic)


def test_clicks_of_an_experiment_that_was_reset_earn_nothing_and_give_nothing_away():
    world = after(visit(1, experiment="search"), [*visit(2, ts=9, experiment="home"), [order()]])
    reset_experiment(world.database, world.settings, "home")
    world.worker().feed([], [click(2, ts=9)], [order("p")])
    assert world.converted == {}
    world.worker().feed(*visit(3, ts=20, experiment="home"))
    assert world.converted == {HOME: (2, 10)}


def test_team_without_conversions_stores_nothing_for_them():
    changes = (world := World()).worker().feed(*visit(1))
    assert (world.rows(tables.archive), world.rows(tables.conversions)) == ([], [])
    assert not changes.shown.user.any() and changes.converted is None


def test_conversions_can_be_turned_on_and_off_but_not_by_one_worker_alone():
    world = World()
    (without := world.worker()).feed(*visit(1))
    plain, world.settings = world.settings, validate_settings(TOPIC)
    world.register()
    with pytest.raises(Fenced):
        without.commit()
    world.worker().feed(*visit(2, ts=9), [order()])
    world.settings = plain
    with pytest.raises(BanditError, match="reset --topic conversions"):
        world.register()
    with world.database.writing() as connection:
        stop_conversions(connection)
    world.register()
    world.worker().feed(*visit(3))
    assert (world.converted, world.rows(tables.archive)) == ({A: (1, 5)}, [])


@pytest.mark.parametrize("listed_for", [None, "guest"])
@pytest.mark.parametrize("step", [1, -1])
def test_user_who_logs_in_between_two_clicks_earns_the_same_in_either_order(listed_for, step):
    first, second = [click(1, ts=10), click(1, ts=20, user="ada")][::step]
    orders = [order(ts=15), order("by id", 15, user=None, impression_id=1)]
    world = after([[impression(1, user=listed_for)], [first], orders], [[], [second], []])
    assert world.converted == {A: (2, 10)}


@pytest.mark.parametrize(("first", "second"), [("a", None), (None, "a")])
def test_final_conversion_is_known_when_it_comes_again_with_or_without_its_arm(first, second):
    world = after([*visit(1), [order(arm=first)]])
    let_time_pass(world.worker(), HOUR, 3 * DAY)
    world.worker().feed(conversions=[order(ts=3 * DAY, arm=second)])
    assert world.converted == {A: (1, 5)}
