"""Headline tests in a closed loop. Each lasts two hours, and clicks take ten seconds on average."""

from dataclasses import dataclass

import numpy as np

from bandit_worker import Learner, Ranker, Settings
from tests.learning.evidence import HOUR, evidence, trials


@dataclass
class Endings:
    decided: int = 0
    wrong: int = 0  # with a winner more than 5% below the best
    lost: float = 0.0  # clicks, also after the verdict


def run_tests(all_rates, impressions, refreshes, seed, **settings):
    rng, endings = np.random.default_rng(seed), Endings()
    settings = Settings(defaults={"winner_at": 0.95, **settings})
    for rates in all_rates:
        winner, shown = _run(rates, impressions // refreshes, refreshes, settings, rng)
        endings.lost += shown @ (rates.max() - rates)
        if winner is not None:
            endings.decided += 1
            endings.wrong += rates[int(winner)] < 0.95 * rates.max()
    return endings


def _run(rates, batch, refreshes, settings, rng):
    """The winner, and each arm's impressions."""
    seed, arms = int(rng.integers(2**31)), range(len(rates))
    learner, ranker, shown = Learner(settings, seed), Ranker(seed), np.zeros(len(rates))
    for refresh in range(refreshes):
        shares = ranker.chances("home", arms, 1)[0]
        if verdict := learner.verdicts.get("home"):
            return verdict.arm, shown + shares * batch * (refreshes - refresh)
        arm = rng.choice(len(rates), batch, p=shares)
        shown += np.bincount(arm, minlength=len(rates))
        at = (refresh + np.sort(rng.random(batch))) * 2 * HOUR / refreshes
        served = trials(arm, at, rank=arm)
        learner.absorb(evidence(served, rng.random(batch) < rates[arm], rng.exponential(10, batch)))
        ranker.apply(learner.publish())
    return (verdict.arm if (verdict := learner.verdicts.get("home")) else None), shown
