"""What each arm's clicks have led to. Sums go by the time of the click."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, sum_by
from bandit_worker.clock import DAY_US, LONG_AGO_US
from bandit_worker.events.evidence import Converted
from bandit_worker.learning.state.buckets import ANY_WIDTH, PERIOD, Buckets
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.delays import note_delays
from bandit_worker.learning.state.history import History, Sums, Weighed
from bandit_worker.learning.state.keys import ABSENT, padded
from bandit_worker.learning.state.lift import ConversionCohorts

CLICKS, CONVERSIONS, PAID = range(3)  # the kinds of sum in `history`. Paid is with a value above 0
ORDERS, AMOUNT = range(2)  # and in `amounts`, where an amount is over its range's start

# A cell of `amounts` is an arm and a range of values, so that huge ones can be told apart later.
RANGES = 256
RANGE_STARTS = 2 ** ((np.arange(RANGES) - 80) / 2)
LARGEST_VALUE = 1e12  # a larger one, added to a sum and taken out again, would erase its cents


@dataclass
class ConversionSums:
    counts: Floats = field(default_factory=lambda: np.zeros(0))  # by arm, neither faded nor weighed
    values: Floats = field(default_factory=lambda: np.zeros(0))
    history: History = field(default_factory=History)
    amounts: History = field(default_factory=History)
    delays: History = field(default_factory=History)
    cohorts: ConversionCohorts = field(default_factory=ConversionCohorts)
    newest_us: int = LONG_AGO_US

    def histories(self) -> tuple[History, ...]:
        return self.history, self.amounts, self.delays

    def present(self, now: Present) -> Present:
        """By the time up to which conversions are in. It waits a day for any that are held up."""
        clock_us = max(self.newest_us, now.clock_us - DAY_US)
        flows = self.newest_us > LONG_AGO_US
        return replace(
            now, clock_us=clock_us, clicks_flow=flows, window_us=now.conversion_window_us
        )

    def add_clicks(self, clicks: Weighed, now: Present) -> None:
        sums = Sums.of(clicks.buckets, clicks.bucket, clicks.arm, {CLICKS: clicks.weight})
        self.history.add(sums, self.present(now), ANY_WIDTH)

    def add_conversions(
        self, converted: Converted, arm: Ints, weight: Floats, settled: bool, now: Present
    ) -> None:
        arms = max(len(self.counts), int(arm.max()) + 1)
        self.counts = padded(self.counts, arms) + sum_by(arm, converted.count, arms)
        self.values = padded(self.values, arms) + sum_by(arm, converted.value, arms)
        self.newest_us = int(converted.ts_us.max(initial=self.newest_us))

        weighed, now = (
            self.weigh(converted.click_us, arm, weight * converted.count, settled, now),
            self.present(now),
        )
        buckets, bucket, _, count = weighed
        each = converted.value / converted.count
        paid = count * (each > 0)
        self.history.add(
            Sums.of(buckets, bucket, arm, {CONVERSIONS: count, PAID: paid}), now, ANY_WIDTH
        )
        own_range = np.maximum(RANGE_STARTS.searchsorted(each, "right") - 1, 0)
        amounts = {ORDERS: paid, AMOUNT: paid * each / RANGE_STARTS[own_range]}
        self.amounts.add(
            Sums.of(buckets, bucket, arm * RANGES + own_range, amounts), now, ANY_WIDTH, PERIOD
        )
        if not settled:
            note_delays(self.delays, weighed, converted.ts_us - converted.click_us, now)

    def weigh(
        self, click_us: Ints, arm: Ints, weight: Floats, settled: bool, now: Present
    ) -> Weighed:
        buckets, bucket = Buckets.around(click_us, self.present(now))
        return Weighed(replace(buckets, settled=buckets.settled | settled), bucket, arm, weight)

    def keep_arms(self, kept: Mask, new_arm: Ints) -> None:
        """`new_arm` is each arm's new number, or ABSENT."""

        def new_range(cell: Ints) -> Ints:
            arm = new_arm[cell // RANGES]
            return np.where(arm == ABSENT, ABSENT, arm * RANGES + cell % RANGES)

        self.counts, self.values = (
            padded(own, len(kept))[kept] for own in (self.counts, self.values)
        )
        self.history.renumber(new_arm.take)
        self.amounts.renumber(new_range)
