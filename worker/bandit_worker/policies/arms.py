"""What a policy knows about arms."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bandit_worker.arrays import Floats, Ints, Table


@dataclass(frozen=True)
class Arms(Table):
    name: NDArray[np.object_]
    impressions: Ints
    clicks: Ints
    earned: Floats  # in the goal's unit
    draw_alpha: Floats
    draw_beta: Floats
    theta: Floats  # arms x features; no features unless the policy is linucb
    inverse: Floats  # arms x the upper triangle of inverse(A), row by row

    @property
    def reward_rate(self) -> Floats:
        """What each arm has earned, over its own impressions; 0 where it has none."""
        return self.earned / np.maximum(self.impressions, 1)

    @property
    def click_rate(self) -> Floats:
        """Each arm's clicks over its own impressions; 0 where it has none."""
        return self.clicks / np.maximum(self.impressions, 1)


@dataclass(frozen=True)
class RequestTerms(Table):
    """How a request moves each arm's draws under the default policy, in any segment."""

    usual_rank: Floats
    usual_relevance: Floats
    tastes: Floats  # arms x the policy's `values`
    taste_spreads: Floats


def upper_triangle(matrices: Floats) -> Floats:
    rows, columns = np.triu_indices(matrices.shape[-1])
    return matrices[..., rows, columns]
