"""One experiment's corrected counts, turned into a posterior for each arm's present click rate."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import numpy as np

from bandit_worker.arrays import Floats, Ints, Rows, sum_by
from bandit_worker.controls import ArmPrior
from bandit_worker.learning.inference import exploration
from bandit_worker.learning.inference.circumstances import Circumstances
from bandit_worker.learning.inference.contexts import Feature
from bandit_worker.learning.inference.corrections import Corrections
from bandit_worker.learning.inference.exploration import Outlook
from bandit_worker.learning.inference.groundwork import Groundwork
from bandit_worker.learning.inference.prior import USUAL_CLICK_RATE, Pooled, pooled_prior
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.inference.segments import Pairs, Tastes
from bandit_worker.learning.inference.worth import Worth
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.keys import padded
from bandit_worker.learning.state.statistics import Statistics
from bandit_worker.settings import ExperimentSettings

_PAIRS_FILLED = 10_000  # leading arms x segments that get a belief before their first trial


class Estimates:
    """Its rows are the arms held, then those that only have a prior, then one for any other.

    A rate is the arm's in the best slot, at its present age and level, and with its usual advice.
    """

    def __init__(
        self,
        statistics: Statistics,
        settings: ExperimentSettings,
        now: Present,
        priors: Mapping[str, ArmPrior],
        groundwork: Groundwork | None = None,
    ) -> None:
        self.statistics, self.settings, self.now, self.priors = statistics, settings, now, priors
        self.untried = [arm for arm in priors if arm not in statistics.arms.row_of]
        self.size = len(statistics.arms) + len(self.untried) + 1
        self.impressions: Ints = padded(statistics.impressions, self.size)
        self.exact_clicks: Ints = padded(statistics.clicks, self.size)
        self.corrections = corrections = Corrections(statistics, now, groundwork)
        self.places, self.slot_weights = corrections.places, corrections.slot_weights
        self.circumstances = Circumstances.of(corrections, self.size)

        if self.is_textbook:
            self.factor: Floats = np.ones(self.size)
            self.trials, self.clicks = 1.0 * self.impressions, 1.0 * self.exact_clicks
        else:
            self.factor = self.circumstances.factor
            self.trials, self.clicks = self.by_arm(self.cell_trials), self.by_arm(self.cell_clicks)
        self.prior = self.with_given_priors(self.pooled.prior)
        self.rates = self.prior.after(self.trials, self.clicks)

    @property
    def is_textbook(self) -> bool:
        return self.settings.prior is not None

    def by_arm(self, cell_counts: Floats) -> Floats:
        return sum_by(self.places.arm, cell_counts, self.size)

    @cached_property
    def cell_trials(self) -> Floats:
        corrections = self.corrections
        trials = corrections.by_cell(corrections.trials * corrections.kept)
        return trials / self.factor[self.places.arm]

    @cached_property
    def cell_clicks(self) -> Floats:
        return self.corrections.by_cell(self.corrections.rows.clicks * self.corrections.kept)

    @property
    def own_doubt(self) -> Floats:
        """Each rate's variance, over its squared mean, that its counts do not show."""
        return self.circumstances.doubt * (not self.is_textbook)

    @property
    def doubt(self) -> Floats:
        """With that of the site's level, which all arms share."""
        return self.own_doubt + self.corrections.effects.level_variance * (not self.is_textbook)

    @cached_property
    def names(self) -> list[str]:
        return self.statistics.arms.names + self.untried

    @cached_property
    def live(self) -> Ints:
        """The rows that are published."""
        return np.flatnonzero(padded(self.statistics.live(self.now), self.size - 1, True))

    @cached_property
    def pooled(self) -> Pooled:
        """Of the arm that is not listed."""
        if self.settings.prior is None:
            given = [prior.mean for prior in self.priors.values()] or [USUAL_CLICK_RATE]
            trials = self.trials * self.factor / self.factor[-1]
            return pooled_prior(trials, self.clicks, float(np.clip(fmean(given), 1e-6, 0.99)))
        alpha, beta = self.settings.prior
        fixed = ArmPrior(alpha / (alpha + beta), alpha + beta)
        return Pooled(fixed, fixed)

    @cached_property
    def tastes(self) -> Tastes | None:
        if self.is_textbook or len(self.statistics.segments) == 0:
            return None
        pairs = Pairs.of(self.places, self.cell_trials, self.cell_clicks, self.cell_pending)
        leaders = self.rates[self.live].contenders(_PAIRS_FILLED // len(self.statistics.segments))
        tastes = Tastes.fit(pairs.including(self.live[leaders]), self.prior)
        return replace(tastes, leaning=self._leanings(tastes.pairs))

    def _leanings(self, pairs: Pairs) -> Floats | float:
        if not any(prior.leanings for prior in self.priors.values()):
            return 1.0
        given = [self.priors[arm].leanings if arm in self.priors else {} for arm in self.names]
        segments = [*self.statistics.segments.names, ""]  # the last is NO_SEGMENT's
        both = zip(pairs.arm.tolist(), pairs.segment.tolist(), strict=True)
        return np.array([given[arm].get(segments[segment], 1.0) for arm, segment in both])

    @cached_property
    def cell_pending(self) -> Floats:
        return self.corrections.by_cell(self.corrections.pending)

    @cached_property
    def context_rows(self) -> Ints:
        """The arms of `features`: the busiest, and then any other."""
        return np.append(self.corrections.busiest, self.size - 1)

    @cached_property
    def features(self) -> list[Feature]:
        corrections = self.corrections
        if not (self.settings.is_default_policy and corrections.contexts):
            return []
        trials = corrections.table(corrections.trials) / self.factor[corrections.busiest, None]
        clicks, pending = map(corrections.table, (corrections.rows.clicks, corrections.pending))
        prior = self.prior[self.context_rows]
        return corrections.contexts.fit(trials, clicks, pending, corrections.kept_table, prior)

    @cached_property
    def worth(self) -> Worth | None:
        """None where clicks decide: as the goal, or before the first conversion."""
        sums, goal = self.statistics.conversions, self.settings.goal
        return Worth.of(sums, goal, self.now, self.size) if sums and goal != "clicks" else None

    @property
    def scale(self) -> float:
        """The reward per trial for which a rate of 1 stands, in draws and in `rewards`."""
        return 1.0 if self.worth is None else float(self.worth.scale[0])

    def rewards(self, click_rates: Rates) -> Rates:
        """What every arm would earn toward the goal at these rates, over `scale`."""
        return click_rates if self.worth is None else self.worth.rewards(click_rates)

    def draws(self, click_rates: Rates, outlook: Outlook, arms: Rows) -> Rates:
        """For these arms, over `scale`."""
        if self.settings.winner_at:
            own = click_rates if self.worth is None else self.worth[arms].rewards(click_rates)
            return exploration.deciding_draws(own)
        if self.worth is None:
            return exploration.draws(click_rates, outlook)
        return self.worth[arms].draws(click_rates, outlook)

    @property
    def earned(self) -> Floats:
        """Each arm's plain total, in the goal's unit."""
        sums, goal = self.statistics.conversions, self.settings.goal
        if goal == "clicks":
            return 1.0 * self.exact_clicks
        totals = np.zeros(0) if not sums else sums.values if goal == "value" else sums.counts
        return padded(totals, self.size).clip(min=0)

    def segment_rates(self, tastes: Tastes) -> Rates:
        """For each pair, at its segment's own level."""
        return tastes.rates(self.prior).times(tastes.level)

    def shared(self, pooled: ArmPrior) -> Rates:
        """The prior for an arm that is not listed, carried to each arm's age and advice."""
        factor = self.factor / self.factor[-1]
        return Rates.around(pooled.mean * factor, pooled.strength / factor)

    def with_given_priors(self, pooled: ArmPrior) -> Rates:
        rates = self.shared(pooled)
        if self.priors:
            row_of = self.statistics.arms.row_of
            untried_rows = iter(range(len(row_of), self.size))
            rows = [row_of[arm] if arm in row_of else next(untried_rows) for arm in self.priors]
            given = Rates.around(*np.array([prior[:2] for prior in self.priors.values()]).T)
            rates.alpha[rows], rates.beta[rows] = given.alpha, given.beta
        return rates
