"""Every order alike: the baseline, and the log that off-policy estimates like best.

Li, Chu, Langford and Wang (2011), "Unbiased offline evaluation of contextual-bandit-based news
article recommendation algorithms", replay other policies on such a log.
"""

import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.policies.arms import Arms
from bandit_worker.policies.policy import Policy, Request, uniformly
from bandit_worker.policies.slates import SlateSource


class Random(Policy, frozen=True, tag="random"):
    """A uniformly random order."""

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        return rng.random(len(arms))

    def slates(self, request: Request) -> SlateSource:
        return uniformly(request)
