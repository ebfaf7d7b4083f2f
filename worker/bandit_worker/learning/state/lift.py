"""The ranked traffic's click rate against the holdout's."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, stdtrit

from bandit_worker.arrays import Floats, Ints, distinct
from bandit_worker.clock import SECOND_US
from bandit_worker.events.evidence import PAUSED_COHORT, VIEWER_GROUPS, Trials
from bandit_worker.learning.state.clocks import Present

_SHAPE = (2, 2, VIEWER_GROUPS)  # trials or clicks, ranked or held out, group of viewers
_TRIALS, _CLICKS = 0, 1
_SHORTEST_PERIOD_US = 300 * SECOND_US
_MISS_CHANCE = 0.05
_LIKELY_LIFT = 0.15  # the interval is tightest where it can just tell a lift of about this size


@dataclass(frozen=True)
class Lift:
    """0.1 means a tenth more clicks a trial than in the holdout.

    The interval is a 95% confidence sequence: it holds at all times at once, however often read.
    """

    estimate: float
    low: float
    high: float


@dataclass
class Cohorts:
    """Counts by period, so that ranked and held-out viewers are compared at the same times."""

    open: dict[int, Floats] = field(default_factory=dict)  # by the period's start
    closed: Floats = field(default_factory=lambda: np.zeros(_SHAPE))  # already balanced

    def absorb(self, shown: Trials, clicked: Trials, now: Present) -> None:
        period_us = max(now.window_us // 6, _SHORTEST_PERIOD_US)
        over_us = now.clock_us - 2 * now.window_us - period_us
        held_out = (shown.cohort >= VIEWER_GROUPS) & (shown.cohort < PAUSED_COHORT)
        # A long log has very many periods, and those that are over with no holdout weigh nothing.
        needed_us = min(shown.ts_us[held_out].min(initial=over_us), min(self.open, default=over_us))
        for kind, trials in ((_TRIALS, shown), (_CLICKS, clicked)):
            needed = trials.ts_us >= needed_us - period_us
            self._count(kind, trials.ts_us[needed], trials.cohort[needed], period_us)
        for start_us in [start_us for start_us in self.open if start_us < over_us]:
            self.closed += _balanced(self.open.pop(start_us))

    def lift(self) -> Lift | None:
        """None until both sides have clicks, and viewers in more than one group."""
        trials, clicks = sum(map(_balanced, self.open.values()), self.closed)
        groups = np.count_nonzero(trials, axis=1)
        if groups.min() < 2 or not clicks.any(axis=1).all():
            return None
        ctr = clicks.sum(axis=1) / trials.sum(axis=1)
        # The variance of each log rate, with groups of viewers as the independent units.
        residuals = (clicks - ctr[:, None] * trials) / clicks.sum(axis=1, keepdims=True)
        variance = (residuals**2).sum(axis=1) * groups / (groups - 1)
        margin = np.exp(min(_half_width(float(variance.sum()), int(groups.min())), 100))
        ratio = ctr[0] / ctr[1]
        return Lift(*map(float, (ratio - 1, ratio / margin - 1, ratio * margin - 1)))

    def _count(self, kind: int, ts_us: Ints, cohort: Ints, period_us: int) -> None:
        if len(ts_us) == 0:
            return
        period = ts_us // period_us
        first = int(period.min())
        periods, place = distinct(period - first)
        cohorts = PAUSED_COHORT + 1
        counts = np.bincount(place * cohorts + cohort, minlength=len(periods) * cohorts)
        for number, row in zip(periods.tolist(), counts.reshape(-1, cohorts), strict=True):
            total = self.open.setdefault((first + number) * period_us, np.zeros(_SHAPE))
            total[kind] += row[:PAUSED_COHORT].reshape(2, VIEWER_GROUPS)


def _half_width(variance: float, groups: int) -> float:
    """Robbins's (1970) normal mixture, widened as Student's t is for an estimated variance."""
    ratio = _LIKELY_LIFT**2 / max(variance, 1e-300)
    deviations = np.sqrt((1 + 1 / ratio) * (np.log1p(ratio) - 2 * np.log(_MISS_CHANCE)))
    return float(deviations * np.sqrt(variance) * stdtrit(groups - 1, 0.995) / ndtri(0.995))


def _balanced(period: Floats) -> Floats:
    """Scales both sides to one size (Mantel and Haenszel's), which is 0 if either is empty."""
    sizes = period[_TRIALS].sum(axis=1)
    return period * (sizes[::-1] / max(sizes.sum(), 1))[:, None]  # type: ignore[no-any-return]
