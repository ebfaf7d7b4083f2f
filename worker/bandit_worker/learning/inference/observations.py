"""An experiment's history as rows to fit: faded, and counted as far as their clicks are in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandit_worker.arrays import Floats, Ints, Table, distinct, sum_by
from bandit_worker.clock import SECOND_US
from bandit_worker.learning.state import cells
from bandit_worker.learning.state.history import Sums

HOUR_S = 3600

_MOMENTS = (
    cells.PLACE,
    cells.RELEVANCE,
    cells.PLACE_SQUARED,
    cells.PLACE_X_RELEVANCE,
    cells.RELEVANCE_SQUARED,
)
_CLICKED = (cells.CLICKED_PLACE, cells.CLICKED_RELEVANCE)


@dataclass(frozen=True)
class Observations(Table):
    """Every column but the first three is a sum, so rows can be merged."""

    arm: Ints
    period: Ints
    slot: Ints
    trials: Floats
    clicks: Floats
    hours: Floats  # of the arm's age, over the trials
    moments: Floats  # rows x `_MOMENTS`, over the trials; no columns if there was no advice
    clicked: Floats  # rows x `_CLICKED`, over the clicks; likewise

    @classmethod
    def of(
        cls, sums: Sums, keys: tuple[Ints, Ints, Ints], born_us: Ints, trial: Floats, click: Floats
    ) -> Observations:
        """`trial` and `click` are what one of either counts for, in each entry."""
        trials = sums.kind(cells.EXPOSURE) * trial
        seconds = sums.kind(cells.TIME) * trial - (born_us / SECOND_US)[keys[0]] * trials
        moments = clicked = np.zeros((len(trials), 0))
        if len(sums.values) > cells.PLACE:
            moments = np.array([sums.kind(kind) * trial for kind in _MOMENTS]).T
            clicked = np.array([sums.kind(kind) * click for kind in _CLICKED]).T
        clicks = sums.kind(cells.CLICKS) * click
        return cls(*keys, trials, clicks, seconds / HOUR_S, moments, clicked)

    @property
    def has_advice(self) -> bool:
        return self.moments.shape[1] > 0  # type: ignore[no-any-return]

    def merged(self, arm: Ints, scale: Floats | float = 1.0) -> Observations:
        """One row for each new `arm`, period and slot, in that order. `scale` is for the trials."""
        periods, slots = int(self.period.max()) + 1, int(self.slot.max()) + 1
        keys, row = distinct((arm * periods + self.period) * slots + self.slot)

        def totals(columns: Floats, scale: Floats | float) -> Floats:
            sums = [sum_by(row, column * scale) for column in columns.T]
            return np.array(sums).reshape(-1, len(keys)).T

        return Observations(
            keys // (periods * slots),
            keys // slots % periods,
            keys % slots,
            sum_by(row, self.trials * scale),
            sum_by(row, self.clicks),
            sum_by(row, self.hours * scale),
            totals(self.moments, scale),
            totals(self.clicked, 1.0),
        )

    @cached_property
    def ages(self) -> Floats:
        return np.maximum(self.hours / np.maximum(self.trials, 1e-300), 0)

    def advice(self) -> tuple[Floats, Floats]:
        """Rows x 2: the mean logarithms of place and relevance. Rows x 2 x 2: their covariance."""
        moments = self.moments / np.maximum(self.trials, 1e-300)[:, None]
        mean = moments[:, :2]
        return mean, moments[:, [[2, 3], [3, 4]]] - mean[:, :, None] * mean[:, None]
