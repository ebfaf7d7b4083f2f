import json

import numpy as np
import polars as pl
import pytest

from bandit_worker.errors import BanditError
from bandit_worker.offline.evaluation.contenders import Contender
from bandit_worker.offline.evaluation.traffic import traffic_of
from bandit_worker.offline.evaluation.walk import Walk, WalkOptions
from bandit_worker.settings import Settings
from bandit_worker.settings.loading import validate_settings
from tests.evaluation.logs import evaluation_of, judge, log_of, slates_of, times

LEARNERS = ["thompson", "epsilon-greedy", "explore-first:explore_trials=400", "ucb1", "ucb2"]


def chances_by_row(log, policy="epsilon-greedy:epsilon=0.5"):
    settings = Contender.named(policy).settings(Settings(), "home")
    walk = Walk(traffic_of(log, [], []), settings, WalkOptions(refreshes=len(log)), replay=False)
    found = {row: each.chances.tolist() for each in walk.choices() for row in each.rows}
    return [found[row] for row in range(len(log))]


@pytest.mark.parametrize("policy", [*LEARNERS, "linucb"])
def test_every_learning_policy_beats_a_uniform_log(policy):
    judgement = judge(log_of(8000), policy)
    assert judgement.verdict == "better than the log"
    assert 0.25 < judgement.dr.value < 0.43
    assert 0.22 < judgement.replay.value < 0.43


@pytest.mark.parametrize("policy", ["thompson", "ucb1"])
def test_no_choice_depends_on_a_click_at_or_after_its_own_time(policy):
    log = log_of(120).with_columns(ts=times(np.arange(120) // 30))
    flipped = log.with_columns(pl.col("click") ^ (pl.int_range(120) >= 60))
    before, after = chances_by_row(log, policy), chances_by_row(flipped, policy)
    assert before[:90] == after[:90]
    assert before[90:] != after[90:]


def test_no_choice_depends_on_its_own_impression_even_if_its_rows_differ_in_time():
    log = slates_of(20).with_columns(click=False, ts=times(np.arange(40) // 2 + [0, 7] * 20))
    flipped = log.with_columns(click=pl.col("impression_id") == "0")
    before, after = chances_by_row(log), chances_by_row(flipped)
    assert before[:16] == after[:16]
    assert before[16:] != after[16:]


def test_the_order_of_the_files_rows_does_not_matter():
    log = slates_of(500)
    ordered, shuffled = (
        judge(x, "thompson") for x in (log, log.sample(fraction=1, shuffle=True, seed=0))
    )
    assert shuffled.learned_from == ordered.learned_from
    assert shuffled.dr.value == pytest.approx(ordered.dr.value)


def test_a_policy_does_not_get_the_logs_exploration_for_nothing():
    judgement = judge(log_of(), "epsilon-greedy:epsilon=0")
    assert judgement.learned_from < 0.3 * 4000


def test_a_policy_that_the_log_held_back_is_not_called_worse():
    judgement = judge(log_of(8000, (0.85, 0.05, 0.05, 0.05)), "epsilon-greedy:epsilon=1")
    assert judgement.dr.high < 0.3 and judgement.verdict == "cannot tell"
    assert "could learn from only" in judgement.reason


def test_no_winner_is_named_over_a_policy_that_the_log_held_back():
    evaluation = evaluation_of(log_of(20_000), "fixed:a", "epsilon-greedy:epsilon=0.6")
    fixed, learner = evaluation.policies.values()
    assert learner.reliable and learner.dr.high < fixed.dr.low and not fixed.best
    assert "so live it may earn more" in evaluation.notes[0]


def test_a_policy_that_was_held_back_may_still_win():
    assert evaluation_of(log_of(8000), "thompson", "random").policies["thompson"].best


def test_a_log_of_one_moment_cannot_judge_learning():
    judgement = judge(log_of().with_columns(pl.col("ts").first()), "thompson")
    assert judgement.reason == "the policy had no earlier trials to learn from"


def test_a_log_without_times_is_walked_in_the_files_order():
    assert judge(log_of().drop("ts", "impression_id"), "thompson").dr.value > 0.33


@pytest.mark.parametrize(("policy", "column"), [("thompson", "segment"), ("linucb", "context")])
def test_a_policy_is_told_the_segment_and_the_context(policy, column):
    log = log_of(6000, (0.5, 0.5, 0, 0))
    taste = np.random.default_rng(1).choice(["a", "b"], len(log))
    log = log.with_columns(click=pl.col("arm") == pl.Series(taste))
    told = taste if column == "segment" else [json.dumps({"likes": arm}) for arm in taste]
    assert judge(log, policy).dr.value < 0.6
    assert judge(log.with_columns(pl.Series(column, told)), policy).dr.value > 0.9


def test_parameters_come_from_the_name_and_then_from_the_experiments_settings():
    home = {"policy": "epsilon-greedy", "epsilon": 0.3, "half_life": "1d", "holdout": 0.5}
    configured = validate_settings({"experiments": {"home": home}})

    def chosen(name):
        return Contender.named(name).settings(configured, "home").experiment("home")

    assert (chosen("epsilon-greedy").epsilon, chosen("epsilon-greedy").holdout) == (0.3, 0)
    assert chosen("epsilon-greedy:epsilon=decaying").epsilon == "decaying"
    assert chosen("thompson").half_life.days == 1
    thompson = chosen("thompson:prior=[1,99],half_life=2d")
    assert (thompson.prior, thompson.half_life.days) == ((1, 99), 2)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("thomson", "choose from thompson"),
        ("fixed:a,a", "each arm once"),
        ("ucb1:epsilon=0.1", "epsilon is a setting of epsilon-greedy"),
        ("epsilon-greedy:epsilon=2", "setting epsilon: .* less than or equal to 1"),
        ("thompson:speed=2", "unknown setting speed"),
        ("epsilon-greedy:0.1", "as in epsilon-greedy:epsilon=0.2"),
    ],
)
def test_a_mistaken_policy_is_explained(name, cause):
    with pytest.raises(BanditError, match=cause):
        Contender.named(name)


def test_default_is_judged_with_the_context_and_not_misled_by_noise_in_it():
    rng, log = np.random.default_rng(1), log_of(8000)
    likes = rng.choice(["a", "b"], len(log))
    log = log.with_columns(
        click=rng.random(len(log)) < np.where(log["arm"].to_numpy() == likes, 0.5, 0.05),
        context=pl.Series(
            [json.dumps({"likes": arm, "id": str(n)}) for n, arm in enumerate(likes)]
        ),
    )
    assert (
        judge(log, "thompson").dr.value
        > 0.4
        > 0.32
        > judge(log.drop("context"), "thompson").dr.value
    )


def test_default_is_offered_the_logs_usual_order_and_relevance():
    usual = {"a": 3, "b": 2, "c": 0, "d": 1}
    log = log_of(20).with_columns(click=False, candidate_rank=pl.col("arm").replace_strict(usual))
    log = log.with_columns(relevance=100.0 ** -pl.col("candidate_rank"))
    first = chances_by_row(log, "thompson")[-1][0]
    assert first[2] > 0.9
    personal = log.with_columns(candidate_rank=pl.int_range(20))
    told = [
        any("caller's order" in note for note in evaluation_of(each, "thompson").notes)
        for each in (log, personal)
    ]
    assert told == [False, True]
