"""Each arm's mean order value, from few orders of very uneven size.

Amounts are taken as log-normal, with one spread for all arms, and each arm's centre is shrunk
toward the others'. As its orders grow many, its own plain mean takes over, whatever their shape.
"""

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Ints, distinct, run_starts, sum_by
from bandit_worker.learning.inference.prior import chances
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.conversions import AMOUNT, ORDERS, RANGE_STARTS, RANGES
from bandit_worker.learning.state.history import Sums

# Spreads are standard deviations of logarithms.
_USUAL_SPREAD, _USUAL_SPREAD_ORDERS = 0.8, 2.0
_LEAST_BOUNDING_SPREAD = 0.4
_ARM_SPREADS = 2 ** np.arange(-5, 2.5, 0.5)
_ARM_SPREAD_PRIOR = -(np.log(_ARM_SPREADS / 0.5) ** 2) / 2
_MOST_VARIANCE = 1.5  # or mere ignorance would raise an arm's mean without bound
_WITNESSES = 2.5  # a value counts in full once more orders than this are as large
_PLAUSIBLE_SPREADS = 3.0  # or if it is within this many of the arm's median
_SHAPE_ORDERS = 100  # that an arm needs for the shape of its amounts to count for half


@dataclass(frozen=True)
class Amounts:
    mean: Floats  # by arm
    variance: Floats  # of its logarithm
    spread: float  # between the orders of one arm

    @classmethod
    def of(cls, sums: Sums, now: Present, arms: int) -> "Amounts":
        """An arm without orders gets the belief that the others give."""
        cells, cell = distinct(sums.cell)
        faded = now.fading(sums.buckets.mean_us)[sums.bucket]
        orders, amount = (sum_by(cell, sums.kind(kind) * faded) for kind in (ORDERS, AMOUNT))
        # A credit that has moved away leaves a residue, beside what was once in its cell.
        moved = sum_by(cell, np.abs(sums.kind(ORDERS)) * faded)
        held = orders > 1e-3 * moved + 1e-9 * orders.max(initial=0)
        if not held.any():
            return cls(np.ones(arms), np.zeros(arms), _USUAL_SPREAD)
        orders, (arm, own_range) = orders[held], np.divmod(cells[held], RANGES)
        logs = np.log(RANGE_STARTS[own_range] * np.clip(amount[held] / orders, 1e-9, 2))
        logs = _bounded(arm, orders, logs)

        count = sum_by(arm, orders, arms)
        own = sum_by(arm, orders * logs, arms) / np.maximum(count, 1e-300)
        residuals = logs - own[arm]
        freedom = np.maximum(count - 1, 0).sum() + _USUAL_SPREAD_ORDERS
        within = (orders @ residuals**2 + _USUAL_SPREAD_ORDERS * _USUAL_SPREAD**2) / freedom
        centre, variance = _shrunk(own, count / within)
        # From the geometric mean to the plain one (Duan's smearing).
        smeared = sum_by(arm, orders * np.exp(residuals), arms)
        usual = smeared.sum() / count.sum()
        smear = (smeared + _SHAPE_ORDERS * usual) / (count + _SHAPE_ORDERS)
        return cls(np.exp(centre + variance / 2) * smear, variance, float(np.sqrt(within)))


def _bounded(arm: Ints, orders: Floats, logs: Floats) -> Floats:
    """One huge order counts as a large one. Rows go by arm, and then by rising value."""
    order = logs.argsort()
    overall = _from_the_top(np.zeros_like(arm), orders[order], logs[order], _WITNESSES)
    place = np.cumsum(run_starts(arm)) - 1
    count = sum_by(place, orders)
    median = _from_the_top(place, orders, logs, count[place] / 2)[place]
    distance = np.minimum(np.abs(logs - median), _PLAUSIBLE_SPREADS)
    spread = (1.25 * orders @ distance + _USUAL_SPREAD) / (np.maximum(count - 1, 0).sum() + 1)
    reach = _PLAUSIBLE_SPREADS * max(spread, _LEAST_BOUNDING_SPREAD)
    witnessed = _from_the_top(place, orders, logs, _WITNESSES)[place]
    bound = np.minimum(np.maximum(witnessed, median + reach), overall + reach / 2)
    return np.minimum(logs, bound)  # type: ignore[no-any-return]


def _from_the_top(group: Ints, orders: Floats, logs: Floats, many: Floats | float) -> Floats:
    """In each group, the highest value that more than so many orders reach, or else its least."""
    starts = np.flatnonzero(run_starts(group))
    below = np.cumsum(orders) - orders
    reaching = (below[starts] + sum_by(group, orders))[group] - below
    found = np.maximum.reduceat(np.where(reaching > many, logs, -np.inf), starts)
    return np.maximum(found, logs[starts])


def _shrunk(own: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Each arm's centre and its variance, given that centres are normal around a common one."""
    has = precision > 0
    weight = 1 / (_ARM_SPREADS[:, None] ** 2 + 1 / precision[has])
    common = weight @ own[has] / weight.sum(axis=1)
    fit = np.log(weight) - weight * (own[has] - common[:, None]) ** 2
    chance = chances((fit.sum(axis=1) - np.log(weight.sum(axis=1))) / 2 + _ARM_SPREAD_PRIOR)
    between = np.exp(chance @ np.log(_ARM_SPREADS**2)) + chance @ (1 / weight.sum(axis=1))
    variance = 1 / (1 / between + precision)
    centre = variance * (chance @ common / between + own * precision)
    return centre, np.minimum(variance, _MOST_VARIANCE)
