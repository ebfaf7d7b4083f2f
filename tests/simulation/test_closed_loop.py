"""The default policy and LinUCB, through the real Learner and Ranker."""

from functools import partial

import numpy as np
import pytest

from bandit_worker import ArmPrior, Controls, Settings
from bandit_worker.offline.simulation.comparison import compare
from bandit_worker.offline.simulation.playing import EXPERIMENT, Bandit, OwnOrder, play
from bandit_worker.offline.simulation.scenario import Scenario


def bandit(**defaults):
    return partial(Bandit, Settings(defaults=defaults))


def regrets(scenario, seeds=1, **agents):
    performances = compare(scenario, agents, range(seeds)).performances()
    return {name: own.regret.mean for name, own in performances.items()}


def shares(agent, rates_at, steps, step_s=60):
    """For each step, the share of its requests that got arm b."""
    rng, found = np.random.default_rng(0), []
    for step in range(steps):
        impressions, clicks = [], []
        for request in range(200):
            ranking = agent.ranker.rank(EXPERIMENT, ["a", "b"], k=1)
            ts = 1_750_000_000 + (step + request / 200) * step_s
            impressions.append(ranking.impression(f"{step}-{request}", ts))
            if rng.random() < rates_at(step)[ranking.arms[0]]:
                clicks.append(ranking.click(ranking.arms[0], ts))
        agent.learn(impressions, clicks, [])
        found.append(np.mean([shown["arms"] == ["b"] for shown in impressions]))
    return np.array(found)


def test_linucb_and_the_default_are_ahead_of_every_context_free_policy_where_context_matters():
    scenario = Scenario(arms=4, click_rate=0.15, interests=4, requests=3000, refreshes=15)
    free = ["random", "epsilon-greedy", "ucb1", "ucb2"]
    agents = {policy: bandit(policy=policy) for policy in [*free, "linucb", "thompson"]}
    found = regrets(
        scenario, 2, **agents, explore_first=bandit(policy="explore-first", explore_trials=400)
    )
    assert max(found.pop("linucb"), found.pop("thompson")) < 0.6 * min(found.values())


def test_default_loses_less_than_the_textbook_forms_among_short_lived_arms():
    scenario = Scenario(
        arms=40,
        click_rate=0.06,
        slots=(1, 0.5, 0.2),
        arm_lifetime="1h",
        click_delay="2m",
        requests=8000,
        refreshes=40,
    )
    found = regrets(
        scenario, default=bandit(), flat=bandit(prior=(1, 1)), tuned=bandit(prior=(1, 19))
    )
    assert found.pop("default") < 0.85 * min(found.values())


def test_default_recovers_after_the_best_arm_changes():
    def rates_at(step):
        return {"a": 0.2, "b": 0.1 if step < 20 else 0.3}  # the leader itself never gets worse

    found = shares(bandit(half_life="1d")(0), rates_at, steps=50, step_s=6 * 3600)
    assert found[10:20].mean() < 0.15
    assert found[-10:].mean() > 0.85


def test_default_does_not_lock_on_to_an_early_winner():
    def rates_at(step):
        return {"a": 0.2, "b": 0.3 if step else 0.13}  # b has a run of bad luck

    assert shares(bandit()(0), rates_at, steps=40)[-5:].mean() > 0.9


def test_wrong_prior_is_followed_at_first_and_then_overcome():
    agent = bandit()(0)
    priors = {"a": ArmPrior(0.2, 50), "b": ArmPrior(0.001, 100)}
    agent.learner.control(EXPERIMENT, Controls(priors=priors))
    agent.ranker.apply(agent.learner.publish())
    found = shares(agent, lambda step: {"a": 0.1, "b": 0.25}, steps=40)
    assert found[0] < 0.05
    assert found[-5:].mean() > 0.9


def test_learner_counts_the_clicks_that_came_in_time_and_no_others():
    def clicks(delay):
        agent = bandit()(0)
        scenario = Scenario(rates=(1, 1), click_delay=delay, requests=200, refreshes=4)
        assert sum(step.expected_clicks for step in play(scenario, agent, 0)) == pytest.approx(200)
        return agent.learner.model.beliefs(EXPERIMENT).clicks.sum()

    assert clicks("0s") == 200
    assert 50 < clicks("30m") < 120  # half miss the window, and the last ones the end


@pytest.mark.parametrize("gives_relevance", [False, True])
def test_default_keeps_up_with_a_personal_recommender(gives_relevance):
    personal = {
        "personal_spread": 0.8,
        "recommender_knows": 0.7,
        "gives_relevance": gives_relevance,
    }
    scenario = Scenario(click_rate=0.05, spread=0.1, requests=8000, refreshes=40, **personal)
    found = regrets(
        scenario, default=bandit(), own=lambda seed: OwnOrder(), flat=bandit(prior=(1, 19))
    )
    assert found["default"] < min(1.5 * found["own"], 0.5 * found["flat"])
