"""What all arms have in common, fitted together: slots, the site's level, age and advice.

Clicks are Poisson, at a rate of slot x level(period) x ageing(age) x advice x the arm's own factor.
That last is Gamma and is integrated out, so the fit's size does not grow with the arms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bandit_worker.arrays import Floats, Ints, distinct, run_starts, sum_by
from bandit_worker.learning.inference.observations import Observations
from bandit_worker.learning.inference.positions import GUESS_CLICKS, first_guess
from bandit_worker.learning.state.cells import SLOTS

ARM_SHAPE = 4.0  # arms are taken to differ by about a half, until their own clicks say more

# Ageing is a sum of curves 1 - exp(-age / time). Each of these priors is a standard deviation.
_AGEING_HOURS = np.array([0.5, 2, 8, 32, 128])
_AGEING_SPREADS = np.array([0.1, 0.2, 0.7, 4, 5])
_MOST_GAIN_WITH_AGE = 0.02  # in the logarithm, on average
_GRID_STEPS = (
    300  # to each unit of ln(1 + hours). A look-up is several times faster than the curves
)
_ADVICE_MEANS, _ADVICE_SPREADS = np.array([0.0, 0.7]), np.array([0.2, 0.4])  # place, relevance
_USUAL_RELEVANCE_SPREAD = 0.5
_AGEING_ODDS, _ORDER_ODDS = 0.2, 0.5  # that there is any such effect

_LEVEL_VARIANCE = 0.005  # in an hour, at first
_LEVEL_MEMORY_HOURS = 6.0  # a swing comes back, so a long step is no wider than this one
_LEVEL_TAILS = 3.0  # Student's degrees of freedom: an outage is one step, and not many
_JUMP_DEVIATIONS = 3.0
_STEPS = 25
_WIDEST_LOG = 25.0


@dataclass(frozen=True)
class Effects:
    slots: Floats  # the click rate in each, of a usual arm in usual circumstances
    levels: Floats  # by period. This and the next three are logarithms
    ageing_weights: Floats
    advice_weights: Floats
    usual: float  # of ageing and advice together
    level_variance: float  # of the last period's
    drops: Ints  # the periods at which the level fell at once

    @classmethod
    def unknown(cls, periods: int) -> Effects:
        levels, ageing = np.zeros(periods), np.zeros(len(_AGEING_HOURS))
        return cls(np.ones(SLOTS), levels, ageing, _ADVICE_MEANS, 0.0, 0.0, np.zeros(0, int))

    def ageing(self, hours: Floats) -> Floats:
        step = (_GRID_STEPS * np.log1p(hours) + 0.5).astype(np.intp)
        return (_CURVES_ON_GRID @ self.ageing_weights).take(step, mode="clip")  # type: ignore[no-any-return]

    def advice(self, rows: Observations) -> Floats | float:
        """For each row, the logarithm of its trials' mean factor, were their logarithms normal."""
        if not rows.has_advice:
            return 0.0
        place, relevance = self.advice_weights
        weights = [
            [place, relevance, 0, 0, 0],
            [0, 0, place**2, 2 * place * relevance, relevance**2],
        ]
        mean, square = weights @ rows.moments.T / np.maximum(rows.trials, 1e-300)
        return mean + (square - mean**2) / 2  # type: ignore[no-any-return]


def bounded_exp(logs: Floats) -> Floats:
    """A factor that a wild fit cannot make overflow."""
    return np.exp(np.clip(logs, -_WIDEST_LOG, _WIDEST_LOG))


def fit_effects(rows: Observations, step_hours: Floats) -> Effects:
    """`rows` are merged, and `step_hours` lie between the periods.

    While most arms are of one age, a rising level looks like arms that improve with age. New arms
    would then seem poor, and never be shown to prove otherwise. So age may only do harm.
    """
    effects = _fit(rows, step_hours, _AGEING_SPREADS)
    if rows.trials @ effects.ageing(rows.ages) > _MOST_GAIN_WITH_AGE * rows.trials.sum():
        return _fit(rows, step_hours, _AGEING_SPREADS / 1000)
    return effects


def _fit(rows: Observations, step_hours: Floats, ageing_spreads: Floats) -> Effects:
    """By Newton's method."""
    periods = len(step_hours) + 1
    rows = rows.only(rows.trials > 1e-9)
    if rows.clicks.sum() < 1e-6:
        return Effects.unknown(periods)
    design, smoothness = _Design(rows, periods, ageing_spreads), _Smoothness(step_hours)
    weights = design.prior_mean.copy()
    for _ in range(_STEPS):
        precision = design.prior_precision.copy()
        precision[design.levels, design.levels] += smoothness.precision()
        gradient, curvature = design.slopes(weights)
        covariance = np.linalg.inv(curvature + precision)
        step = covariance @ (gradient - precision @ (weights - design.prior_mean))
        longest = np.abs(step / design.units).max()
        weights += step / max(longest / 1.5, 1)
        smoothness.refit(weights[design.levels], covariance[design.levels, design.levels])
        if longest < 5e-3:
            break
    for block, odds in ((design.ageing, _AGEING_ODDS), (design.order, _ORDER_ODDS)):
        weights = _discounted(weights, covariance, precision, block, odds)
    slots = np.full(SLOTS, np.exp(weights[design.slots].max()))
    slots[design.used_slots] = np.exp(weights[design.slots])
    last = np.eye(periods)[-1] - design.click_shares
    return Effects(
        slots=slots,
        levels=weights[design.levels],
        ageing_weights=weights[design.ageing],
        advice_weights=weights[design.advice] if rows.has_advice else _ADVICE_MEANS,
        usual=float(design.centre @ weights[design.ageing.start :]),
        level_variance=float(last @ covariance[design.levels, design.levels] @ last),
        drops=smoothness.drops(weights[design.levels]),
    )


def _discounted(
    weights: Floats, covariance: Floats, precision: Floats, block: slice, odds: float
) -> Floats:
    """Many sites have no such effect at all, and a fit to noise would misjudge their idle arms.

    So the block shrinks by the chance that it is 0, from Savage and Dickey's ratio of densities.
    """
    own, own_covariance = weights[block], covariance[block, block]
    pull = np.linalg.solve(own_covariance, own)
    evidence = (own @ pull + np.linalg.slogdet(own_covariance @ precision[block, block])[1]) / 2
    return weights - covariance[:, block] @ pull * expit(-evidence - np.log(odds))  # type: ignore[no-any-return]


class _Design:
    """The rows as a matrix, with a column for each weight, and the weights' priors."""

    def __init__(self, rows: Observations, periods: int, ageing_spreads: Floats) -> None:
        self._rows = rows
        self.used_slots, slot = distinct(rows.slot)
        ends = np.cumsum(
            [0, len(self.used_slots), periods, len(_AGEING_HOURS), 2 * rows.has_advice]
        )
        self.slots, self.levels, self.ageing, self.advice = map(slice, ends[:-1], ends[1:])
        self.order = slice(ends[3], ends[3] + rows.has_advice)
        self._x = x = np.zeros((len(rows), ends[-1]))
        x[np.arange(len(rows)), slot] = x[np.arange(len(rows)), ends[1] + rows.period] = 1
        x[:, self.ageing] = _ageing_curves(rows.ages)
        if rows.has_advice:
            x[:, self.advice], self._covariance = rows.advice()
        self.centre = rows.trials @ x[:, ends[2] :] / rows.trials.sum()
        x[:, ends[2] :] -= self.centre
        self._advice = x[:, self.advice].copy()
        self._observed = rows.clicks @ x
        self._arm_starts = np.flatnonzero(is_first := run_starts(rows.arm))
        self._arm = np.cumsum(is_first) - 1
        self._arm_clicks = np.add.reduceat(rows.clicks, self._arm_starts) + ARM_SHAPE
        self.click_shares = self._observed[self.levels] / rows.clicks.sum()

        gaps = np.diff(self.used_slots, prepend=self.used_slots[0])
        self._guess = first_guess(sum_by(slot, rows.trials), self._observed[self.slots], gaps)
        self.prior_mean, spreads = np.zeros(ends[-1]), np.full(ends[-1], 1e3)
        self.prior_mean[self.slots], spreads[self.ageing] = np.log(self._guess), ageing_spreads
        self.units = np.ones(ends[-1])  # of a large step
        if rows.has_advice:
            self._observed[self.advice] = rows.clicked.sum(0) - self.centre[-2:] * rows.clicks.sum()
            self.prior_mean[self.advice], spreads[self.advice] = self._advice_prior()
            self.units[self.advice] = spreads[self.advice] / _ADVICE_SPREADS
        self.prior_precision = np.diag(spreads**-2.0)
        # The slots hold the mean rate, so the levels are to be 0 on average.
        self.prior_precision[self.levels, self.levels] += 1e3 * np.outer(*[self.click_shares] * 2)

    def slopes(self, weights: Floats) -> tuple[Floats, Floats]:
        """The log likelihood's gradient, and its curvature negated."""
        rows, x, advice = self._rows, self._x, self.advice
        correction: Floats | float = 0.0
        if rows.has_advice:
            tilt = self._covariance @ weights[advice]  # the trials that are likelier clicked
            x[:, advice], correction = self._advice + tilt, tilt @ weights[advice] / 2
        expected = rows.trials * np.exp(np.minimum(x @ weights - correction, 20))
        arm_expected = np.add.reduceat(expected, self._arm_starts) + ARM_SHAPE
        fitted = expected * (self._arm_clicks / arm_expected)[self._arm]
        weighted = x * fitted[:, None]
        by_arm = np.add.reduceat(weighted, self._arm_starts)
        gradient = self._observed - by_arm.sum(axis=0)
        curvature = (1 + 1e-10) * (weighted.T @ x) - (by_arm.T / self._arm_clicks) @ by_arm
        if rows.has_advice:
            curvature[advice, advice] += np.tensordot(fitted, self._covariance, 1)
        guessed = GUESS_CLICKS * np.exp(weights[self.slots]) / self._guess
        gradient[self.slots] += GUESS_CLICKS - guessed
        curvature[self.slots, self.slots] += np.diag(guessed)
        return gradient, curvature

    def _advice_prior(self) -> tuple[Floats, Floats]:
        """Scores that barely differ may need a high power, and those far apart a low one."""
        trials = self._rows.trials
        variance = trials @ (self._advice[:, 1] ** 2 + self._covariance[:, 1, 1]) / trials.sum()
        scale = _USUAL_RELEVANCE_SPREAD / np.sqrt(variance) if variance > 1e-6 else 1.0
        return _ADVICE_MEANS * min(2 * scale, 1), _ADVICE_SPREADS * [1, max(scale, 1)]


class _Smoothness:
    """The level is a random walk, whose usual step is fitted along with it."""

    def __init__(self, step_hours: Floats) -> None:
        self._hours = step_hours / (1 + step_hours / _LEVEL_MEMORY_HOURS)
        self._difference = np.diff(np.eye(len(step_hours) + 1), axis=0)
        self._hourly = _LEVEL_VARIANCE
        self._variances = self._hourly * self._hours

    def precision(self) -> Floats:
        return (self._difference.T / self._variances) @ self._difference

    def refit(self, levels: Floats, covariance: Floats) -> None:
        """MacKay's update of the usual variance, and then each step's own under heavy tails."""
        squares = np.diff(levels) ** 2
        left = ((self._difference @ covariance) * self._difference).sum(axis=1)
        known = np.maximum(1 - left / self._variances, 0).sum()
        self._hourly = (self._hourly * (squares / self._variances).sum() + _LEVEL_VARIANCE) / (
            known + 1
        )
        usual = self._hourly * self._hours
        self._variances = (_LEVEL_TAILS * usual + squares + left) / (_LEVEL_TAILS + 1)

    def drops(self, levels: Floats) -> Ints:
        deviations = np.diff(levels) / np.sqrt(_LEVEL_VARIANCE * self._hours)
        return np.flatnonzero(deviations < -_JUMP_DEVIATIONS) + 1


def _ageing_curves(hours: Floats) -> Floats:
    return -np.expm1(-hours[:, None] / _AGEING_HOURS)  # type: ignore[no-any-return]


_CURVES_ON_GRID = _ageing_curves(np.expm1(np.arange(7 * _GRID_STEPS) / _GRID_STEPS))
