"""Who sends the most trials, so that no one user can decide a ranking."""

from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints, sum_by
from bandit_worker.clock import DAY_US, LONG_AGO_US

_TRACKED = 2000
_ORDINARY_LISTS = 30  # in about a day, they count in full on any site
_ORDINARY_MULTIPLE = 5  # of the median tracked user's trials, where every user is heavy


@dataclass
class HeavyUsers:
    viewer: Ints = field(default_factory=lambda: np.zeros(0, np.uint32))  # ascending
    trials: Floats = field(default_factory=lambda: np.zeros(0))  # halved each day
    faded_to_us: int = LONG_AGO_US

    def note(self, viewer: Ints, watermark_us: int) -> None:
        left = 0.5 ** min(max(watermark_us - self.faded_to_us, 0) / DAY_US, 100)
        self.trials, self.faded_to_us = self.trials * left, max(watermark_us, self.faded_to_us)
        new, counts = np.unique(viewer[viewer != 0], return_counts=True)
        if len(new) == 0:
            return
        viewer, place = np.unique(np.append(self.viewer, new), return_inverse=True)
        trials = sum_by(place, np.append(self.trials, counts))
        kept = np.sort(np.argsort(-trials)[:_TRACKED])
        self.viewer, self.trials = viewer[kept], trials[kept]

    def weights(self, viewer: Ints, list_length: float) -> Floats:
        """1 for an ordinary user's trial. Past that, the more one sends the less it all counts."""
        weights = np.ones(len(viewer))
        if self.trials.max(initial=0) <= _ORDINARY_LISTS * list_length:
            return weights
        median = np.sort(self.trials)[(len(self.trials) - 1) // 2]
        ordinary = max(_ORDINARY_LISTS * list_length, _ORDINARY_MULTIPLE * median)
        if (is_heavy := self.trials > ordinary).any():
            heavy, own = self.viewer[is_heavy], (ordinary / self.trials[is_heavy]) ** 2
            place = heavy.searchsorted(viewer).clip(max=len(heavy) - 1)
            weights = np.where(heavy[place] == viewer, own[place], 1.0)
        return weights
