"""What each trial in an experiment's history says about its arm as it is now.

A reference trial is one of a new arm with neutral advice, in the best slot, at the present level.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, sum_by
from bandit_worker.clock import HOUR_US
from bandit_worker.learning.inference import changes
from bandit_worker.learning.inference.contexts import ContextTable
from bandit_worker.learning.inference.effects import ARM_SHAPE, Effects, bounded_exp, fit_effects
from bandit_worker.learning.inference.groundwork import Groundwork
from bandit_worker.learning.inference.observations import Observations
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.inference.segments import Pairs, Tastes, pair_of_cells
from bandit_worker.learning.state.buckets import STEADY
from bandit_worker.learning.state.cells import EXPOSURE, TRIALS
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.delays import arrived_share, reached
from bandit_worker.learning.state.fitted import Fitted, Levels
from bandit_worker.learning.state.statistics import Statistics

_TRACKED_ARMS = 2000  # the busiest are followed through time, and by context
_FITTED_ROWS = 30_000  # so many arms x periods x slots; the thinner arms are pooled by their age
_FEWEST_FITTED, _MOST_FITTED = 32, 400
_LEADING_SHARE = 0.6
_SHARP_STEP = 1.0  # in the logarithm of the level


class Corrections:
    """Arrays go by the entries of the cells' history, unless they say otherwise."""

    def __init__(
        self, statistics: Statistics, now: Present, groundwork: Groundwork | None = None
    ) -> None:
        """With `groundwork`, only the counts are new."""
        self.statistics, self.now, self.arms = statistics, now, len(statistics.arms)
        cells, first_slot = statistics.cells, statistics.pace.first_slot
        self.sums = sums = cells.history.sums()
        places = cells.places()
        self.places = replace(places, slot=np.maximum(places.slot, first_slot))
        self.cell = np.argsort(cells.index.numbers)[sums.cell]  # into `places`

        buckets = sums.buckets
        self.periods = buckets.periods(now.clock_us)
        self._step_hours = np.maximum(np.diff(self.periods.middle_us), 1) / HOUR_US
        self.faded = now.fading(buckets.mean_us)  # by bucket, as is the next
        self.arrived = arrived_share(statistics.delays, buckets, now)
        arm, slot = self.places.arm[self.cell], self.places.slot[self.cell]
        self.rows = Observations.of(
            sums,
            (arm, self.periods.of(buckets.mean_us)[sums.bucket], slot),
            statistics.first_shown_us,
            trial=(self.faded * self.arrived)[sums.bucket],
            click=(self.faded * reached(buckets, now))[sums.bucket],
        )
        by_trials = np.argsort(-self.by_arm(self.rows.trials), kind="stable")
        self.busiest: Ints = groundwork.busiest if groundwork else by_trials[:_TRACKED_ARMS]
        self._table_row = np.full(self.arms, len(self.busiest))
        self._table_row[self.busiest] = np.arange(len(self.busiest))
        self._table_entry = self._table_row[self.rows.arm] * len(self.periods) + self.rows.period
        self._table_clicks = self.table(self.rows.clicks)
        if groundwork:
            effects, self.kept_table = groundwork.over(self.periods)
            self._correct(effects)
        else:
            self._fit()

    def by_arm(self, values: Floats) -> Floats:
        return sum_by(self.rows.arm, values, self.arms)

    def by_cell(self, values: Floats) -> Floats:
        return sum_by(self.cell, values, len(self.places))

    def counted(self, bucket_weight: Floats, kind: int = TRIALS) -> Floats:
        return self.sums.kind(kind) * bucket_weight[self.sums.bucket]

    def table(self, values: Floats) -> Floats:
        """The `busiest` arms x periods."""
        shape = len(self.busiest) + 1, len(self.periods)
        return sum_by(self._table_entry, values, shape[0] * shape[1]).reshape(shape)[:-1]

    @property
    def slot_weights(self) -> Floats:
        return self.effects.slots / self.effects.slots.max()  # type: ignore[no-any-return]

    def findings(self) -> tuple[Fitted, Levels]:
        fitted = Fitted(self.now.clock_us, self.slot_weights, self.effects.advice_weights)
        is_sharp = (np.abs(np.diff(self.effects.levels)) > _SHARP_STEP) | np.diff(self._is_even)
        spell = np.cumsum(np.append(False, is_sharp))
        return fitted, Levels(self.periods, self.level, self._is_even, spell)

    def groundwork(self) -> Groundwork:
        own = self.now.clock_us, self.statistics.pace.decisions, [*self.statistics.arms.names]
        return Groundwork(*own, self.periods, self.effects, self.busiest, self.kept_table)

    @cached_property
    def kept(self) -> Floats:
        """What drift and jumps have left of each entry's evidence."""
        return self._of_table(self.kept_table)

    @cached_property
    def kept_table(self) -> Floats:
        kept = changes.still_telling(*self._even_counts, self._step_hours, self._jump_variance)
        return kept * self._is_even

    @cached_property
    def pending(self) -> Floats:
        """The reference trials whose clicks are on their way."""
        waiting = self.counted(self.faded * (1 - self.arrived))
        return waiting * self.slot_weights[self.rows.slot]

    @cached_property
    def recency(self) -> Floats:
        """By bucket. Replayed trials are not recent."""
        buckets = self.sums.buckets
        return self.now.recency(buckets.mean_us) * ~buckets.settled

    @cached_property
    def recent(self) -> Floats:
        """The trials of the last window, or else all."""
        recent = self.counted(self.recency)
        return recent if recent.any() else self.counted(self.faded)

    @cached_property
    def contexts(self) -> ContextTable | None:
        contexts = self.statistics.contexts
        if not contexts.values:
            return None
        exposure = self.table(self.counted(self.faded, EXPOSURE))
        return ContextTable(contexts, self.now, self.periods, self._table_row, exposure)

    def ages_now(self) -> Floats:
        """In hours, for each arm."""
        now_us = self.periods.end_us[-1]
        return np.maximum(now_us - self.statistics.first_shown_us, 0) / HOUR_US  # type: ignore[no-any-return]

    def _fit(self) -> None:
        """The shared effects come first. Tastes and jumps then sharpen them, and they those."""
        self._take(self._fit_effects(np.zeros(self._table_clicks.shape, bool), 1.0), 1.0)
        splits, tastes = self._suspected_jumps(), self._taste_factors()
        if splits.any() or isinstance(tastes, np.ndarray):
            self._take(self._fit_effects(splits, tastes), tastes)

    def _correct(self, effects: Effects) -> None:
        rows, self.effects = self.rows, effects
        self.level = np.exp(effects.levels - effects.levels[-1])  # by period
        own = bounded_exp(effects.ageing(rows.ages) + effects.advice(rows))
        self.trials = rows.trials * self.slot_weights[rows.slot] * self.level[rows.period] * own

    def _take(self, effects: Effects, tastes: Floats | float) -> None:
        self._correct(effects)
        self._usual_rate = effects.slots.max() * bounded_exp(effects.levels[-1:] - effects.usual)[0]
        self._is_even = self._even_periods(effects.levels)
        expected = self.table(self.trials * tastes) * self._usual_rate
        self._even_counts = expected * self._is_even, self._table_clicks * self._is_even
        half_lives = self._step_hours * HOUR_US / self.now.half_life_us
        self._jump_chance, self._jump_variance = changes.jumps(*self._even_counts, half_lives)

    def _fit_effects(self, splits: Mask, tastes: Floats | float) -> Effects:
        """An arm counts as a new one from each of its `splits` on."""
        rows, periods = self.rows, len(self.periods)
        if len(rows) == 0:
            return Effects.unknown(periods)
        slots = int(np.count_nonzero(self.statistics.pace.slot_trials))
        fitted = int(np.clip(_FITTED_ROWS // max(periods * slots, 1), _FEWEST_FITTED, _MOST_FITTED))
        alone, pools = self.busiest[: fitted * 3 // 4], fitted // 4
        group = np.argsort(np.argsort(self.statistics.first_shown_us)) * pools // self.arms
        group[alone] = pools + np.arange(len(alone))
        spells = np.zeros((fitted + 1, periods), np.int64)
        spells[pools : pools + len(alone)] = splits[: len(alone)]
        spells[:, 0] = 1
        spell = np.cumsum(spells)[group[rows.arm] * periods + rows.period]
        return fit_effects(rows.merged(spell, tastes), self._step_hours)

    def _even_periods(self, levels: Floats) -> Mask:
        """All but the short ones at the top of a sharp step, which may lie partly below it."""
        before, own, after = levels[:-2], levels[1:-1], levels[2:]
        clicks, is_even = self._table_clicks.sum(axis=0), np.ones(len(levels), bool)
        is_even[1:-1] = own - np.minimum(before, after) < _SHARP_STEP
        is_even |= self.periods.end_us - self.periods.start_us > 2**STEADY
        return is_even | (clicks > clicks.sum() / 4)  # type: ignore[no-any-return]

    def _suspected_jumps(self) -> Mask:
        """Where the level fell, it may have been only the arm that had most of the clicks."""
        chance, clicks = self._jump_chance, self._table_clicks
        splits = np.zeros(clicks.shape, bool)
        if chance.size:
            likely = np.flatnonzero(chance.sum(axis=1) > 0.5)
            splits[likely, chance[likely].argmax(axis=1) + 1] = True
        for period in self.effects.drops.tolist():
            before = clicks[:, max(period - 3, 0) : period].sum(axis=1)
            splits[before > _LEADING_SHARE * before.sum(), period] = True
        return splits

    def _taste_factors(self) -> Floats | float:
        """As the policy finds who likes an arm, its clicks rise. That is no change in the arm."""
        factors: Floats | float = 1.0
        usual = np.full(self.arms + 1, self._usual_rate)
        prior = Rates.around(usual, ARM_SHAPE / usual)
        if len(self.statistics.segments) > 1:
            trials, clicks = self.by_cell(self.trials), self.by_cell(self.rows.clicks)
            tastes = Tastes.fit(Pairs.of(self.places, trials, clicks, 0 * trials), prior)
            factors = tastes.factors(prior)[pair_of_cells(self.places)][self.cell]
        if self.contexts:
            trials = self.table(self.trials)
            counts, kept = (trials, self._table_clicks, 0 * trials), np.ones(trials.shape)
            if features := self.contexts.fit(*counts, kept, prior[: len(self.busiest) + 1]):
                factors = factors * self._of_table(self.contexts.mix(features))
        return factors

    def _of_table(self, table: Floats) -> Floats:
        """Each entry's value in it, and 1 for the arms that are not among the `busiest`."""
        return np.append(table, np.ones(len(self.periods)))[self._table_entry]  # type: ignore[no-any-return]
