"""Where each arm stands now in age and in the caller's advice, against where it was tried."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.learning.inference.corrections import Corrections
from bandit_worker.learning.inference.effects import bounded_exp
from bandit_worker.learning.state.keys import padded

# How far an arm's ageing may be from the fitted one, as a share of it. Arms differ, and the fit is
# too mild for those that go unshown, since it is those that age slowly that stay in view.
_SPEED_SPREAD = 0.6


@dataclass(frozen=True)
class Circumstances:
    """One row for each arm that is held. Those after them are new."""

    ageing: Floats  # the logarithm of what age has done to its rate
    advice: Floats  # rows x 2: the logarithms of its usual place and relevance
    factor: Floats  # what both do to its rate
    doubt: Floats  # the variance, over the squared mean, that its rate has gained unseen

    @classmethod
    def of(cls, corrections: Corrections, size: int) -> Circumstances:
        effects, rows = corrections.effects, corrections.rows

        def total(column: Floats) -> Floats:
            return padded(corrections.by_arm(column * corrections.kept), size)

        trials, age = total(rows.trials), padded(corrections.ages_now(), size)
        tried_at = (total(rows.hours) + 1e-6 * age) / (trials + 1e-6)
        ageing, advice = effects.ageing(age), np.zeros((size, 2))
        moved = ageing - effects.ageing(tried_at)
        if rows.has_advice:
            sums = np.column_stack([total(column) for column in rows.moments.T[:2]])
            overall = sums.sum(axis=0) / max(trials.sum(), 1e-300)
            tried_with = (sums + 1e-6 * overall) / (trials[:, None] + 1e-6)
            # Callers often order by age, and say nothing of an arm while it is not shown.
            advice = tried_with + np.outer(age - tried_at, _advice_per_hour(corrections))
            advice = advice.clip([0, tried_with[:, 1].min()], tried_with.max(axis=0))
            moved += (advice - tried_with) @ effects.advice_weights
        factor = bounded_exp(ageing + advice @ effects.advice_weights)
        return cls(ageing, advice, factor, np.expm1(np.minimum((_SPEED_SPREAD * moved) ** 2, 2)))


def _advice_per_hour(corrections: Corrections) -> Floats:
    """The slope of each kind of advice on age, within arms."""
    rows = corrections.rows
    mean_age = corrections.by_arm(rows.hours) / np.maximum(corrections.by_arm(rows.trials), 1e-300)
    older = rows.ages - mean_age[rows.arm]
    return older @ rows.moments[:, :2] / (older**2 @ rows.trials + 1)
