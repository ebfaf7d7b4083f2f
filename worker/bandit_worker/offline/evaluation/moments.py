"""All that an interval needs of a log: sums over its impressions, and sums of their products.

An impression's trials are added up first. They are not independent, while impressions are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bandit_worker.arrays import Floats


class Figure(IntEnum):
    """What an impression adds up."""

    TRIALS = 0
    REWARD = 1  # each times its weight
    WEIGHT = 2
    DOUBLY_ROBUST = 3


@dataclass(frozen=True)
class Moments:
    impressions: int
    sums: Floats  # by `Figure`
    products: Floats  # by two of them

    @classmethod
    def of(cls, figures: Floats) -> Moments:
        """From a row for each `Figure`, or for the first few, and a column for each impression."""
        # Not `@`: BLAS would wake its threads, which then spin for longer than all the rest takes.
        return cls(figures.shape[1], figures.sum(axis=1), np.einsum("ai,bi->ab", figures, figures))

    @classmethod
    def pooled(cls, parts: list[Moments]) -> Moments:
        return cls(
            sum(part.impressions for part in parts),
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.products for part in parts], axis=0),
        )

    def total(self, figure: Figure) -> float:
        return float(self.sums[figure])

    def effective_count(self, figure: Figure) -> float:
        """Kish's: how many equal impressions would give the same precision."""
        squares = float(self.products[figure, figure])
        return self.total(figure) ** 2 / squares if squares else 0.0

    def ratio(self, above: Figure, below: Figure) -> tuple[float, float]:
        """The ratio of two totals, and its standard error by the delta method."""
        if not self.total(below):
            return math.nan, math.nan
        value, products = self.total(above) / self.total(below), self.products
        squared_residuals = (
            products[above, above]
            - 2 * value * products[above, below]
            + value**2 * products[below, below]
        )
        variance = max(squared_residuals, 0.0) * self.impressions / max(self.impressions - 1, 1)
        return value, math.sqrt(variance) / self.total(below)
