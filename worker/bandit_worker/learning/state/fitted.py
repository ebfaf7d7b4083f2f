"""What an earlier fit found, as far as counting new trials needs it."""

from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.learning.state.buckets import Periods
from bandit_worker.learning.state.cells import SLOTS


@dataclass(frozen=True)
class Fitted:
    clock_us: int = LONG_AGO_US
    slot_weights: Floats = field(default_factory=lambda: np.ones(SLOTS))
    advice_weights: Floats = field(default_factory=lambda: np.zeros(2))  # of place and relevance
    periods: Periods = field(default_factory=lambda: Periods(*np.zeros((2, 1), np.int64)))
    levels: Floats = field(default_factory=lambda: np.ones(1))

    def level(self, ts_us: Ints) -> Floats:
        return self.levels[self.periods.of(ts_us)]
