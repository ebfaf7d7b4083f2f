"""Optimism about a linear model of clicks on the context, one model an arm.

Li, Chu, Langford and Schapire (2010), "A contextual-bandit approach to personalized news article
recommendation", algorithm 1.
"""

from collections.abc import Hashable
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from bandit_worker.arrays import Floats
from bandit_worker.events.context import Context
from bandit_worker.policies.arms import Arms, upper_triangle
from bandit_worker.policies.policy import ExperimentState, Knowledge, Policy, Request, best_first
from bandit_worker.policies.slates import SlateSource

DEFAULT_ALPHA = 0.5  # the most that a click's standard deviation can be


class LinUcb(Policy, frozen=True, tag="linucb"):
    """Sorts by theta . x + alpha sqrt(x' inverse x), where x holds the context's features."""

    alpha: Annotated[float, Meta(gt=0, description="The weight of uncertainty.")]

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        return cls(state.settings.alpha or DEFAULT_ALPHA)

    def viewer_key(self, knowledge: Knowledge, context: Context) -> Hashable | None:
        return None if context else ()

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        """The bounds for a viewer without context, whose only feature is the first: a constant."""
        return self._bounds(arms, np.eye(1, arms.theta.shape[1])[0])

    def slates(self, request: Request) -> SlateSource:
        x = request.knowledge.feature_values(request.context)
        return best_first(self._bounds(request.knowledge.arms(request.names), x), request)

    def _bounds(self, arms: Arms, x: Floats) -> Floats:
        # Each entry above the diagonal stands for its mirror image too.
        products = upper_triangle(2 * np.outer(x, x) - np.diag(x * x))
        # Unlike BLAS, einsum rounds alike in every row, so that equal arms tie.
        variance = np.einsum("ij,j->i", arms.inverse, products)
        mean: Floats = np.einsum("ij,j->i", arms.theta, x)
        deviation: Floats = np.sqrt(np.maximum(variance, 0))
        return mean + self.alpha * deviation
