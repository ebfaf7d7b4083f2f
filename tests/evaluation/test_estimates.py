import math
import re
from dataclasses import astuple

import numpy as np
import polars as pl
import pytest

from bandit_worker.errors import BanditError
from bandit_worker.offline.evaluation.moments import Figure, Moments
from bandit_worker.offline.evaluation.rewards import RewardModel
from bandit_worker.offline.evaluation.traffic import traffic_of
from benchmarks.coverage import measure
from tests.evaluation.logs import evaluation_of, holds, judge, log_of, slates_of

SKEWED = (0.7, 0.1, 0.1, 0.1)


def width(estimate):
    return estimate.high - estimate.low


def test_estimates_follow_their_formulas_with_unclipped_weights():
    log = log_of(chances=(0.897, 0.05, 0.05, 0.003))
    weight, click = 0.25 / log["propensity"].to_numpy(), log["click"].to_numpy()
    judgement = judge(log, "random")
    assert judgement.ips.value == pytest.approx(np.mean(weight * click))
    assert judgement.snips.value == pytest.approx(np.average(click, weights=weight))
    assert judgement.effective_sample_size == pytest.approx(weight.sum() ** 2 / (weight**2).sum())


@pytest.mark.parametrize(("policy", "truth"), [("random", 0.2), ("fixed:b", 0.2), ("fixed:a", 0.4)])
def test_every_estimate_finds_the_true_rate_in_a_skewed_log(policy, truth):
    judgement = judge(log_of(20_000, SKEWED), policy)
    assert judgement.reliable and judgement.replay is None
    assert all(holds(each, truth) and width(each) < 0.05 for each in judgement.estimates().values())


@pytest.mark.parametrize("segments", [1, 90])
def test_a_long_log_gives_the_same_estimates_in_any_order(segments):
    segment = (pl.col("impression_id").cast(int) % segments).cast(str)
    log = slates_of(15_000, seen=(1, 0.5, 0.25)).with_columns(segment=segment)
    in_order, shuffled = (
        [astuple(estimate) for estimate in judge(each, "fixed:b,a,c").estimates().values()]
        for each in (log, log.sample(fraction=1, shuffle=True, seed=0))
    )
    assert np.allclose(in_order, shuffled, rtol=1e-9, atol=0)


def test_a_standard_error_from_moments_is_that_of_the_residuals():
    trials, clicks = figures = np.random.default_rng(0).poisson([[5], [1]], (2, 300)).astype(float)
    rate = clicks.sum() / trials.sum()
    error = np.std(clicks - rate * trials, ddof=1) * math.sqrt(300) / trials.sum()
    moments = Moments.pooled([Moments.of(figures[:, :100]), Moments.of(figures[:, 100:])])
    assert moments.ratio(Figure.REWARD, Figure.TRIALS) == pytest.approx((rate, error))


def test_the_reward_model_narrows_the_interval():
    judgement = judge(log_of(20_000), "fixed:a")
    assert width(judgement.dr) < 0.9 * width(judgement.ips)


def test_no_trial_is_judged_by_a_model_that_saw_its_impression():
    log = slates_of(300).with_columns(segment=pl.col("impression_id").str.tail(1))
    flipped = log.with_columns(pl.col("click") ^ (pl.col("impression_id") == "0"))
    before, after = (
        RewardModel(traffic_of(each, [], [])).predicted(slice(None)) for each in (log, flipped)
    )
    assert before[:2].tolist() == after[:2].tolist()
    assert before[2:].tolist() != after[2:].tolist()


def test_replay_of_a_fixed_order_is_the_rate_of_the_rows_that_match_it():
    log = log_of()
    assert judge(log, "fixed:b").replay.value == pytest.approx(log.filter(arm="b")["click"].mean())


def test_the_same_arms_in_another_order_earn_another_rate():
    policies = evaluation_of(slates_of(), "fixed:a,c", "fixed:c,a").policies
    assert holds(policies["fixed:a,c"].dr, (0.4 + 0.1 / 4) / 2)
    assert holds(policies["fixed:c,a"].dr, (0.1 + 0.4 / 4) / 2)
    assert [each.best for each in policies.values()] == [True, False]


@pytest.mark.parametrize(
    "position", [pl.col("position") + 1, pl.col("position") + 2, pl.col("position") * 10 + 10, None]
)
def test_slots_may_count_from_one_have_gaps_or_follow_the_rows(position):
    log = slates_of(500)
    other = log.drop("position") if position is None else log.with_columns(position)
    assert judge(other, "fixed:a,c") == judge(log, "fixed:a,c")


@pytest.mark.parametrize(("first", "is_noted"), [(0, False), (1, False), (2, True)])
def test_positions_that_are_never_filled_are_noted(first, is_noted):
    log = slates_of(500).with_columns(pl.col("position") + first)
    assert any("never filled" in note for note in evaluation_of(log, "random").notes) == is_noted


@pytest.mark.parametrize("from_zero", [1, 1500])
def test_lists_that_are_numbered_in_two_ways_judge_no_order(from_zero):
    from_one = pl.col("impression_id").cast(int) >= from_zero
    log = slates_of().with_columns(pl.col("position") + from_one)
    random, *orders = evaluation_of(log, "random", "fixed:a,b,c", "thompson").policies.values()
    assert random.reliable
    assert all(f"position 0 only {from_zero:,}, so" in order.reason for order in orders)


def test_lists_of_many_lengths_are_not_taken_for_misnumbered():
    short = (pl.col("position") == 1) & (pl.col("impression_id").cast(int) % 3 > 0)
    assert judge(slates_of().filter(~short), "fixed:a,c").reliable


def test_a_repeated_trial_counts_once_and_keeps_its_click():
    log = slates_of(500)
    repeated = pl.concat([log.with_columns(click=False), log, log[:10]])
    evaluation = evaluation_of(repeated, "fixed:a,c")
    assert evaluation.policies == evaluation_of(log, "fixed:a,c").policies
    assert evaluation.notes == ["Rows left out as repeats of a trial: 1,010."]


def test_trials_of_one_impression_are_not_taken_as_independent():
    log = slates_of(2000, seen=(1,) * 4).with_columns(pl.col("click").first().over("impression_id"))
    together, apart = (judge(each, "random").ips for each in (log, log.drop("impression_id")))
    assert width(together) == pytest.approx(2 * width(apart), rel=0.05)


def test_each_experiment_has_its_own_candidates():
    home = log_of(3000, SKEWED)
    search = log_of(1000, (0.5, 0.5, 0, 0)).with_columns(experiment=pl.lit("search"))
    pooled = judge(pl.concat([home, search]), "random")
    parts = 0.75 * judge(home, "random").ips.value + 0.25 * judge(search, "random").ips.value
    assert pooled.reliable and pooled.ips.value == pytest.approx(parts)


def test_the_user_may_name_the_candidates():
    judgement = judge(log_of(), "random", candidates=["a", "b"])
    assert judgement.reliable and holds(judgement.dr, 0.3)


def test_lists_in_the_callers_own_order_are_left_out():
    log = log_of().with_columns(policy=pl.lit("thompson"))
    held_out = log_of(seed=1).with_columns(
        impression_id="h" + pl.col("impression_id"),
        propensity=pl.lit(None, pl.Float64),
        policy=pl.lit("holdout"),
    )
    assert judge(pl.concat([log, held_out]), "random") == judge(log, "random")


@pytest.mark.parametrize(
    ("log", "policy", "reason"),
    [
        (log_of(50), "random", "50 of the 100 impressions needed"),
        (log_of().with_columns(click=False), "random", "0 of the 10 clicks needed"),
        (log_of(chances=(0.985, 0.005, 0.005, 0.005)), "fixed:b", "too small"),
        (log_of(), "fixed:z", "never showed 100% .* arm 'z'"),
        (
            log_of(chances=SKEWED).with_columns(pl.col("propensity") / 2),
            "random",
            r"average (1\.9|2)",
        ),
        (log_of(chances=SKEWED).with_columns(propensity=1.0), "random", "no chance"),
    ],
)
def test_a_log_that_cannot_tell_says_why(log, policy, reason):
    judgement = judge(log, policy)
    assert (judgement.reliable, judgement.verdict, judgement.best) == (False, "cannot tell", False)
    assert re.search(reason, judgement.reason)


def test_an_arm_that_was_only_ever_in_another_slot_has_no_support():
    log = slates_of().filter((pl.col("arm") == "a") == (pl.col("position") == 0))
    log = log.with_columns(propensity=pl.when(arm="a").then(1.0).otherwise(1 / 3))
    assert "arm 'b' in slot 1 of 2" in judge(log, "fixed:b,c").reason


def test_support_that_some_versions_lacked_is_noticed_and_widens_the_interval():
    later = log_of(chances=(0, 0.5, 0.25, 0.25), seed=1)
    log = pl.concat([log_of(), later.with_columns(impression_id="l" + pl.col("impression_id"))])
    judgement = judge(log, "fixed:a")
    assert judgement.effective_sample_size > 900
    assert re.search(r"no chance, or next to none, to about (4[89]|5[012])%", judgement.reason)
    assert judgement.ips.value < 0.25 and judgement.ips.high > 0.38


@pytest.mark.parametrize(("policy", "observed"), [("fixed:new,b", 0.2 / 10), ("fixed:b,new", 0.2)])
def test_an_arm_never_shown_may_earn_from_nothing_to_the_best_rate_of_its_slot(policy, observed):
    best = 0.4 if policy == "fixed:new,b" else 0.4 / 10
    for estimate in judge(slates_of(20_000, seen=(1, 0.1)), policy).estimates().values():
        assert holds(estimate, observed / 2) and holds(estimate, (observed + best) / 2)
        assert estimate.low > observed / 2 - 0.02


def test_a_policy_with_nothing_in_common_with_the_log_could_earn_anything():
    judgement = judge(log_of(), "fixed:z")
    assert math.isnan(judgement.snips.value)
    assert {(each.low, each.high) for each in judgement.estimates().values()} == {(0, 1)}


@pytest.mark.parametrize("rival", ["fixed:z", "fixed:a,b"])
def test_no_winner_is_named_beside_a_policy_that_might_be_as_good(rival):
    policies = evaluation_of(log_of(), "fixed:a", rival).policies
    assert policies["fixed:a"].verdict == "better than the log"
    assert not any(each.best for each in policies.values())


@pytest.mark.parametrize(
    ("log", "policy", "cause"),
    [
        (log_of().with_columns(policy=pl.lit("paused")), "random", "held out or paused"),
        (log_of().clear(), "random", "no trials"),
        (slates_of(), "fixed:a", "2 slots to fill"),
    ],
)
def test_a_log_that_cannot_be_weighed_is_refused(log, policy, cause):
    with pytest.raises(BanditError, match=cause):
        judge(log, policy)


def test_intervals_cover_the_true_rate_on_logs_written_by_the_ranker():
    policies = ["fixed:e,a,h", "thompson"]
    found = measure("epsilon-greedy:epsilon=0.3", policies, runs=20, impressions=600, refreshes=4)
    for figures in found.values():
        assert min(figures[name].mean() for name in ("ips", "snips", "dr")) >= 0.9
        assert np.median(figures["dr high"] - figures["dr low"]) < 0.2
