"""The best rates so far, except that a share of the lists is shuffled.

Sutton and Barto (2018), "Reinforcement Learning: An Introduction", section 2.2.
"""

import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from bandit_worker.arrays import Floats
from bandit_worker.policies.arms import Arms
from bandit_worker.policies.policy import ExperimentState, Policy, Request, best_first
from bandit_worker.policies.slates import SlateSource


class EpsilonGreedy(Policy, frozen=True, tag="epsilon-greedy"):
    """Sorts by the reward per trial, and with chance `epsilon` shuffles the leaders."""

    epsilon: Annotated[float, Meta(ge=0, le=1, description="The chance of exploring, as of now.")]
    among: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="How many of the best arms are shuffled; null for all."),
    ] = None

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        epsilon = state.settings.epsilon
        if epsilon == "decaying":
            epsilon = 1 / (1 + math.log(state.decisions + 1))
        return cls(epsilon, state.settings.explore_among)

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        rates = arms.reward_rate
        if rng.random() < self.epsilon:
            leaders = np.lexsort((rng.random(len(arms)), -rates))[: self.among]
            rates[leaders] = rates.max(initial=1) * (2 - rng.random(len(leaders)))  # above any
        return rates

    def slates(self, request: Request) -> SlateSource:
        rates = request.knowledge.arms(request.names).reward_rate
        return best_first(rates, request, self.epsilon, self.among)
