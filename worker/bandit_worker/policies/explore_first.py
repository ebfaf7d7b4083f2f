"""An A/B test: uniform for a number of trials, then the best rate so far.

Lattimore and Szepesvari (2020), "Bandit Algorithms", chapter 6, call it explore-then-commit. Here
the rates go on being updated, so a winner that turns out worse gives way.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from bandit_worker.arrays import Floats
from bandit_worker.policies.arms import Arms
from bandit_worker.policies.policy import ExperimentState, Policy, Request, best_first, uniformly
from bandit_worker.policies.slates import SlateSource


class ExploreFirst(Policy, frozen=True, tag="explore-first"):
    """A random order while exploring, then sorts by the reward per trial."""

    exploring: Annotated[bool, Meta(description="Whether `explore_trials` is yet to be reached.")]

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        return cls(exploring=state.trials < state.settings.explore_trials)

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        return rng.random(len(arms)) if self.exploring else arms.reward_rate

    def slates(self, request: Request) -> SlateSource:
        if self.exploring:
            return uniformly(request)
        return best_first(request.knowledge.arms(request.names).reward_rate, request)
