"""Whether an experiment has found its winner, and how its arms stand.

A posterior chance means the same whenever it is read, provided that the prior is no bolder than
the world. The policy's own is wide, so that it explores, and a lucky start would pass under it.
So a verdict goes by the contest, which has a sceptical one.
"""

from collections.abc import Collection

import numpy as np
from scipy.special import log_ndtr

from bandit_worker.arrays import Floats
from bandit_worker.controls import Standing
from bandit_worker.learning.inference.contest import Contest
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.reports.rivals import chance_best, rivals
from bandit_worker.learning.reports.summary import lift_of

_AS_GOOD = 0.975  # of the best arm's rate
_FEWEST_CLICKS = 10
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def has_clear_leader(estimates: Estimates) -> bool:
    """A quick look, without which no verdict is likely."""
    rates = estimates.rewards(estimates.rates)[estimates.live]
    if len(rates) < 2:
        return False
    top = rates[rates.mean.argsort()[-2:]]
    return bool(top.mean[1] - _AS_GOOD * top.mean[0] > np.hypot(*top.deviation))


def proven_winner(estimates: Estimates, blocked: Collection[str], chance: float) -> str | None:
    """The leader, if with that `chance` it is best or as good as makes no difference."""
    if estimates.settings.goal != "clicks" and estimates.worth is None:
        return None
    contest = Contest.of(estimates, rivals(estimates, blocked))
    if contest.clicks.sum() < _FEWEST_CLICKS:
        return None
    logs, covariance = contest.log_rates()
    if (worth := estimates.worth) is not None:
        logs += np.log(worth.mean[contest.arms])
        covariance += np.diag(np.log1p(worth.variance[contest.arms]))
    is_proven = _chance_as_good(logs, covariance, leader := int(logs.argmax())) >= chance
    return estimates.names[contest.arms[leader]] if is_proven else None


def standing_of(
    estimates: Estimates, blocked: Collection[str], rng: np.random.Generator, arm: str | None
) -> Standing | None:
    """Of `arm`, or else of the leader. None if nothing is known of it."""
    rows, mean = rivals(estimates, blocked), estimates.rewards(estimates.rates).mean
    met = Contest.of(estimates, rows).arms
    rows = met if len(met) else rows[estimates.impressions[rows] > 0]
    chances = chance_best(estimates, rows, rng)
    if arm is None and len(rows):
        row = int(rows[np.lexsort((mean[rows], chances[rows]))[-1]])
    elif arm is not None and arm in estimates.names:
        row = estimates.names.index(arm)
    else:
        return None
    others, lift = rows[rows != row], lift_of(estimates)
    lead = float(mean[row] / mean[others].max() - 1) if len(others) else None
    return Standing(estimates.names[row], chances.item(row), lead, lift.estimate if lift else None)


def _chance_as_good(logs: Floats, covariance: Floats, leader: int) -> float:
    """By quadrature, as a chance found by draws would pass by luck.

    Its leads over the others share its own error, and are taken to be independent apart from that.
    """
    others = np.arange(len(logs)) != leader
    own = covariance[leader, others]
    between = covariance[leader, leader] - own - own[:, None] + covariance[np.ix_(others, others)]
    variance = np.diag(between)
    shared = np.clip(between.min(), 0, 0.8 * variance.min())
    margin = logs[leader] - logs[others] - np.log(_AS_GOOD) + np.sqrt(shared) * _NODES[:, None]
    ahead_of_all = np.exp(log_ndtr(margin / np.sqrt(variance - shared)).sum(axis=1))
    return float(np.average(ahead_of_all, weights=_NODE_WEIGHTS))
