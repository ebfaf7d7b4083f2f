"""Which trial a click goes to: by arm, by slot, by user, and where an id serves several tests."""

import random
from collections import Counter

import numpy as np
import pytest

from bandit_worker.join import forgetting, row_index, row_store
from bandit_worker.join.changes import Outcome
from bandit_worker.join.row_index import RowIndex
from tests.support.counting import World
from tests.support.traffic import WINDOW, click, impression

BY_USER = {"by": "user"}
A = ("default", "a")


def in_two_tests(id_=1, **fields):
    return [impression(id_, ["a", name], experiment=name, **fields) for name in "xy"]


def clicked(world):
    return {arm: clicks for arm, (_, clicks) in world.totals.items() if clicks}


def by_user(user, ts, arm="a", **fields):
    return click(None, arm, ts, user=user, **fields)


@pytest.mark.parametrize("restart", [False, True])
def test_one_id_may_serve_several_experiments(restart):
    worker = (world := World()).worker()
    worker.feed(in_two_tests(), [click(1, "a", experiment="y"), click(1, "x")])
    worker = world.worker() if restart else worker
    worker.feed(in_two_tests(), [click(1, "a", 5, experiment="y")])
    assert world.totals == {
        ("x", "a"): (1, 0), ("x", "x"): (1, 1), ("y", "a"): (1, 1), ("y", "y"): (1, 0),
    }  # fmt: skip
    assert world.refused == []


def test_click_waits_for_the_experiment_that_it_names():
    worker, (first, second) = (world := World()).worker(), in_two_tests()
    worker.feed([first], [click(1, experiment="y")])
    assert clicked(world) == {}
    worker.feed([second])
    assert clicked(world) == {("y", "a"): 1}


@pytest.mark.parametrize("unclear", [click(1), click(1, None, position=0)])
@pytest.mark.parametrize("comes_first", [False, True])
def test_click_that_fits_several_trials_is_dead_lettered(unclear, comes_first):
    worker = (world := World()).worker()
    worker.feed(clicks=[unclear] if comes_first else [])
    worker.feed(in_two_tests(), [] if comes_first else [unclear])
    assert (clicked(world), world.refused) == ({}, [(unclear, "ambiguous")])
    assert not len(worker.share.join.waiting)


def test_click_that_was_credited_is_not_ambiguous_when_it_is_read_again():
    worker, (first, second) = (world := World()).worker(), in_two_tests()
    worker.feed([first], [click("waits"), click(1)])
    worker.feed([second])
    world.worker().feed()
    assert (clicked(world), world.refused) == ({("x", "a"): 1}, [])


@pytest.mark.parametrize("comes_first", [False, True])
def test_only_trials_within_the_window_fit(comes_first):
    worker, late = (world := World()).worker(), [click(1, ts=2 * WINDOW + 5)]
    worker.feed([impression(1, experiment="x")], late if comes_first else [])
    worker.feed([impression(1, ts=2 * WINDOW, experiment="y")], [] if comes_first else late)
    assert (clicked(world), world.refused) == ({("y", "a"): 1}, [])


def test_click_outside_the_window_is_reported_once_though_it_comes_first():
    worker = (world := World()).worker()
    worker.feed(clicks=[click(1, ts=WINDOW + 1)])
    worker.feed([impression(1)])
    worker.feed([impression(2)])
    assert world.outcomes[Outcome.CLICK_OUTSIDE_WINDOW] == 1


def test_id_stays_shared_when_its_first_trial_is_dropped():
    worker = (world := World()).worker()
    worker.feed([impression(1, "old", -100, experiment="x"), *in_two_tests()])
    worker.share.join.trials.horizons.us[:] = impression(1, ts=-50)["ts"] * 10**6
    worker.share.join.trials.compact()
    worker.feed(clicks=[click(1)])
    assert world.refused == [(click(1), "ambiguous")]


def test_click_by_position_goes_to_the_trial_in_that_slot():
    worker = (world := World()).worker()
    shown = [impression(1, ["a", "b"], positions=[1, 2]), impression(2, [None, "c", "d"])]
    slots = [click(1, None, position="2"), click(2, None, position=1), click(2, None, position=0)]
    worker.feed(shown, [*slots, click(1, "b", 9), click(2, "d", position=1)])
    assert clicked(world) == {("default", arm): 1 for arm in "bcd"}


def test_click_by_user_goes_to_the_latest_showing_before_it_within_the_window():
    worker = (world := World(join=BY_USER)).worker()
    shown = [impression(n, "a", n, user="ada", experiment=f"at-{n}") for n in (0, 10, 20)]
    shown += [impression(3, "a", 15, user="bo"), impression(4, "b", 15, user="ada")]
    clicks = [by_user("ada", 19), by_user("ada", 10), by_user("bo", 14), by_user("cy", 30)]
    worker.feed(shown, [*clicks, by_user("ada", 16 + WINDOW, "b")])
    assert clicked(world) == {("at-10", "a"): 1}
    worker.feed(clicks=[by_user("ada", 25, experiment="at-0"), click(3, user="bo", ts=14)])
    assert clicked(world) == {("at-10", "a"): 1, ("at-0", "a"): 1, A: 1}


def test_click_by_user_on_two_experiments_at_one_moment_is_ambiguous():
    world = World(join=BY_USER)
    world.worker().feed(in_two_tests(user="ada"), [by_user("ada", 5), by_user("ada", 5, "y")])
    assert (clicked(world), world.refused) == ({("y", "y"): 1}, [(by_user("ada", 5), "ambiguous")])


def test_under_matching_by_user_every_event_needs_one():
    world = World(join=BY_USER)
    world.worker().feed([impression(1)], [click(1), click(None, None, user="ada", position=0)])
    assert (world.totals, [reason for _, reason in world.refused]) == ({}, ["invalid"] * 3)


@pytest.mark.parametrize("again", ["sent", "read"])
def test_click_by_user_earns_once_though_a_nearer_showing_comes_later(again):
    worker = (world := World(join=BY_USER)).worker()
    worker.feed([impression(1, user="ada")], [by_user("waits", 0), by_user("ada", 20)])
    worker = world.worker() if again == "read" else worker
    worker.feed([impression(2, ts=10, user="ada")], [by_user("ada", 20)] * (again == "sent"))
    assert world.totals == {A: (2, 1)}


def test_click_by_user_waits_while_impressions_are_unread():
    worker = (world := World(join=BY_USER)).worker()
    world.impressions[0] += [impression(n, ts=n, user="ada", experiment=n) for n in range(50)]
    world.clicks[0] += [by_user("ada", 45.5)]
    worker.drain(most=7)
    assert clicked(world) == {("45", "a"): 1}


def test_click_by_user_is_credited_though_the_topic_is_never_at_its_end():
    worker = (world := World(join=BY_USER)).worker()
    world.impressions[0].append(impression("first", user="ada"))
    world.clicks[0].append(by_user("ada", 1))
    for n in range(2):
        worker.read()
        world.impressions[0].append(impression(n, "other", 2, user="bo"))
        worker.commit()
    assert clicked(world) == {A: 1}


def test_backlog_past_the_limit_loses_no_click_by_user_to_an_empty_partition():
    world = World(2, join=BY_USER, limits={"open_trials": 1000})
    world.impressions[0] += [impression(n, ts=10 * n, user=n) for n in range(5000)]
    world.clicks[0] += [by_user(n, 10 * n + 1) for n in range(5000)]
    world.worker().drain(most=100)
    assert world.totals == {A: (5000, 5000)}


@pytest.mark.parametrize("odd", [{"position": -1}, {"user": 1e20}, {"experiment": {"id": 1}}])
def test_click_counts_whatever_the_fields_hold_that_it_does_not_need(odd):
    (world := World()).worker().feed([impression(1)], [click(1, **odd)])
    assert world.totals == {A: (1, 1)}


def test_a_clicks_experiment_that_means_something_else_can_be_mapped_to_nothing():
    world = World(fields={"click": {"experiment": {"query": "`null`"}}})
    world.worker().feed([impression(1)], [click(1, experiment="their-test")])
    assert world.totals == {A: (1, 1)}


def site(rng, count):
    """Page views with a list or two, and clicks that name their trial in each possible way."""
    shown, clicks = [], []
    for n in range(count):
        user, ts = rng.randrange(12), n * 40
        for experiment in rng.sample("xyz", rng.choice([1, 1, 2])):
            arms, at = rng.sample("abcde", 3), ts + rng.choice([0, 1])
            shown += [impression(n, arms, at, experiment=experiment, user=user)] * rng.randint(1, 2)
            slot = rng.randrange(3)
            names = rng.choice([{"arm": arms[slot]}, {"arm": None, "position": slot}])
            if rng.random() < 0.5:
                names = {"impression_id": None, "arm": arms[slot]}
            names |= {"user": user, "experiment": rng.choice([experiment, None])}
            clicks += [click(n, ts=ts + rng.choice([1, 30, 590, 700])) | names] * rng.randint(0, 2)
    return [
        sorted(events, key=lambda e: e["ts"] + rng.uniform(0, 400)) for events in (shown, clicks)
    ]


def recount(shown, clicks, window):
    trials = {
        (e["impression_id"], e["experiment"], arm): (e, slot)
        for e in shown
        for slot, arm in enumerate(e["arms"])
    }
    earned, ambiguous = set(), []
    for c in clicks:
        fit = {}
        for (id_, experiment, arm), (e, slot) in trials.items():
            if c["experiment"] in (None, experiment) and c.get("position", c["arm"]) in (arm, slot):
                whose, early = (id_ == c["impression_id"], 300)
                if c["impression_id"] is None:
                    whose, early = e["user"] == c["user"], 0
                if whose and -early <= c["ts"] - e["ts"] <= window:
                    fit[id_, experiment, arm] = e["ts"] if c["impression_id"] is None else 0
        best = [trial for trial, ts in fit.items() if ts == max(fit.values())]
        earned.update(best if len(best) == 1 else [])
        ambiguous += [c] * (len(best) > 1)
    counts, credits = (Counter(trial[1:] for trial in some) for some in (trials, earned))
    return {arm: (count, credits[arm]) for arm, count in counts.items()}, ambiguous


@pytest.mark.parametrize("seed", range(12))
def test_every_way_of_matching_equals_a_recount_through_restarts(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(forgetting, "_LITTLE", rng.choice([0, 10**6]))
    monkeypatch.setattr(row_store, "_LEAST_CAPACITY", 64)
    world = World(3, 2, join=BY_USER | {"window": 600, "lateness": 400})
    shown, clicks = site(rng, 150)
    # By id, a click without an experiment goes by the trials that are known when it is read.
    shared = {e["impression_id"] for e in shown if e["experiment"] != "x"}
    clicks = [c for c in clicks if c["experiment"] or c["impression_id"] not in shared]
    for topic, events in ((world.impressions, shown), (world.clicks, clicks)):
        for event in events:
            rng.choice(topic).append(event)
    worker = world.worker()
    while worker.read(most=rng.randint(1, 12)):
        if rng.random() < 0.7:
            worker.commit()
        if rng.random() < 0.05:
            worker = world.worker()
    worker.drain()
    totals, ambiguous = recount(shown, clicks, 600)
    assert world.totals == totals
    assert {str(event) for event, _ in world.refused} == set(map(str, ambiguous))


def test_row_index_finds_every_row_of_a_key_through_merges_and_compactions(monkeypatch):
    monkeypatch.setattr(row_index, "_LONGEST_RUN", 100)
    rng, index, keys = np.random.default_rng(1), RowIndex(), np.empty(0, np.uint64)
    for _ in range(60):
        new = rng.integers(50, size=rng.integers(30), dtype=np.uint64)
        index.add(new, len(keys) + np.arange(len(new)))
        keys = np.concatenate([keys, new])
        if rng.random() < 0.2:
            index.keep(kept := rng.random(len(keys)) < 0.8)
            keys = keys[kept]
        wanted = rng.integers(60, size=9, dtype=np.uint64)
        found, rows = index.rows_of(wanted)
        assert sorted(rows) == np.flatnonzero(np.isin(keys, wanted)).tolist()
        assert (keys[rows] == found).all()
