"""The costly part of a fit, which moves slowly: the shared effects, and what drift has left."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bandit_worker.arrays import Floats, Ints
from bandit_worker.clock import SECOND_US
from bandit_worker.learning.inference.effects import Effects
from bandit_worker.learning.state.buckets import Periods
from bandit_worker.learning.state.statistics import Statistics

_LASTS_US = 600 * SECOND_US
_MOST_GROWTH = 2  # of the decisions


@dataclass(frozen=True)
class Groundwork:
    clock_us: int
    decisions: int
    arms: list[str]
    periods: Periods
    effects: Effects
    busiest: Ints
    kept_table: Floats

    def holds_for(self, statistics: Statistics, clock_us: int) -> bool:
        return (
            0 <= clock_us - self.clock_us < _LASTS_US
            and statistics.pace.decisions <= _MOST_GROWTH * self.decisions
            and statistics.arms.names == self.arms
        )

    def over(self, periods: Periods) -> tuple[Effects, Floats]:
        """The effects and `kept_table`. A new period is taken to be like the last."""
        own = self.periods.of(periods.middle_us)
        return replace(self.effects, levels=self.effects.levels[own]), self.kept_table[:, own]
