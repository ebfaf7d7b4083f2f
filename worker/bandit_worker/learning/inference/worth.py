"""What a click on each arm is worth toward a goal: its conversions, times their mean value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Table, sum_by
from bandit_worker.learning.inference import exploration
from bandit_worker.learning.inference.amounts import Amounts
from bandit_worker.learning.inference.effects import ARM_SHAPE
from bandit_worker.learning.inference.exploration import Outlook
from bandit_worker.learning.inference.prior import pooled_prior
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.conversions import CLICKS, CONVERSIONS, PAID, ConversionSums
from bandit_worker.learning.state.delays import arrived_share
from bandit_worker.settings.experiment import Goal

# A click may convert several times. Cut into this many chances, it fits a Beta as a trial does.
_CHANCES_PER_CLICK = 1000
_LEVEL_CONVERSIONS = 30.0  # what the belief that a period converts as the others do is worth
_LEVEL_WIDTH = 36  # as in `Buckets`: most of a day
_LEVEL_ROUNDS = 3
_FADED_AWAY = 0.05  # of one conversion
_HEADROOM = 10.0  # a draw stays below 1, however hopeful


@dataclass(frozen=True)
class Worth(Table):
    """One row for each arm."""

    rate: Floats  # conversions per click; under the goal of value, those that have any
    amount: Floats  # 1 unless the goal is value
    variance: Floats  # of their product, over its squared mean
    hopeful: Floats  # that product as exploration takes it
    pending: Floats  # the clicks whose conversions are on their way
    noise: Floats  # the variance of what one click earns, over the squared mean
    scale: Floats  # the same in every row: the reward per trial for which a rate of 1 stands

    @classmethod
    def of(cls, sums: ConversionSums, goal: Goal, now: Present, arms: int) -> Worth | None:
        """None before the first conversion, and once all have faded."""
        now = sums.present(now)
        clicks, conversions, pending = _counts(
            sums, PAID if goal == "value" else CONVERSIONS, now, arms
        )
        if conversions.sum() < _FADED_AWAY:
            return None
        chances = _CHANCES_PER_CLICK * max(conversions.sum() / max(clicks.sum(), 1), 1)
        pooled = pooled_prior(chances * clicks, conversions, 1 / chances)
        likely, hopeful = (
            Rates.around(np.full(arms, prior.mean), np.full(arms, prior.strength)).after(
                chances * clicks, conversions
            )
            for prior in pooled
        )
        amounts = Amounts(np.ones(arms), np.zeros(arms), 0)
        if goal == "value":
            amounts = Amounts.of(sums.amounts.sums(), now, arms)
        rate = chances * likely.mean
        return cls(
            rate=rate,
            amount=amounts.mean,
            variance=1 / likely.alpha + amounts.variance,
            hopeful=(worth := chances * hopeful.mean * amounts.mean),
            pending=pending,
            noise=(1 + amounts.spread**2) / rate,
            scale=np.full(arms, _HEADROOM * worth.max()),
        )

    @property
    def mean(self) -> Floats:
        return self.rate * self.amount

    def rewards(self, click_rates: Rates) -> Rates:
        """The reward per trial, over `scale`."""
        return click_rates.times(self.mean / self.scale).blurred(self.variance)

    def draws(self, click_rates: Rates, outlook: Outlook) -> Rates:
        """Of the reward per trial, over `scale`.

        It is explored as a click rate would be that is as uncertain, and learned as slowly.
        """
        ctr = click_rates.mean
        slow = ctr / (1 + self.noise)
        variance = (click_rates.deviation / ctr) ** 2 + self.variance
        alike = Rates.around(slow, 1 / (variance * slow))
        waiting = Outlook(outlook.pending + self.pending / ctr, outlook.batch, outlook.horizon)
        return exploration.draws(alike, waiting).times(ctr * self.hopeful / (slow * self.scale))


def _counts(
    sums: ConversionSums, kind: int, now: Present, arms: int
) -> tuple[Floats, Floats, Floats]:
    """Each arm's clicks as far as their conversions are in, those conversions, and the rest.

    Clicks count by how well all arms converted at the time, or one that was on show during a sale
    would seem good, and one whose orders were lost would seem poor.
    """
    history = sums.history.sums()
    buckets, arm = history.buckets, history.cell
    faded, arrived = now.fading(buckets.mean_us), arrived_share(sums.delays, buckets, now)
    clicks = history.kind(CLICKS) * (faded * arrived)[history.bucket]
    converted = history.kind(kind) * faded[history.bucket]
    conversions = np.maximum(sum_by(arm, converted, arms), 0)
    period = buckets.periods(now.clock_us, _LEVEL_WIDTH).of(buckets.mean_us)[history.bucket]
    seen = np.maximum(sum_by(period, converted), 0) + _LEVEL_CONVERSIONS
    usual, level = conversions.sum() / max(clicks.sum(), 1e-300), np.ones(len(seen))
    for _ in range(_LEVEL_ROUNDS * (usual > 0)):
        expected = usual * sum_by(arm, clicks * level[period], arms)
        rate = usual * (conversions + ARM_SHAPE) / (expected + ARM_SHAPE)
        level = seen / (sum_by(period, clicks * rate[arm]) + _LEVEL_CONVERSIONS)
    pending = history.total(CLICKS, faded * (1 - arrived), arms)
    return sum_by(arm, clicks * level[period], arms), conversions, pending
