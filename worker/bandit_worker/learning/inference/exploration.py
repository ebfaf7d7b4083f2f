"""From honest posteriors to the draws that the default policy ranks by.

Thompson sampling explores as if every arm stayed for ever and every click came at once. Here an
arm's draws centre on an index: its mean, plus what trying it is worth to the decisions that can
still use the answer. That is the idea of Gittins's index, in a closed form.
"""

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Table
from bandit_worker.learning.inference.rates import Rates

_BOLDNESS = 0.5
_DEVIATIONS_TO_FIRST = 2.5  # so that a draw seldom passes the index of the very next trial
_DECIDING_WIDTH = 2.5  # in posterior deviations
_LEAST_NOISE = 0.3  # in posterior deviations, so that close arms share traffic and swap slots


@dataclass(frozen=True)
class Outlook(Table):
    """Trials that have not been learned from yet, for each arm."""

    pending: Floats  # shown, their clicks still on their way
    batch: Floats  # could be shown before the next ranking
    horizon: Floats  # could be shown in all, if the arm proved best


def draws(rates: Rates, outlook: Outlook) -> Rates:
    """An arm's index falls with every trial it gets, so the draws span its fall over a batch.

    The arm then wins about as many requests as it takes to bring it level with its rivals.
    """
    mean, committed = rates.mean, rates.strength + outlook.pending
    first = _index(mean, committed, outlook.horizon)
    middle = _index(mean, committed + outlook.batch / 2, outlook.horizon)
    noise = np.hypot((first - middle) / _DEVIATIONS_TO_FIRST, _LEAST_NOISE * rates.deviation)
    # Never wider than a flat Beta, whose draws would otherwise pile up at 0 and 1.
    return Rates.around(middle, np.maximum(middle * (1 - middle) / noise**2, 2))


def deciding_draws(rates: Rates) -> Rates:
    """For a test that is to end: wider than the posterior, so that close rivals stay on show.

    A verdict needs about as many trials of the runner-up as of the leader, and few of the rest.
    """
    return Rates.around(rates.mean, np.maximum(rates.strength / _DECIDING_WIDTH**2, 2))


def _index(mean: Floats, strength: Floats, horizon: Floats) -> Floats:
    """Bernstein's upper bound, at a confidence that grows with the horizon.

    Its second term is for skew: an arm with few clicks may be far better than it looks.
    """
    confidence = _BOLDNESS * np.log1p(horizon / (2 * strength)) / (strength + 1)
    bonus = np.sqrt(confidence * mean * (1 - mean)) + confidence * np.maximum(1 - 2 * mean, 0)
    index: Floats = mean + (1 - mean) * np.tanh(bonus / (1 - mean + 1e-15))  # stays below 1
    return index
