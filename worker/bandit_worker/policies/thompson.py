"""Draw a click rate for each arm from its posterior, and show the highest.

Thompson (1933), "On the likelihood that one unknown probability exceeds another in view of the
evidence of two samples"; Chapelle and Li (2011), "An empirical evaluation of Thompson sampling".
"""

from typing import ClassVar

import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.policies.arms import Arms
from bandit_worker.policies.policy import Policy, Request, uniformly
from bandit_worker.policies.slates import Pool, SlateSource


class Thompson(Policy, frozen=True, tag="thompson"):
    """Sorts by a draw from Beta(draw_alpha, draw_beta)."""

    reads_segments: ClassVar[bool] = True

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        return rng.beta(arms.draw_alpha, arms.draw_beta)

    def slates(self, request: Request) -> SlateSource:
        if request.multipliers is None and not request.knowledge.knows_any(request.names):
            return uniformly(request)
        draws = request.knowledge.draws(request.names)
        return Pool.of_draws(draws, request.k, request.multipliers)
