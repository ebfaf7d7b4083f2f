"""Logged lists, each set against those that other visits got at the same point.

If lists do not depend on the viewer, the difference between a list and its rivals is luck. So
whatever follows from that difference is the list's doing, and not the viewer's.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, sum_by
from bandit_worker.offline.listwise.episodes import MAX_HORIZON, Episodes, Steps
from bandit_worker.offline.listwise.state import State

Describe = Callable[[State, Ints], Floats]  # from states and lists to [lists, features]

MOST_TRIALS = 600_000  # in one regression
_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
RIVAL_NOISE = 1 + 1 / len(_NEIGHBOURS)  # a contrast's variance, over that of its list alone


@dataclass(frozen=True)
class Contrasts:
    episodes: Episodes
    impressions: Ints
    steps: Steps
    rivals: list[Ints]  # each [impressions, slots]

    @classmethod
    def among(cls, episodes: Episodes, visits: Mask, rng: np.random.Generator) -> Self:
        order = episodes.by_depth
        places = np.flatnonzero(visits[episodes.visit_of[order]])
        if len(places) > (most := MOST_TRIALS // episodes.slots):
            places = np.sort(rng.choice(places, most, replace=False))
        # From any visit, to be as near in time as can be: a bandit's lists change as it learns.
        rivals = [episodes.lists(order.take(places + n, mode="wrap")) for n in _NEIGHBOURS]
        return cls(episodes, order[places], episodes.steps(order[places]), rivals)

    @property
    def depth(self) -> Ints:
        return self.episodes.depth[self.impressions].clip(max=MAX_HORIZON - 1)

    def of(self, describe: Describe) -> Floats:
        """How each list differs from its rivals, had those been shown to the same viewer."""
        state = self.steps.state
        rivals = sum(describe(state, rival) for rival in self.rivals) / len(self.rivals)
        return describe(state, self.steps.arms) - rivals

    def unforeseen(self, outcomes: Floats | Ints, appeal: Floats) -> Floats:
        """What is left of each impression's outcome, after all that its visit so far foretells."""
        past = np.column_stack(
            [self.steps.state.levels(appeal), self.episodes.earlier_clicks[self.impressions]]
        )
        left = outcomes[self.impressions].astype(float)
        for rows in np.split(np.arange(len(left)), np.flatnonzero(np.diff(self.depth)) + 1):
            left[rows] -= past[rows] @ np.linalg.lstsq(past[rows], left[rows], rcond=1e-5)[0]
        return left

    def usual_at_depth(self, outcomes: Floats | Ints) -> Floats:
        """For each impression, the mean outcome of those that are as deep in their visits."""
        totals = sum_by(self.depth, 1.0 * outcomes[self.impressions])
        means: Floats = totals / np.bincount(self.depth).clip(1)
        return means[self.depth]

    def by_visit(self, values: Floats) -> Floats:
        return sum_by(self.episodes.visit_of[self.impressions], values, self.episodes.visits)
