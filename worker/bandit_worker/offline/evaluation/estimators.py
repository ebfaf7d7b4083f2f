"""Estimates of the reward per trial from weighted trials, each with a 95% interval.

IPS: Horvitz and Thompson (1952). Self-normalised: Swaminathan and Joachims (2015). Doubly robust:
Dudik, Langford and Li (2011). The interval follows Fay and Feuer's (1997) for weighted counts.
"""

from __future__ import annotations

from dataclasses import dataclass

from scipy.special import gammaincinv

from bandit_worker.offline.evaluation.moments import Figure, Moments

_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    value: float  # NaN where the log says nothing
    low: float
    high: float

    def times(self, factor: float) -> Estimate:
        return Estimate(self.value * factor, self.low * factor, self.high * factor)


@dataclass(frozen=True)
class WeightedLog:
    """The log as one policy sees it. A weight is the policy's chance over the log's."""

    moments: Moments
    squared_weights: float  # of trials
    unobserved_reward: float  # if the weight that is lacking earned each slot's best rate
    ceiling: float = 1.0  # on any trial's reward

    @classmethod
    def pooled(cls, samples: list[WeightedLog]) -> WeightedLog:
        return cls(
            Moments.pooled([sample.moments for sample in samples]),
            sum(sample.squared_weights for sample in samples),
            sum(sample.unobserved_reward for sample in samples),
            samples[0].ceiling,
        )

    @property
    def effective_size(self) -> float:
        total = self.moments.total(Figure.WEIGHT)
        return total**2 / self.squared_weights if self.squared_weights else 0.0

    @property
    def mean_weight(self) -> tuple[float, float]:
        """With its standard error. It is 1 if the log could show all that the policy chooses."""
        return self.moments.ratio(Figure.WEIGHT, Figure.TRIALS)

    def ips(self) -> Estimate:
        return self._estimate(*self.moments.ratio(Figure.REWARD, Figure.TRIALS))

    def snips(self) -> Estimate:
        return self._estimate(*self.moments.ratio(Figure.REWARD, Figure.WEIGHT))

    def doubly_robust(self) -> Estimate:
        value, error = self.moments.ratio(Figure.DOUBLY_ROBUST, Figure.TRIALS)
        return self._estimate(min(max(value, 0.0), self.ceiling), error)

    def _estimate(self, value: float, error: float) -> Estimate:
        """Weights that fall short of 1 leave a share of the policy's choices unobserved.

        IPS credits those with nothing, so what another estimate has over IPS is assumed. The
        interval lets them earn anything from nothing up to the best arm's rate in their slot.
        """
        if not self.effective_size:
            return Estimate(value, 0.0, self.ceiling)
        low, high = _bounds(value, error, 1 / self.effective_size)
        if self.mean_weight[0] < 1:
            trials = self.moments.total(Figure.TRIALS)
            assumed = max(value - self.moments.total(Figure.REWARD) / trials, 0.0)
            low -= assumed
            high += max(self.unobserved_reward / trials - assumed, 0.0)
        return Estimate(value, max(low, 0.0), max(min(high, self.ceiling), value))


def plain_rate(counts: Moments, ceiling: float = 1.0) -> Estimate:
    """Where every trial weighs the same."""
    value, error = counts.ratio(Figure.REWARD, Figure.TRIALS)
    low, high = _bounds(value, error, 1 / counts.total(Figure.TRIALS))
    return Estimate(value, low, min(high, ceiling))


def _bounds(value: float, error: float, one_click: float) -> tuple[float, float]:
    """Clicks are few, so their sum is skewed like a gamma, and the next one may be a heavy one."""
    variance = error**2 + one_click**2
    low = _gamma_quantile(value, variance, _TAIL) if value else 0.0
    return low, _gamma_quantile(value + one_click, variance, 1 - _TAIL)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    return float(gammaincinv(mean**2 / variance, share)) * variance / mean
