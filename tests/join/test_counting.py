import pytest

from bandit_worker.join.changes import Outcome
from bandit_worker.store.blocks import count_trials
from tests.support.counting import World
from tests.support.traffic import WINDOW, click, impression

HOUR = 3600
A = ("default", "a")


@pytest.fixture
def world():
    return World()


@pytest.fixture
def worker(world):
    return world.worker()


def filler(at):
    """Enough other traffic on both topics to move their time to `at`."""
    ids = [f"{at}-{n}" for n in range(10)]
    return [impression(i, "other", at) for i in ids], [click(i, "other", at) for i in ids]


def test_trial_counts_once_however_often_it_is_sent(world, worker):
    worker.feed([impression(1), impression(1), impression("1", ["a", "a"])])
    worker.feed([impression(1)])
    assert world.totals == {A: (1, 0)}
    assert world.outcomes[Outcome.TRIAL_REPEATED] == 4


def test_list_may_come_as_one_message_an_arm(world, worker):
    worker.feed([impression(1, "a"), impression(1, "b")], [click(1, "b")])
    worker.feed([impression(1, ["a", "b"])])
    assert world.totals == {A: (1, 0), ("default", "b"): (1, 1)}


def test_ids_are_case_sensitive_and_integers_equal_their_text(world, worker):
    worker.feed([impression("x", 42), impression("X", "42")], [click("X", 42)])
    assert world.totals == {("default", "42"): (2, 1)}


def test_id_and_arm_are_not_interchangeable(world, worker):
    worker.feed([impression(1, 2), impression(2, 1), impression(1, 1), impression(2, 2)])
    assert world.totals == {("default", "1"): (2, 0), ("default", "2"): (2, 0)}


def test_trial_earns_at_most_one_click(world, worker):
    worker.feed([impression(1)], [click(1, ts=9), click(1, ts=2)])
    worker.feed(clicks=[click(1, ts=5)])
    assert world.totals == {A: (1, 1)}
    assert world.outcomes[Outcome.CLICK_REPEATED] == 2


@pytest.mark.parametrize("click_first", [False, True])
@pytest.mark.parametrize(
    ("delay", "counts"), [(-300.001, 0), (-300, 1), (0, 1), (WINDOW, 1), (WINDOW + 0.001, 0)]
)
def test_click_counts_within_the_window_whichever_came_first(
    world, worker, delay, counts, click_first
):
    if click_first:
        worker.feed(clicks=[click(1, ts=delay)])
        worker.feed([impression(1)])
    else:
        worker.feed([impression(1)])
        worker.feed(clicks=[click(1, ts=delay)])
    assert world.totals == {A: (1, counts)}


def test_click_past_the_window_does_not_use_up_the_trial(world, worker):
    worker.feed([impression(1)], [click(1, ts=WINDOW + 1)])
    worker.feed(clicks=[click(1, ts=WINDOW - 1)])
    assert world.totals == {A: (1, 1)}
    assert world.outcomes[Outcome.CLICK_OUTSIDE_WINDOW] == 1


@pytest.mark.usefixtures("_as_if_busy")
def test_either_topic_may_be_hours_behind(world, worker):
    worker.feed([impression("early")], [click("late", "b")])
    worker.feed(impressions=filler(9 * HOUR)[0])
    worker.feed(clicks=[click("early", ts=5)])
    assert world.totals[A] == (1, 1)

    world = World()
    worker = world.worker()
    worker.feed(clicks=[click("late", ts=5), *filler(9 * HOUR)[1]])
    worker.feed([impression("late")])
    assert world.totals == {A: (1, 1)}


@pytest.mark.usefixtures("_as_if_busy")
def test_repeat_of_a_forgotten_trial_is_refused_even_after_a_restart(world, worker):
    worker.feed([impression(1)])
    worker.feed(*filler(2 * HOUR))
    worker.feed([impression(1)])
    world.worker().feed([impression(1)])
    assert world.totals[A] == (1, 0)
    assert world.refused == [(impression(1), "too_late")] * 2


@pytest.mark.usefixtures("_as_if_busy")
@pytest.mark.parametrize("wrong", [-(10**9), 10**6, 10**9])
def test_a_few_wrong_clocks_harm_no_other_event(world, worker, wrong):
    worker.feed(*filler(0))
    worker.feed(
        [impression(n, "odd", wrong) for n in "wxyz"], [click(n, "odd", wrong) for n in "wxyz"]
    )
    worker.feed([impression(1)], [click(1)])
    assert world.totals[A] == (1, 1)


@pytest.mark.usefixtures("_as_if_busy")
def test_one_wrong_clock_does_not_keep_other_trials_stored(world, worker):
    worker.feed([impression("odd", ts=10**6), *filler(0)[0]])
    worker.feed(*filler(2 * HOUR))
    with world.database.reading() as connection:
        assert count_trials(connection) == 1 + 10


def test_late_click_finds_its_context_after_a_restart():
    world = World(defaults={"policy": "linucb"})
    world.worker().feed([impression(1, context={"age": 3}), impression(2)])
    changes = world.worker().feed(clicks=[click(1, ts=60), click(2, ts=61)])
    assert changes.clicked.context.tolist() == ['{"age":3}', ""]


def test_clicks_are_not_reported_again_after_a_restart(world, worker):
    worker.feed([impression(1)], [click("waits"), click(1), b"garbage"])
    world.worker().feed()
    assert world.totals == {A: (1, 1)}
    assert (world.outcomes[Outcome.CLICK_READ], world.outcomes[Outcome.CLICK_REPEATED]) == (2, 0)
    assert world.refused == [(b"garbage", "unreadable")]


@pytest.mark.usefixtures("_as_if_busy")
def test_contexts_stay_with_their_trials_and_go_with_them():
    worker = World(defaults={"policy": "linucb"}).worker()
    worker.feed([impression(1, context={"age": 1})])
    worker.feed(*filler(2 * HOUR))
    worker.feed([impression(2, ts=2 * HOUR, context={"age": 2})])
    worker.share.join.trials.compact()
    assert worker.share.join.trials.contexts == ["", '{"age":2}']
    worker.feed([impression(3, ts=2 * HOUR)])
    changes = worker.feed(clicks=[click(n, ts=2 * HOUR + n) for n in (2, 3)])
    assert changes.clicked.context.tolist() == ['{"age":2}', ""]
