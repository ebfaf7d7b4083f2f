"""The site's level, ageing and sudden change: what an arm's past says about its present."""

from dataclasses import replace

import numpy as np
import pytest

from tests.learning.evidence import DAY, HOUR, evidence, means, model_with, trials


def live(model, hours, rates_at, size=4000, seed=0):
    """Every quarter of an hour, shows each arm that `rates_at` names, as often as it says."""
    rng = np.random.default_rng(seed)
    for hour in np.arange(*hours, 0.25).tolist():
        offered = rates_at(hour)
        rates, shares = np.array([np.append(own, 1)[:2] for own in offered.values()]).T
        arm = rng.choice(len(offered), size, p=shares / shares.sum())
        shown = trials(np.array(list(offered))[arm], (hour + np.arange(size) / size / 4) * HOUR)
        model.absorb(evidence(shown, rng.random(size) < rates[arm]))


def swing(hour):
    return 3 ** (np.sin(2 * np.pi * hour / 24) / 2)


def test_arm_tried_only_at_night_is_not_marked_down_even_days_later():
    def rates_at(hour):
        names = [
            "all day",
            "other",
            *["by night"] * (16 <= hour < 20),
            *["by day"] * (4 <= hour < 8),
        ]
        return dict.fromkeys(names, 0.1 * swing(hour))

    model = model_with()
    live(model, (0, 102), rates_at, size=1500)
    assert means(model) == pytest.approx(dict.fromkeys(means(model), 0.1 * swing(102)), rel=0.15)


def test_hours_of_lost_clicks_count_against_no_arm():
    def rates_at(hour):
        lost = 4 <= hour < 6
        return dict.fromkeys(["a", "b", *["unlucky"] * (3.5 <= hour < 6)], 0.1 * (not lost))

    model = model_with()
    live(model, (0, 12), rates_at)
    assert means(model) == pytest.approx(dict.fromkeys(["a", "b", "unlucky"], 0.1), rel=0.15)


def test_leader_that_sells_out_is_dropped_at_once_and_the_others_keep_their_rates():
    model = model_with()
    live(model, (0, 12), lambda hour: {"leader": (0.1, 50), "second": 0.07, "third": 0.05})
    live(model, (12, 12.25), lambda hour: {"leader": (0.01, 50), "second": 0.07, "third": 0.05})
    found = means(model)
    assert found["leader"] < 0.02
    assert found["second"] == pytest.approx(0.07, rel=0.25)
    assert model.report("home").arm("leader").change < 0.05


def test_arm_that_comes_back_into_stock_is_judged_by_its_latest_spell():
    model = model_with()
    live(model, (0, 10), lambda hour: {"a": 0.01 if 4 <= hour < 9 else 0.1, "b": 0.05, "c": 0.05})
    assert means(model)["a"] == pytest.approx(0.1, rel=0.15)


def test_still_arms_keep_their_evidence():
    model = model_with()
    live(model, (0, 12), lambda hour: {"a": 0.1, "b": 0.05, "c": 0.07}, size=300)
    arm = model.report("home").arm("a")
    assert (arm.level, arm.ageing) == pytest.approx((1, 1), rel=0.1)
    assert arm.change > 0.7


def test_story_that_is_no_longer_shown_ages_as_the_others_did():
    def rates_at(hour):
        return {f"{born}": 0.2 * 0.5 ** ((hour - born) / 4) for born in range(int(hour) + 1)[-8:]}

    model = model_with()
    live(model, (0, 24), rates_at, size=1500)
    report = model.report("home")
    for born in (13, 18, 23):
        arm, truth = report.arm(f"{born}"), 0.2 * 0.5 ** ((24 - born) / 4)
        assert arm.mean == pytest.approx(truth, rel=0.3)
        assert arm.low < truth < arm.high
    assert model.beliefs("home").unseen.mean == pytest.approx(0.2, rel=0.15)


def test_interval_is_of_the_present_rate_and_allows_for_the_level():
    model, covered = model_with(), []
    for hour in range(30):
        live(
            model,
            (hour, hour + 1),
            lambda h: {"a": 0.05 * swing(h), "b": 0.03 * swing(h)},
            1000,
            hour,
        )
        arm = model.report("home").arm("a")
        covered.append(arm.low < 0.05 * swing(hour + 0.75) < arm.high)
    assert np.mean(covered) >= 0.85


def test_chance_best_leaves_out_a_winner_that_was_withdrawn_but_not_a_loser_that_is_idle():
    model = model_with()
    live(model, (0, 1), lambda hour: {"withdrawn": 0.2, "shown": 0.1, "idle": (0.05, 0.01)})
    live(model, (1, 3), lambda hour: {"shown": 0.1})
    report = model.report("home")
    assert [arm.arm for arm in report.arms if not arm.on_offer] == ["withdrawn"]
    assert report.arm("withdrawn").chance_best == 0
    assert report.arm("shown").chance_best > 0.8


def test_history_grows_with_the_logarithm_of_its_length():
    model, rng, sizes = model_with(), np.random.default_rng(0), []
    for day in range(64):
        shown = trials(rng.integers(20, size=5000), (day + np.arange(5000) / 5000) * DAY)
        model.absorb(evidence(shown, rng.random(5000) < 0.05))
        sizes.append(len(model.dump()["home"]))
    assert sizes[-1] < 1.5 * sizes[7]


@pytest.mark.parametrize(("start", "hours"), [(4, 2), (6, 36), (11, 60)])
def test_clicks_that_seemed_lost_count_as_any_others_once_they_come(start, hours):
    rng, model, late = np.random.default_rng(0), model_with(), []
    for hour in range(start + hours + 6 * (hours < 24)):
        arm = rng.choice(["a", "b", "then"][: 2 + (start <= hour < start + 2)], 5000)
        shown = trials(arm, (hour + np.arange(5000) / 5000) * HOUR)
        clicked, is_held = rng.random(5000) < 0.1, start <= hour < start + hours
        model.absorb(evidence(shown, clicked & (not is_held)))
        late += [shown[clicked]] * is_held
    for clicked in late:
        model.absorb(replace(evidence(clicked, True), shown=clicked[:0]))
    assert means(model) == pytest.approx(dict.fromkeys(["a", "b", "then"], 0.1), rel=0.15)


def test_rising_level_is_not_taken_for_arms_that_improve_with_age():
    model = model_with()
    live(model, (0, 6), lambda hour: dict.fromkeys("abcdefgh", 0.05 * swing(hour)), size=8000)
    assert model.beliefs("home").unseen.mean == pytest.approx(0.05 * swing(6), rel=0.15)
