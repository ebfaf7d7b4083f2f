"""What is learned from conversions, and how the goal ranks."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bandit_worker import Learner, Ranker, Settings
from bandit_worker.events.evidence import VIEWER_GROUPS, Converted, Evidence
from bandit_worker.learning.model import Model
from tests.learning.evidence import DAY, HOUR, evidence, to_us, trials


def served(arms, at=0.0, trials_each=4000, delay=60.0, **columns):
    """Evidence from {arm: (clicks, the values of its orders)}."""
    shown = trials(np.repeat(list(arms), trials_each), at=at, **columns)
    place = np.tile(np.arange(trials_each), len(arms))
    clicks, orders = (
        np.repeat(own, trials_each)
        for own in zip(*((c, len(v)) for c, v in arms.values()), strict=True)
    )
    value = np.zeros(len(shown))
    value[place < orders] = np.concatenate([values for _, values in arms.values()])
    converted = Converted.at_once(shown, 1 * (place < orders), value)
    later = converted.ts_us + (np.asarray(delay) * 10**6).astype(int)
    return replace(evidence(shown, place < clicks), converted=replace(converted, ts_us=later))


def learned(*batches, goal="value", **settings):
    learner = Learner(Settings(defaults={"goal": goal, **settings}), seed=0)
    for batch in batches:
        learner.absorb(batch)
    return learner


def shares(learner, arms, **request):
    ranker = Ranker(seed=0)
    ranker.apply(learner.publish())
    return dict(zip(arms, ranker.chances("home", list(arms), 1, **request)[0], strict=True))


def rewards(learner):
    return {arm.arm: arm.reward for arm in learner.model.report("home").arms}


SHOP = {"socks": (800, [5] * 80), "caps": (500, [8] * 150), "coats": (200, [100] * 30)}


@pytest.mark.parametrize("policy", ["thompson", "epsilon-greedy", "explore-first"])
@pytest.mark.parametrize(
    ("goal", "best"), [("clicks", "socks"), ("conversions", "caps"), ("value", "coats")]
)
def test_each_goal_serves_its_own_best_arm(goal, best, policy):
    learner = learned(served(SHOP), goal=goal, policy=policy)
    assert shares(learner, SHOP)[best] > 0.9


def test_scores_and_reports_are_in_the_goals_unit():
    learner = learned(served(SHOP))
    (message,) = map(json.loads, learner.publish())
    coats, reward = message["arms"][0], rewards(learner)["coats"]
    assert (message["goal"], coats["arm"], coats["earned"]) == ("value", "coats", 3000)
    draw = coats["draw_alpha"] / (coats["draw_alpha"] + coats["draw_beta"])
    figures = [coats["score"], draw * message["scale"], reward.mean, coats["worth"] * 0.05]
    assert figures == pytest.approx([3000 / 4000] * 4, rel=0.25)
    assert reward.low < 3000 / 4000 < reward.high
    assert learner.model.report("home").arms[0].chance_best > 0.99
    lost = 4000 * (0.75 - 0.1 + 0.75 - 0.3)
    assert learner.model.summary("home").estimated_regret == pytest.approx(lost, rel=0.15)


def test_changing_the_goal_keeps_what_was_learned():
    by_clicks = learned(served(SHOP), goal="clicks").model
    by_clicks.charge_regret("home")
    by_value = Model.load(Settings(defaults={"goal": "value"}), by_clicks.dump())
    assert by_value.report("home").arms[0].arm == "coats"
    assert by_value.summary("home").estimated_regret == 0  # clicks are not money


@pytest.mark.parametrize("policy", ["thompson", "epsilon-greedy"])
def test_clicks_decide_before_the_first_order(policy):
    learner = learned(served({"a": (400, []), "b": (100, [])}), policy=policy)
    assert shares(learner, "ab")["a"] > 0.9


@pytest.mark.parametrize("huge", [1e4, 1e9, 1e300])
@pytest.mark.parametrize("others", [0, 3, 30])
def test_one_huge_order_does_not_decide_the_ranking(huge, others):
    amounts = np.random.default_rng(0).lognormal(3, 1, 200).tolist()
    arms = {
        "steady": (400, amounts[:90]),
        "fair": (400, amounts[90:140]),
        "lucky": (400, [huge, *amounts[140 : 140 + others]]),
    }
    assert shares(learned(served(arms)), arms)["steady"] > 0.9


def test_huge_order_that_is_taken_back_leaves_the_others_their_cents():
    orders, huge = served({"a": (400, [19.99] * 3)}), served({"a": (400, [1e20])})
    back = replace(huge.converted, count=-huge.converted.count, value=-huge.converted.value)
    learner = learned(orders, huge, replace(huge, converted=back))
    assert learner.model.beliefs("home").goal.earned[0] == pytest.approx(59.97, abs=0.001)


def test_large_orders_that_keep_coming_count_in_full():
    arms = {"even": (4000, [10] * 2000), "lumpy": (4000, [1] * 1900 + [400] * 100)}
    assert rewards(learned(served(arms)))["lumpy"].amount == pytest.approx(20.95, rel=0.1)


def test_orders_without_a_value_count_as_conversions_and_earn_no_value():
    arms = {"free": (400, [0] * 200), "paid": (400, [5] * 20)}
    assert shares(learned(served(arms)), arms)["paid"] > 0.9
    assert shares(learned(served(arms), goal="conversions"), arms)["free"] > 0.9


def test_new_arm_is_not_blamed_for_orders_that_are_on_their_way():
    rng, batches, now = np.random.default_rng(0), [], 48 * HOUR
    for at in range(0, now, HOUR):
        arms = {"old": (3000, [1] * 600)} | (
            {"new": (3000, [1] * 600)} if at > now - 4 * HOUR else {}
        )
        batch = served(arms, at, 3000, delay=6 * HOUR * rng.lognormal(0, 0.8, 600 * len(arms)))
        batches.append(
            replace(batch, converted=batch.converted[batch.converted.ts_us < to_us(now)])
        )
    found = rewards(learned(*batches, goal="conversions"))
    assert [found[arm].conversion_rate for arm in ("old", "new")] == pytest.approx(
        [0.2] * 2, rel=0.2
    )


def test_arm_that_was_shown_only_during_a_sale_does_not_seem_better():
    days = [served({"old": (2000, [1] * 200)}, at=day * DAY) for day in range(4)]
    sale = served(dict.fromkeys(["old", "new"], (2000, [1] * 600)), at=4 * DAY)
    found = rewards(learned(*days, sale, goal="conversions"))
    assert (
        found["new"].conversion_rate / found["old"].conversion_rate < 1.3
    )  # the plain ratio is 2.1


def test_credit_that_is_taken_back_is_unlearned():
    batch, extra = served(SHOP), served({"socks": (0, [900] * 50)}).converted
    back = replace(extra, count=-extra.count, value=-extra.value)
    undone = learned(batch, *map(Evidence.of_conversions, (extra, back)))
    assert rewards(undone)["socks"].mean == pytest.approx(rewards(learned(batch))["socks"].mean)


@pytest.mark.parametrize("column", ["segment", "context"])
def test_tastes_in_clicks_still_count_under_a_goal(column):
    def viewers(name):
        return {column: json.dumps({"kind": name}) if column == "context" else name}

    def request(name):
        return {column: {"kind": name} if column == "context" else name}

    young = served({"cheap": (1200, [10] * 120), "dear": (100, [30] * 10)}, **viewers("young"))
    old = served({"cheap": (600, [10] * 60), "dear": (400, [30] * 40)}, **viewers("old"))
    learner = learned(young, old)
    assert shares(learner, ["cheap", "dear"], **request("young"))["cheap"] > 0.9
    assert shares(learner, ["cheap", "dear"], **request("old"))["dear"] > 0.9


def test_retired_arms_take_their_conversions_with_them():
    batches = [
        served({"gone": (400, [900] * 50)}),
        *(served(SHOP, at=day * DAY) for day in (20, 21)),
    ]
    found = rewards(learned(*batches, half_life="1d", retire_after="1d"))
    assert found.keys() == SHOP.keys()
    assert found["coats"].amount == pytest.approx(100, rel=0.05)


def test_lift_in_value_counts_orders_that_come_days_later_and_survives_a_new_holdout_share():
    learner, rng, late = learned(), np.random.default_rng(0), []
    for hour in range(48):
        held_out = rng.random(3000) < (0.5 if hour < 24 else 0.05)
        cohort = rng.integers(VIEWER_GROUPS, size=3000) + VIEWER_GROUPS * held_out
        shown = trials(["a"] * 3000, at=hour * HOUR, cohort=cohort)
        converts = rng.random(3000) < (0.05 if hour < 24 else 0.2)
        orders = Converted.at_once(shown, 1 * converts, np.where(held_out, 10.0, 13.0))
        learner.absorb(replace(evidence(shown, converts), converted=Converted.empty()))
        late.append(replace(orders, ts_us=orders.ts_us + 3 * DAY * 10**6))
    assert learner.model.summary("home").lift is None
    learner.absorb(Evidence.of_conversions(Converted.concatenate(late)))
    lift = learner.model.summary("home").lift
    assert 0.1 < lift.low < 0.3 < lift.high < 0.5


@pytest.mark.parametrize("half_lives", [3, 5, 7, 13, 30])
def test_orders_that_fade_away_make_no_arm_look_rich(half_lives):
    later = {"socks": (800, []), "coats": (200, [])}
    first = served(later | {"socks": (800, [20])})
    learner = learned(first, served(later, at=half_lives * DAY), half_life="1d", retire_after="99d")
    assert all(reward is None or reward.amount < 60 for reward in rewards(learner).values())
    assert shares(learner, later)["socks"] > 0.5


def test_best_seller_does_not_hide_the_value_of_rare_orders():
    prices = np.random.default_rng(0).lognormal(7.5, 0.5, 40)
    shop = {"socks": (16_000, [2] * 15_000), "tv": (2000, prices)}
    learner = learned(served(shop, trials_each=40_000))
    assert rewards(learner)["tv"].amount == pytest.approx(prices.mean(), rel=0.2)
