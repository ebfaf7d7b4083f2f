"""A goal's rewards, counted in a unit that makes them as noisy as clicks."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from bandit_worker.arrays import Floats, Mask
from bandit_worker.errors import BanditError
from bandit_worker.settings.experiment import Goal


@dataclass(frozen=True)
class RewardUnit:
    """In it the rewards' sum equals that of their squares, so every rule for clicks holds."""

    goal: Goal = "clicks"
    size: float = 1.0
    ceiling: float = 1.0  # the largest reward, in this unit

    @classmethod
    def of(cls, log: pl.DataFrame, goal: Goal) -> Self:
        if goal == "clicks":
            return cls()
        if goal not in log or log[goal].has_nulls():
            raise BanditError(
                f"the goal is {goal}, so every file needs a `conversions` or `value` column. "
                "Export with kafka.conversions set, or pass --goal clicks"
            )
        earned = log[goal].cast(float).to_numpy()
        if not (largest := float(earned.max())):
            return cls(goal)
        shares = earned / largest
        size = float((shares**2).sum() / shares.sum())
        return cls(goal, size * largest, 1 / size)

    def rewards(self, log: pl.DataFrame) -> Floats | Mask:
        return (
            log["click"].to_numpy()
            if self.goal == "clicks"
            else log[self.goal].to_numpy() / self.size
        )


CLICKS = RewardUnit()
