"""The worth of the caller's order and relevance, and the weight of a heavy user."""

import numpy as np
import pytest

from tests.learning.evidence import DAY, counted, evidence, means, model_with, trials

SIZE = 100_000


def learned(order_weight=0.0, relevance_weight=0.0, spread=0.5, scale=1.0, model=None):
    """Ten equal arms. The later ones tend to have the better advice and the better slot."""
    rng, model = np.random.default_rng(0), model or model_with()
    arm = rng.integers(10, size=SIZE)
    rank = rng.integers(12 - arm)
    relevance = np.exp(spread * (rng.normal(size=SIZE) + arm / 10))
    slot = (rank + rng.integers(4, size=SIZE) > 4).astype(int)
    chance = 0.08 * 0.5**slot * (1 + rank) ** -order_weight * relevance**relevance_weight
    shown = trials(arm, position=slot, rank=rank, relevance=scale * relevance)
    model.absorb(evidence(shown, rng.random(SIZE) < chance))
    return model


@pytest.mark.parametrize(("order", "relevance"), [(0, 0), (0.5, 0), (0, 1), (-0.3, 0.6)])
@pytest.mark.parametrize("scale", [1e-6, 1000])
def test_weights_are_told_from_slots_and_arms(order, relevance, scale):
    report = learned(order, relevance, scale=scale).report("home")
    found = report.order_weight or 0, report.relevance_weight, report.position_weights[1]
    assert found == pytest.approx((order, relevance, 0.5), abs=0.08)


def test_scores_that_barely_differ_get_the_high_power_that_they_deserve():
    report = learned(relevance_weight=20, spread=0.02).report("home")
    assert report.relevance_weight == pytest.approx(20, rel=0.15)


def test_mean_is_the_rate_with_the_advice_that_the_arm_usually_has():
    model = learned(order_weight=0.5)
    for arm in model.report("home").arms:
        usual = 0.08 * np.exp(-0.5 * np.log1p(np.arange(12 - int(arm.arm))).mean())
        assert arm.mean == pytest.approx(usual, rel=0.15)


def test_without_advice_no_weight_is_reported():
    model = model_with()
    model.absorb(counted({"a": (100, 10)}))
    report = model.report("home")
    assert (report.order_weight, report.relevance_weight) == (None, None)


def crowd(model, rng, at, bot_share=0.0, bot_clicks=True, users=50_000):
    viewer = np.where(rng.random(2000) < bot_share, 1, rng.integers(2, 2 + users, 2000))
    arm = np.where(
        viewer == 1, "poor" if bot_clicks else "good", rng.choice(["good", "poor"], 2000)
    )
    clicked = rng.random(2000) < np.where(arm == "good", 0.1, 0.05)
    model.absorb(
        evidence(trials(arm, at, viewer=viewer), np.where(viewer == 1, bot_clicks, clicked))
    )


@pytest.mark.parametrize("bot_clicks", [True, False], ids=["clicker", "crawler"])
def test_one_user_cannot_decide_the_ranking_and_is_still_counted_exactly(bot_clicks):
    rng, model = np.random.default_rng(0), model_with()
    for step in range(10):
        crowd(model, rng, step, bot_share=0.5, bot_clicks=bot_clicks)
    assert means(model) == pytest.approx({"good": 0.1, "poor": 0.05}, rel=0.15)
    assert model.beliefs("home").impressions.sum() == 20_000
    assert model.summary("home").ctr == pytest.approx(0.0375 + 0.5 * bot_clicks, abs=0.01)


@pytest.mark.parametrize("users", [1, 10])
def test_where_every_user_is_heavy_none_counts_for_less(users):
    rng, model = np.random.default_rng(0), model_with()
    for step in range(5):
        crowd(model, rng, step, users=users)
    assert [arm.users for arm in model.report("home").arms] == [1, 1]


def test_user_who_was_heavy_counts_again_once_that_has_faded():
    rng, model = np.random.default_rng(0), model_with()
    crowd(model, rng, 0, bot_share=0.2)
    model.absorb(counted({"later": (10, 1)}, at=6 * DAY, viewer=1))
    assert model.report("home").arm("later").users == 1


@pytest.mark.parametrize(("power", "spread"), [(1, 0.5), (5, 0.1), (50, 0.01)])
@pytest.mark.parametrize("outlier", [1e-9, 1000])
def test_one_outlying_relevance_changes_next_to_nothing(power, spread, outlier):
    model = learned(relevance_weight=power, spread=spread)
    before = means(model)
    model.absorb(counted({"0": (1, 0), "new": (1, 0)}, rank=0, relevance=outlier))
    after = means(model)
    assert after.pop("new") < 5 * max(before.values())
    assert after == pytest.approx(before, rel=0.02)
    assert model.report("home").relevance_weight == pytest.approx(power, rel=0.15)


def test_odd_first_relevance_does_not_set_the_scale():
    model = model_with()
    model.absorb(counted({"0": (1, 0)}, relevance=1e-9))
    report = learned(relevance_weight=1, model=model).report("home")
    assert report.relevance_weight == pytest.approx(1, abs=0.1)
