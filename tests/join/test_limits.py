import pytest

from bandit_worker.join import backpressure
from bandit_worker.join.changes import Outcome
from tests.support.counting import World
from tests.support.traffic import click, impression, recount, traffic

HOUR, DAY = 3600, 86_400


def test_message_that_would_pass_the_limit_on_arms_is_refused_whole():
    world = World(limits={"arms_per_experiment": 2})
    surplus = impression(2, ["a", "c"])
    world.worker().feed([impression(1, ["a", "b"]), surplus, impression(3, "c", experiment="x")])
    assert world.totals == {("default", "a"): (1, 0), ("default", "b"): (1, 0), ("x", "c"): (1, 0)}
    assert world.refused == [(surplus, "over_limit")]


def test_experiments_past_the_limit_all_count():
    world = World(limits={"experiments": 2})
    world.worker().feed([impression(n, experiment=name) for n, name in enumerate("xyzx")])
    assert world.totals == {("x", "a"): (2, 0), ("y", "a"): (1, 0), ("z", "a"): (1, 0)}
    assert world.refused == []


@pytest.mark.usefixtures("_as_if_busy")
def test_names_of_experiments_past_the_limit_go_with_their_trials():
    world = World(limits={"experiments": 10})
    worker = world.worker()
    for step in range(12):
        ids, at = [f"{step}-{n}" for n in range(2000)], step * 3 * HOUR
        clicks = [click(id_, ts=at) for id_ in ids[:10]]
        worker.feed([impression(id_, ts=at, experiment=id_) for id_ in ids], clicks)
    assert len(world.totals) == 24_000
    assert len(worker.share.join.names) < 25_000


def test_limits_count_live_names_and_not_all_that_ever_were():
    world = World(limits={"arms_per_experiment": 2})
    worker = world.worker()
    worker.feed([impression(1, ["a", "b"]), impression(2, experiment="old")])
    worker.feed([impression(f"later-{n}", "a", 8 * DAY) for n in range(60)])
    worker.feed([impression(3, "c", 8 * DAY), impression(4, "a", 8 * DAY, experiment="new")])
    assert world.refused == []


def test_segments_past_the_limit_still_count_toward_the_arm():
    world = World(limits={"segments_per_experiment": 2})
    shown = [impression(n, segment=name) for n, name in enumerate(["de", "fr", "it", "de"])]
    changes = world.worker().feed(shown)
    assert changes.shown.segment.tolist() == ["de", "fr", "", "de"]
    assert world.totals == {("default", "a"): (4, 0)}


@pytest.mark.usefixtures("_as_if_busy")
def test_names_that_have_retired_are_dropped_without_disturbing_open_trials():
    world = World(defaults={"retire_after": "2h"})
    worker, impressions, clicks = world.worker(), [], []
    for step in range(12):
        ids = [f"{step}-{n}" for n in range(4000)]
        impressions += [impression(id_, id_, step * 3 * HOUR) for id_ in ids]
        clicks += [click(id_, id_, step * 3 * HOUR) for id_ in ids[:20]]
        worker.feed(impressions[-4000:], clicks[-20:-10])
        worker.feed(impressions[-5:], clicks[-10:])
    assert world.totals == recount(impressions, clicks)
    assert len(worker.share.join.names) < 15_000


def test_past_the_limit_the_oldest_trials_are_forgotten_and_never_counted_again():
    world = World(limits={"open_trials": 100})
    worker, shown = world.worker(), [impression(n, ts=n) for n in range(150)]
    worker.feed(shown)
    worker.feed(clicks=[click(0, ts=1)])  # it was there before the trial went
    assert worker.share.join.trials.count() == 100
    assert world.outcomes[Outcome.TRIAL_FORGOTTEN_EARLY] == 50

    world.worker().feed(shown)
    assert world.totals == {("default", "a"): (150, 1)}
    assert world.refused == [(event, "too_late") for event in shown[:50]]


def backlog(requests, seconds, **settings):
    world = World(3, 2, **settings)
    impressions, clicks = traffic(requests, seconds=seconds)
    for event in impressions:
        world.impressions[int(event["impression_id"].rpartition("-")[2]) % 3].append(event)
    world.clicks = [clicks[::2], clicks[1::2]]
    return world, recount(impressions, clicks)


@pytest.mark.parametrize("limits", [{"open_trials": 600}, {"waiting_clicks": 700}])
def test_backlog_past_a_limit_loses_no_click(limits):
    world, expected = backlog(4000, 4 * HOUR, limits=limits)
    world.worker().drain(most=40)
    assert world.totals == expected


@pytest.mark.usefixtures("_as_if_busy")
def test_long_backlog_holds_no_more_than_a_few_windows(monkeypatch):
    monkeypatch.setattr(backpressure, "_WORTH_PAUSING", 0)
    world, expected = backlog(8000, 40 * HOUR)
    worker, most_trials, most_clicks = world.worker(), 0, 0
    while worker.read(most=30):
        worker.commit()
        most_trials = max(most_trials, worker.share.join.trials.count())
        most_clicks = max(most_clicks, len(worker.share.join.waiting))
    worker.drain()
    assert world.totals == expected
    assert most_trials < sum(shown for shown, _ in expected.values()) / 10
    assert most_clicks < sum(map(len, world.clicks)) / 10


def test_refused_message_takes_no_place_from_its_neighbours():
    world = World(limits={"arms_per_experiment": 3})
    world.worker().feed([impression(1, ["a", "b", "c", "d"]), impression(2, "z")])
    assert world.totals == {("default", "z"): (1, 0)}


def test_regular_repeats_are_not_taken_for_open_trials():
    world = World(limits={"open_trials": 60_000})
    worker = world.worker()
    worker.feed([impression(n, ["a", "a"], n / 100) for n in range(40_000)])
    worker.commit()
    assert worker.share.join.trials.count() == pytest.approx(40_000, rel=0.02)
    assert world.outcomes[Outcome.TRIAL_FORGOTTEN_EARLY] == 0


def test_a_large_backlog_is_committed_in_parts_however_little_time_it_takes(monkeypatch):
    monkeypatch.setattr("bandit_worker.stream.counting._LARGEST_COMMIT", 50)
    worker = (world := World()).worker()
    worker.counting.read_and_commit(lambda: False)
    world.impressions[0] += [impression(n) for n in range(200)]
    worker.sources["impressions"].most = lambda: 20
    worker.counting.read_and_commit(lambda: worker.share.impressions.offsets() == {0: 200})
    assert world.totals == {("default", "a"): (60, 0)}
