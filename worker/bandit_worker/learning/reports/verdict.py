"""Whether an experiment has found its winner, and how its arms stand.

A posterior chance means the same whenever it is read, provided that the prior is no bolder than
the world. The policy's own is wide, so that it explores, and a lucky start would pass under it.
So a verdict has a sceptical prior of its own.
"""

from collections.abc import Collection

import numpy as np
from scipy.special import log_ndtr

from bandit_worker.controls import ArmPrior, Standing
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.reports.rivals import chance_best, rivals
from bandit_worker.learning.reports.summary import lift_of

_AS_GOOD = 0.975  # of the best arm's rate
_USUAL_SPREAD = 0.17  # of the arms' rates, over their mean
_FEWEST_CLICKS = 10
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(31)


def proven_winner(estimates: Estimates, blocked: Collection[str], chance: float) -> str | None:
    """The leader, if with that `chance` it is best or as good as makes no difference."""
    awaits_conversions = estimates.settings.goal != "clicks" and estimates.worth is None
    rows = rivals(estimates, blocked)
    if awaits_conversions or len(rows) < 2 or estimates.clicks[rows].sum() < _FEWEST_CLICKS:
        return None
    mean = estimates.pooled.prior.mean
    prior = estimates.shared(ArmPrior(mean, (1 - mean) / (mean * _USUAL_SPREAD**2)))
    click_rates = prior.after(estimates.trials, estimates.clicks).blurred(estimates.own_doubt)
    rates = estimates.rewards(click_rates)[rows]
    leader = int(rates.mean.argmax())
    return estimates.names[rows[leader]] if _chance_as_good(rates, leader) >= chance else None


def standing_of(
    estimates: Estimates, blocked: Collection[str], rng: np.random.Generator, arm: str | None
) -> Standing | None:
    """Of `arm`, or else of the leader. None if nothing is known of it."""
    rows, mean = rivals(estimates, blocked), estimates.rewards(estimates.rates).mean
    chances = chance_best(estimates, rows, rng)
    if arm is None and len(rows):
        row = int(rows[np.lexsort((mean[rows], chances[rows]))[-1]])
    elif arm is not None and arm in estimates.names:
        row = estimates.names.index(arm)
    else:
        return None
    others, lift = rows[rows != row], lift_of(estimates)
    lead = float(mean[row] / mean[others].max() - 1) if len(others) else None
    return Standing(
        estimates.names[row], float(chances[row]), lead, lift.estimate if lift else None
    )


def _chance_as_good(rates: Rates, leader: int) -> float:
    """By quadrature over the leader's rate, as a chance found by draws would pass by luck.

    The cube root of such a rate is all but normal.
    """
    root, variance = np.cbrt(rates.mean), (rates.deviation / rates.mean) ** 2 / 9
    middle, deviation = root * (1 - variance), root * np.sqrt(variance)
    bar = (middle[leader] + deviation[leader] * _NODES) / np.cbrt(_AS_GOOD)
    below = log_ndtr((bar[:, None] - middle) / deviation)
    return float(np.average(np.exp(np.delete(below, leader, 1).sum(axis=1)), weights=_NODE_WEIGHTS))
