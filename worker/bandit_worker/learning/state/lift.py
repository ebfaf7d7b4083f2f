"""What the ranked traffic earns in a trial, against the holdout."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, stdtrit

from bandit_worker.arrays import Floats, Ints, distinct, sum_by
from bandit_worker.clock import SECOND_US
from bandit_worker.events.evidence import PAUSED_COHORT, VIEWER_GROUPS, Converted, Trials
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.keys import no_ints
from bandit_worker.settings.experiment import Goal

_SIDES = (2, VIEWER_GROUPS)  # ranked or held out, and the group of viewers
_TRIALS, _CLICKS = 0, 1
_CONVERSIONS, _VALUE = 1, 2  # in place of the clicks
_SHORTEST_PERIOD_US = 300 * SECOND_US
_MISS_CHANCE = 0.05
_LIKELY_LIFT = 0.15  # the interval is tightest where it can just tell a lift of about this size


@dataclass(frozen=True)
class Lift:
    """0.1 means a tenth more per trial than in the holdout.

    The interval is a 95% confidence sequence: it holds at all times at once, however often read.
    """

    estimate: float
    low: float
    high: float


@dataclass
class Cohorts:
    """Counts by period, so that ranked and held-out viewers are compared at the same times."""

    open: dict[int, Floats] = field(default_factory=dict)  # by the period's start
    closed: Floats = field(default_factory=lambda: np.zeros((2, *_SIDES)))  # already balanced

    def absorb(self, shown: Trials, clicked: Trials, now: Present) -> None:
        self._count_trials({_TRIALS: shown, _CLICKS: clicked}, now)
        self._close(now)

    def lift(self, kind: int = _CLICKS) -> Lift | None:
        """None until both sides have earned some, and have viewers in more than one group."""
        trials, earned = sum(map(_balanced, self.open.values()), self.closed)[[_TRIALS, kind]]
        groups = np.count_nonzero(trials, axis=1)
        if groups.min() < 2 or earned.sum(axis=1).min() < 1e-9:
            return None
        rate = earned.sum(axis=1) / trials.sum(axis=1)
        # The variance of each log rate, with groups of viewers as the independent units.
        residuals = (earned - rate[:, None] * trials) / earned.sum(axis=1, keepdims=True)
        variance = (residuals**2).sum(axis=1) * groups / (groups - 1)
        margin = np.exp(min(_half_width(float(variance.sum()), int(groups.min())), 100))
        ratio = rate[0] / rate[1]
        return Lift(*map(float, (ratio - 1, ratio / margin - 1, ratio * margin - 1)))

    def _count_trials(self, kinds: dict[int, Trials], now: Present) -> None:
        shown, over_us = kinds[_TRIALS], _over_us(now)
        held_out = (shown.cohort >= VIEWER_GROUPS) & (shown.cohort < PAUSED_COHORT)
        # A long log has very many periods, and those that are over with no holdout weigh nothing.
        needed_us = min(shown.ts_us[held_out].min(initial=over_us), min(self.open, default=over_us))
        for kind, trials in kinds.items():
            needed = trials.ts_us >= needed_us - _period_us(now)
            self._count(kind, trials.ts_us[needed], trials.cohort[needed], None, now)

    def _count(
        self, kind: int, ts_us: Ints, cohort: Ints, amounts: Floats | None, now: Present
    ) -> None:
        if len(ts_us) == 0:
            return
        period, cohorts = ts_us // (period_us := _period_us(now)), PAUSED_COHORT + 1
        first = int(period.min())
        periods, place = distinct(period - first)
        counts = np.bincount(place * cohorts + cohort, amounts, len(periods) * cohorts)
        for number, row in zip(periods.tolist(), counts.reshape(-1, cohorts), strict=True):
            total = self.open.setdefault((first + number) * period_us, np.zeros(self.closed.shape))
            total[kind] += row[:PAUSED_COHORT].reshape(_SIDES)

    def _close(self, now: Present) -> dict[int, Floats]:
        """Returns the periods that are over."""
        over = {start: self.open.pop(start) for start in list(self.open) if start < _over_us(now)}
        self.closed = sum(map(_balanced, over.values()), self.closed)
        return over


@dataclass
class ConversionCohorts(Cohorts):
    """A conversion comes days after its period has closed, and weighs what its trials did."""

    closed: Floats = field(default_factory=lambda: np.zeros((3, *_SIDES)))
    closed_us: Ints = field(default_factory=no_ints)  # the starts of those that had both sides
    closed_weights: Floats = field(default_factory=lambda: np.zeros((0, 2)))

    def add(self, shown: Trials, converted: Converted, now: Present, from_us: int) -> None:
        """No trial from before `from_us` will convert any more."""
        self._count_trials({_TRIALS: shown}, now)
        converted = converted.only(converted.cohort < PAUSED_COHORT)
        start_us = converted.shown_us - converted.shown_us % _period_us(now)
        is_closed = np.isin(start_us, self.closed_us)
        is_open = ~is_closed & (np.isin(start_us, list(self.open)) | (start_us >= _over_us(now)))
        late, early = converted[is_closed], converted[is_open]
        weight = self.closed_weights[
            self.closed_us.searchsorted(start_us[is_closed]), late.cohort // VIEWER_GROUPS
        ]
        for kind, amounts in ((_CONVERSIONS, 1.0 * converted.count), (_VALUE, converted.value)):
            self._count(kind, early.shown_us, early.cohort, amounts[is_open], now)
            self.closed[kind] += sum_by(
                late.cohort, weight * amounts[is_closed], PAUSED_COHORT
            ).reshape(_SIDES)

        weights = {start: _weights(counts) for start, counts in self._close(now).items()}
        if weights := {start: own for start, own in weights.items() if own.all()}:
            # A few late trials may open a period again. Its first weights stand.
            starts_us, first = np.unique([*self.closed_us, *weights], return_index=True)
            self.closed_us = starts_us
            self.closed_weights = np.vstack([self.closed_weights, *weights.values()])[first]
        kept = self.closed_us >= from_us
        self.closed_us, self.closed_weights = self.closed_us[kept], self.closed_weights[kept]

    def lift_in(self, goal: Goal) -> Lift | None:
        return self.lift(_CONVERSIONS if goal == "conversions" else _VALUE)


def _period_us(now: Present) -> int:
    return max(now.window_us // 6, _SHORTEST_PERIOD_US)


def _over_us(now: Present) -> int:
    """A period that starts before this has all its clicks."""
    return now.clock_us - 2 * now.window_us - _period_us(now)


def _half_width(variance: float, groups: int) -> float:
    """Robbins's (1970) normal mixture, widened as Student's t is for an estimated variance."""
    ratio = _LIKELY_LIFT**2 / max(variance, 1e-300)
    deviations = np.sqrt((1 + 1 / ratio) * (np.log1p(ratio) - 2 * np.log(_MISS_CHANCE)))
    return float(deviations * np.sqrt(variance) * stdtrit(groups - 1, 0.995) / ndtri(0.995))


def _weights(period: Floats) -> Floats:
    """They scale both sides to one size (Mantel and Haenszel's), which is 0 if either is empty."""
    sizes = period[_TRIALS].sum(axis=1)
    return sizes[::-1] / max(sizes.sum(), 1)  # type: ignore[no-any-return]


def _balanced(period: Floats) -> Floats:
    return period * _weights(period)[:, None]
