"""Optimism: each arm is taken to be as good as its counts still allow.

Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem",
figure 1.
"""

import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from bandit_worker.arrays import Floats
from bandit_worker.policies.arms import Arms
from bandit_worker.policies.policy import (
    UNTRIED_SCORE,
    ExperimentState,
    Policy,
    Request,
    best_first,
)
from bandit_worker.policies.slates import SlateSource


class Ucb1(Policy, frozen=True, tag="ucb1"):
    """Sorts by clicks / impressions + sqrt(2 ln(trials) / impressions), untried arms first."""

    trials: Annotated[int, Meta(ge=0, description="The experiment's trials so far.")]

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        return cls(state.trials)

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        return self._bounds(arms)

    def slates(self, request: Request) -> SlateSource:
        return best_first(self._bounds(request.knowledge.arms(request.names)), request)

    def _bounds(self, arms: Arms) -> Floats:
        bonus = np.sqrt(2 * math.log(max(self.trials, 1)) / np.maximum(arms.impressions, 1))
        return np.where(arms.impressions > 0, arms.click_rate + bonus, UNTRIED_SCORE)
