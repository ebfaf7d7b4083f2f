"""One sender's clock, or the order in which partitions are read, harms nobody else."""

from itertools import chain

import pytest

from tests.support.counting import World, drain
from tests.support.traffic import T0, click, impression, recount

HOUR, DAY = 3600, 86_400


def serve(name, at, experiment, size=100, segment=None):
    """Impressions of the arms good and poor in turn, and the clicks on 20% and 2% of them."""
    ids = [f"{name}-{at}-{n}" for n in range(size)]
    shown = [
        impression(id_, ["good", "poor"][n % 2], at, experiment=experiment, segment=segment)
        for n, id_ in enumerate(ids)
    ]
    clicks = [click(id_, "good", at) for id_ in ids[::10]]
    return shown, clicks + [click(id_, "poor", at) for id_ in ids[1::100]]


def means(model, experiment):
    beliefs = model.beliefs(experiment)
    return dict(zip(beliefs.arms, beliefs.overall.mean, strict=True))


def run_hosts(world, workers, slow_by, steps, step_s):
    """Four hosts write a partition of each topic, in real time. The last one's clock is slow."""
    for at in range(0, steps * step_s, step_s):
        world.now_s, world.wall_us = at, (T0 + at) * 10**6
        for host in range(4):
            shown, clicks = serve(host, at, "home") if host < 3 else serve(3, at - slow_by, "odd")
            world.impressions[host] += shown
            world.clicks[host] += clicks
        for worker in workers:
            worker.read()
            worker.commit()
    drain(workers)


def all_recounted(world):
    return recount(list(chain(*world.impressions)), list(chain(*world.clicks)))


@pytest.mark.parametrize("slow_by", [2 * HOUR, 25 * HOUR, 400 * DAY])
@pytest.mark.parametrize("seconds", [8, 60], ids=["before it is known to be slow", "after"])
def test_host_with_a_slow_clock_does_not_keep_other_experiments_from_learning(slow_by, seconds):
    world = World(4, 4)
    model = world.learn()
    run_hosts(world, [world.worker()], slow_by, steps=seconds, step_s=1)
    assert means(model, "home") == pytest.approx({"good": 0.2, "poor": 0.02}, rel=0.1)


@pytest.mark.usefixtures("_as_if_busy")
@pytest.mark.parametrize("slow_by", [25 * HOUR, 400 * DAY])
@pytest.mark.parametrize("shares", [[[0, 1, 2, 3]], [[0, 1, 2], [3]]], ids=["one worker", "two"])
def test_host_with_a_slow_clock_is_counted_and_learned_from_and_forgetting_goes_on(slow_by, shares):
    world = World(4, 4)
    model, workers = world.learn(), [world.worker(share) for share in shares]
    run_hosts(world, workers, slow_by, steps=36, step_s=600)

    assert (world.totals, world.refused) == (all_recounted(world), [])
    assert sum(worker.share.join.trials.count() for worker in workers) <= 7 * 400
    assert sum(len(worker.share.join.waiting) for worker in workers) <= 8 * 44
    assert model.experiments() == ["home", "odd"]
    assert means(model, "odd") == pytest.approx({"good": 0.2, "poor": 0.02}, rel=0.1)


@pytest.mark.usefixtures("_as_if_busy")
def test_partition_that_is_filled_days_behind_another_is_not_taken_for_a_slow_clock():
    world = World(1, 2)
    worker = world.worker()
    history = [serve("any", hour * HOUR, "home") for hour in range(100)]
    worker.feed(chain(*(shown for shown, _ in history)))
    for _, clicks in history:
        world.now_s += 4
        world.clicks[0] += [click("stray", ts=100 * HOUR)] * 10
        world.clicks[1] += clicks
        worker.drain()
    assert world.totals == all_recounted(world)


@pytest.mark.parametrize("shares", [[[0, 1]], [[0], [1]]], ids=["one worker", "two"])
def test_uneven_backlog_teaches_what_reading_it_in_step_does(shares):
    def learn(shares, in_step):
        world = World(2, 2)
        model, workers = world.learn(), [world.worker(share) for share in shares]
        for at in range(0, 30 * DAY, 6 * HOUR):
            for partition, (name, size) in enumerate([("large", 400), ("small", 20)]):
                shown, clicks = serve(name, at, name, size, segment="de")
                world.impressions[partition] += shown
                world.clicks[partition] += clicks
            if in_step:
                workers[0].drain()
        while sum(worker.read(most=400) for worker in workers):
            for worker in workers:
                worker.commit()
        drain(workers)
        assert (world.totals, model.experiments()) == (all_recounted(world), ["large", "small"])
        worth = [arm.effective_trials for e in model.experiments() for arm in model.report(e).arms]
        return worth + list(model.beliefs("large").segments["de"].posterior.alpha)

    assert learn(shares, in_step=False) == pytest.approx(learn([[0, 1]], in_step=True), rel=0.02)


def test_sparse_history_that_comes_in_one_read_is_learned_from_to_its_end():
    world = World(defaults={"half_life": "1000w"})
    model, history = world.learn(), [serve(0, at, "home", 2) for at in range(0, 30 * DAY, 3 * HOUR)]
    world.worker().feed(*(chain(*topic) for topic in zip(*history, strict=True)))
    arm = model.report("home").arm("good")
    assert arm.impressions * arm.fading * arm.delay == pytest.approx(240, rel=0.01)


@pytest.mark.parametrize("wrong", [6, 50, 300])
@pytest.mark.parametrize("ahead", [20 * HOUR, 2 * DAY, 100 * DAY])
def test_events_dated_ahead_in_a_sparse_backfill_refuse_none_of_the_rest(wrong, ahead):
    world = World()
    worker = world.worker()
    times = [600 * n for n in range(420)]
    times[140:140] = [600 * 140 + ahead + n for n in range(wrong)]
    shown, clicks = (
        [event(n, ts=at) for n, at in enumerate(times)] for event in (impression, click)
    )
    for start in range(0, len(times) + 3, 3):  # the clicks are a little behind
        worker.feed(shown[start : start + 3], clicks[max(start - 3, 0) : start])
    assert (world.totals, world.refused) == (recount(shown, clicks), [])


def test_six_events_dated_months_ahead_fade_and_retire_nothing():
    world = World()
    model, worker = world.learn(), world.worker()
    worker.feed(*serve(0, 0, "home", 200))
    worker.feed(*([event(n, ts=100 * DAY) for n in range(6)] for event in (impression, click)))
    assert "home" in model.experiments()
    assert model.report("home").arm("good").effective_trials == pytest.approx(100)


def test_first_live_events_after_a_long_silence_are_learned_from_at_once():
    world = World()
    model, worker = world.learn(), world.worker()
    worker.feed(*serve(0, 0, "old", 200))
    world.wall_us = (T0 + 3 * DAY) * 10**6
    worker.commit()
    worker.feed(*serve(0, 3 * DAY, "new", 10))
    assert model.report("new").arm("good").effective_trials == pytest.approx(5)


def test_trials_of_a_host_with_a_fast_clock_are_learned_from_as_of_when_they_were_read():
    world = World()
    model, world.wall_us = world.learn(), T0 * 10**6
    world.worker().feed(*serve(0, 50 * DAY, "home"))
    assert model.report("home").arm("good").effective_trials == pytest.approx(50)
