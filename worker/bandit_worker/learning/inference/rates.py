"""Beliefs about click rates, one a row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Table

_SMALLEST = 1e-3  # a Beta needs both of its parameters above 0


@dataclass(frozen=True)
class Rates(Table):
    """Each rate is Beta(alpha, beta)."""

    alpha: Floats
    beta: Floats

    @classmethod
    def around(cls, mean: Floats, strength: Floats) -> Rates:
        """With that mean, and worth `strength` trials."""
        mean = np.minimum(np.maximum(mean, 1e-15), 1 - 1e-12)
        strength = np.maximum(strength, _SMALLEST)
        return cls(mean * strength, (1 - mean) * strength)

    @property
    def strength(self) -> Floats:
        return self.alpha + self.beta

    @property
    def mean(self) -> Floats:
        return self.alpha / self.strength

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.alpha * self.beta / (self.strength + 1)) / self.strength

    def after(self, trials: Floats, clicks: Floats) -> Rates:
        # Corrected trials can be fewer than their clicks.
        return Rates(self.alpha + clicks, self.beta + np.maximum(trials - clicks, 0))

    def times(self, factor: Floats) -> Rates:
        """The same beliefs about rates that are that many times as high."""
        return Rates.around(self.mean * factor, self.strength / factor)

    def blurred(self, variance: Floats) -> Rates:
        """With this much more variance, as a share of the squared mean."""
        mean = self.mean
        return Rates.around(mean, self.strength / (1 + variance * self.alpha / (1 - mean + 1e-3)))

    def draw(self, rng: np.random.Generator, draws: int) -> Floats:
        return rng.beta(self.alpha, self.beta, (draws, len(self)))

    def contenders(self, most: int) -> np.ndarray:
        """The rows that could most easily be the best."""
        if len(self) <= most:
            return np.arange(len(self))
        return np.argpartition(-(self.mean + 3 * self.deviation), most)[:most]
