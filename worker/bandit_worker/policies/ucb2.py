"""Optimism in epochs: the arm with the highest bound leads until its count reaches the next
tau(r) = ceil((1 + alpha)^r).

Auer, Cesa-Bianchi and Fischer (2002), "Finite-time analysis of the multiarmed bandit problem",
figure 2.

Feedback comes in batches, so an epoch ends at the first publication that finds it complete. An
arm's r is read off its count, as the last r with tau(r) <= impressions: trials that overshoot an
epoch count toward the next, and empty epochs are never visited. With a publication after every
trial, this is the paper's algorithm.
"""

import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from bandit_worker.arrays import Floats, Ints
from bandit_worker.policies.arms import Arms
from bandit_worker.policies.policy import (
    UNTRIED_SCORE,
    ExperimentState,
    Policy,
    Request,
    best_first,
)
from bandit_worker.policies.slates import SlateSource

DEFAULT_ALPHA = 0.1

_LEADER_SCORE = UNTRIED_SCORE / 1000
_ROUNDING = 1e-12  # keeps an exact power, such as 2^3, on its own side of floor and ceil


class Epoch(Struct, frozen=True):
    """A run of trials for one arm."""

    arm: Annotated[str, Meta(description="The arm that leads.")]
    start: Annotated[int, Meta(description="Its impressions when the epoch began.")]
    end: Annotated[int, Meta(description="Its impressions when the epoch is complete.")]


class Ucb2(Policy, frozen=True, tag="ucb2"):
    """Untried arms, then the epoch's arm, then the rest by their upper confidence bounds."""

    alpha: Annotated[float, Meta(gt=0, description="How fast epochs grow.")]
    trials: Annotated[int, Meta(ge=0, description="The experiment's trials so far.")]
    epoch: Annotated[Epoch | None, Meta(description="Null until an arm has been tried.")] = None

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        policy = cls(state.settings.alpha or DEFAULT_ALPHA, state.trials)
        epoch = state.previous.epoch if isinstance(state.previous, Ucb2) else None
        if epoch is None or not _is_under_way(epoch, state.arms):
            epoch = policy._next_epoch(state.arms[state.arms.impressions > 0])
        return cls(policy.alpha, policy.trials, epoch)

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        return self._priorities(arms)

    def slates(self, request: Request) -> SlateSource:
        return best_first(self._priorities(request.knowledge.arms(request.names)), request)

    def _priorities(self, arms: Arms) -> Floats:
        bounds = self._bounds(arms)
        if self.epoch:
            bounds[arms.name == self.epoch.arm] = _LEADER_SCORE
        return np.where(arms.impressions > 0, bounds, UNTRIED_SCORE)

    def _bounds(self, arms: Arms) -> Floats:
        tau = self._tau(self._epochs_done(arms.impressions))
        surprise = 1 + np.log(np.maximum(self.trials / tau, 1))
        bonus: Floats = np.sqrt((1 + self.alpha) * surprise / (2 * tau))
        return arms.click_rate + bonus

    def _next_epoch(self, tried: Arms) -> Epoch | None:
        if len(tried) == 0:
            return None
        best = np.argmax(self._bounds(tried))
        start = int(tried.impressions[best])
        end = int(self._tau(self._epochs_done(tried.impressions[best]) + 1))
        return Epoch(tried.name[best], start, max(end, start + 1))

    def _epochs_done(self, impressions: Ints) -> Floats:
        epochs: Floats = np.log(np.maximum(impressions, 1) * (1 + _ROUNDING / 2))
        return epochs // math.log1p(self.alpha)

    def _tau(self, epochs: Floats) -> Floats:
        tau: Floats = np.ceil(np.exp(epochs * math.log1p(self.alpha)) * (1 - _ROUNDING))
        return tau


def _is_under_way(epoch: Epoch, arms: Arms) -> bool:
    """An arm that no caller offers never begins its epoch, and so holds up no other."""
    impressions = arms.impressions[arms.name == epoch.arm]
    return bool(np.any((epoch.start < impressions) & (impressions < epoch.end)))
