"""How long trials and waiting clicks are remembered, and what becomes of those that come later."""

import pytest

from bandit_worker.join import forgetting
from tests.support.counting import World
from tests.support.traffic import click, impression

HOUR = 3600
A = ("default", "a")


def pass_hours(worker, hours):
    """Other traffic on both topics, ten trials every half hour."""
    for at in range(1800, hours * HOUR + 1, 1800):
        ids = [f"{at}-{n}" for n in range(10)]
        worker.feed(*([event(id_, "other", at) for id_ in ids] for event in (impression, click)))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("hours", [2, 23])
@pytest.mark.parametrize("late", ["clicks", "impressions"])
def test_event_that_is_uploaded_up_to_a_day_late_still_meets_its_other_half(late, hours, restart):
    world, events = World(), {"impressions": [impression(1)], "clicks": [click(1, ts=5)]}
    worker, delayed = world.worker(), {late: events.pop(late)}
    worker.feed(**events)
    pass_hours(worker, hours)
    (world.worker() if restart else worker).feed(**delayed)
    assert (world.totals[A], world.outcomes["click_too_late"]) == ((1, 1), 0)


def test_click_that_is_older_than_what_is_remembered_is_reported_once():
    worker = (world := World()).worker()
    worker.feed([impression(1)])
    pass_hours(worker, 26)
    assert worker.share.join.trials.count() == pytest.approx(24 * 20, rel=0.05)

    worker.feed(clicks=[click(1, ts=5), click("stray", ts=26 * HOUR)])
    world.worker().drain()
    assert (world.totals[A], world.outcomes["click_too_late"]) == ((1, 0), 1)


def test_no_more_than_a_little_is_kept_past_the_promise(monkeypatch):
    monkeypatch.setattr(forgetting, "_LITTLE", 100)
    worker = World().worker()
    pass_hours(worker, 12)
    assert worker.share.join.trials.count() == 100


def test_what_is_kept_past_the_promise_stays_clear_of_a_lowered_limit():
    world = World(limits={"open_trials": 100})
    worker = world.worker()
    pass_hours(worker, 12)
    assert (worker.share.join.trials.count(), world.outcomes["trial_forgotten_early"]) == (50, 0)


def test_impression_is_refused_once_its_click_may_have_been_let_go(monkeypatch):
    monkeypatch.setattr(forgetting, "_LITTLE", 1000)
    world = World()
    worker = world.worker()
    worker.feed(clicks=[click(1), *(click(f"stray-{n}", ts=HOUR) for n in range(1500))])
    pass_hours(worker, 3)
    worker.feed([impression(1)])
    assert (A in world.totals, world.refused) == (False, [(impression(1), "too_late")])


@pytest.mark.parametrize("restart_at", [None, "sent again", "clicked"])
@pytest.mark.parametrize("experiment", ["default", "other"])
def test_forgotten_id_that_is_sent_again_is_a_new_trial_restart_or_not(restart_at, experiment):
    world, at = World(defaults={"policy": "linucb"}), 26 * HOUR
    worker = world.worker()
    worker.feed([impression(1, context={"age": 3})], [click(1)])
    pass_hours(worker, 26)
    worker = world.worker() if restart_at == "sent again" else worker
    again = worker.feed([impression(1, ts=at, experiment=experiment)] * 2)
    worker = world.worker() if restart_at == "clicked" else worker
    clicked = worker.feed(clicks=[click(1, ts=at)]).clicked

    assert (again.shown.experiment.tolist(), world.refused) == ([experiment], [])
    assert (clicked.experiment.tolist(), clicked.context.tolist()) == ([experiment], [""])


@pytest.mark.usefixtures("_as_if_busy")
def test_stored_credit_of_a_forgotten_trial_does_not_pass_to_its_successor():
    world = World()
    worker = world.worker()
    worker.feed(*([event(1), event(2, "b", 60)] for event in (impression, click)))
    worker.feed(
        *([event(n, "c", HOUR + 30) for n in range(10, 30)] for event in (impression, click))
    )
    worker.feed([impression(1, ts=HOUR)])
    world.worker().feed(clicks=[click(1, ts=HOUR)])
    assert world.totals[A] == (2, 2)
