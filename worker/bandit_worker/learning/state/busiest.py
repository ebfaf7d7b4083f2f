"""Recent counts of the commonest keys, in a fixed amount of memory."""

from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints, sum_by
from bandit_worker.clock import DAY_US, LONG_AGO_US

_TRACKED = 2000


@dataclass
class BusiestKeys:
    keys: Ints = field(default_factory=lambda: np.zeros(0, np.uint32))  # ascending
    counts: Floats = field(default_factory=lambda: np.zeros(0))  # halved each day
    faded_to_us: int = LONG_AGO_US

    def add(self, keys: Ints, counts: Floats | Ints, watermark_us: int) -> None:
        left = 0.5 ** min(max(watermark_us - self.faded_to_us, 0) / DAY_US, 100)
        self.counts, self.faded_to_us = self.counts * left, max(watermark_us, self.faded_to_us)
        if len(keys):
            keys, place = np.unique(np.append(self.keys, keys), return_inverse=True)
            counts = sum_by(place, np.append(self.counts, counts))
            kept = np.sort(np.argsort(-counts)[:_TRACKED])
            self.keys, self.counts = keys[kept], counts[kept]

    def of(self, keys: Ints, least: float = 0.0) -> Floats:
        """Each key's count; 0 where that is not above `least`, or is not tracked."""
        above = self.counts > least
        if not above.any():
            return np.zeros(len(keys))
        known = self.keys[above]
        place = known.searchsorted(keys).clip(max=len(known) - 1)
        return np.where(known[place] == keys, self.counts[above][place], 0.0)
