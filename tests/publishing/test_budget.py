import pytest

from bandit_worker.publishing.budget import Budget


def times_written(size, events_per_s, seconds=600):
    budget, written = Budget(), 0
    for step in range(2 * seconds):
        now_s = step / 2
        if budget.allows("home", events := int(now_s * events_per_s), now_s):
            budget.note("home", size, events, now_s)
            written += 1
    return written


@pytest.mark.parametrize(("size", "events_per_s"), [(10_000, 0.1), (120_000, 200), (12e6, 20_000)])
def test_small_or_busy_experiment_is_published_at_every_turn(size, events_per_s):
    assert times_written(size, events_per_s) == 1200


def test_large_experiment_with_a_trickle_is_published_seldom_but_still():
    assert 2 <= times_written(12e6, 10) <= 600 * 125_000 / 12e6


def test_experiment_that_comes_back_is_published_at_once():
    budget = Budget()
    budget.note("home", 12_000_000, 0, 0)
    assert not budget.allows("home", 1, 1)
    budget.forget("home")
    assert budget.allows("home", 1, 1)
