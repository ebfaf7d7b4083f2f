"""Why each arm stands where it does, for the `arms` command."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import betaincinv

from bandit_worker.arrays import Floats, distinct
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.reports.rivals import are_on_offer, chance_best, rivals
from bandit_worker.learning.state.cells import SLOT_STARTS
from bandit_worker.learning.state.keys import padded


@dataclass(frozen=True)
class RewardReport:
    """The click rate's mean x conversion_rate x amount = mean, per trial and in the goal's unit."""

    conversion_rate: float  # per click, with those on their way
    amount: float  # 1 unless the goal is value
    mean: float
    low: float  # the 95% interval
    high: float


@dataclass(frozen=True)
class ArmReport:
    """impressions x the factors from `users` to `change` = effective_trials.

    Those and the effective clicks update the prior.
    """

    arm: str
    retired: bool
    on_offer: bool  # as far as the impressions can tell
    impressions: int
    clicks: int
    users: float
    fading: float
    delay: float
    position: float
    level: float
    ageing: float
    advice: float
    change: float
    effective_trials: float
    effective_clicks: float
    prior_mean: float
    prior_strength: float  # in trials
    prior_given: bool  # by the operator, in place of the pooled one
    mean: float
    low: float  # the 95% interval
    high: float
    chance_best: float  # among the arms on offer that are not blocked
    tastes: dict[str, dict[str, float]]  # by feature and value: its rate there, over its mean
    reward: RewardReport | None  # None where clicks decide


@dataclass(frozen=True)
class Report:
    position_weights: dict[int, float]
    order_weight: float | None  # None where no impression has told the caller's order
    relevance_weight: float | None
    arms: list[ArmReport]  # live ones first, each kind with the best first

    def arm(self, name: str) -> ArmReport | None:
        return next((arm for arm in self.arms if arm.arm == name), None)


def explain(estimates: Estimates, blocked: Collection[str], rng: np.random.Generator) -> Report:
    rates, names = estimates.rates.blurred(estimates.doubt), estimates.names
    retired = np.ones(estimates.size, bool)
    retired[estimates.live] = False
    columns = {
        "retired": retired,
        "on_offer": are_on_offer(estimates),
        "impressions": estimates.impressions,
        "clicks": estimates.exact_clicks,
        **_factors(estimates),
        "effective_trials": estimates.trials,
        "effective_clicks": estimates.clicks,
        "prior_mean": estimates.prior.mean,
        "prior_strength": estimates.prior.strength,
        "mean": rates.mean,
        "low": betaincinv(rates.alpha, rates.beta, 0.025),
        "high": betaincinv(rates.alpha, rates.beta, 0.975),
        "chance_best": chance_best(estimates, rivals(estimates, blocked), rng),
    }
    order, tastes = (
        np.lexsort((-estimates.rewards(rates).mean[:-1], retired[:-1])),
        _tastes(estimates),
    )
    rewards = _rewards(estimates, rates)
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    arms = [
        ArmReport(
            arm=names[row],
            prior_given=names[row] in estimates.priors,
            tastes=tastes.get(row, {}),
            reward=rewards[row] if rewards else None,
            **dict(zip(columns, values, strict=True)),
        )
        for row, values in zip(order.tolist(), rows, strict=True)
    ]
    slots, _ = distinct(estimates.places.slot)
    weights = zip(SLOT_STARTS[slots].tolist(), estimates.slot_weights[slots].tolist(), strict=True)
    place, relevance = estimates.corrections.effects.advice_weights.tolist()
    has_relevance = len(estimates.statistics.relevance.recent) > 0
    return Report(dict(weights), -place or None, relevance if has_relevance else None, arms)


def segment_counts(estimates: Estimates) -> dict[str, dict[str, tuple[float, float]]]:
    """The effective trials and clicks by segment, where "" is none, and then by arm."""
    counts: dict[str, dict[str, tuple[float, float]]] = {}
    if estimates.tastes:
        pairs, segments = estimates.tastes.pairs, [*estimates.statistics.segments.names, ""]
        columns = (pairs.segment, pairs.arm, pairs.trials, np.minimum(pairs.clicks, pairs.trials))
        for segment, arm, trials, clicks in zip(*(c.tolist() for c in columns), strict=True):
            counts.setdefault(segments[segment], {})[estimates.names[arm]] = trials, clicks
    return counts


def _rewards(estimates: Estimates, click_rates: Rates) -> list[RewardReport]:
    if (worth := estimates.worth) is None:
        return []
    rates = worth.rewards(click_rates)
    ends = (betaincinv(rates.alpha, rates.beta, tail) for tail in (0.025, 0.975))
    columns = [worth.rate, worth.amount, *(own * worth.scale for own in (rates.mean, *ends))]
    return list(map(RewardReport, *(column.tolist() for column in columns)))


def _factors(estimates: Estimates) -> dict[str, Floats]:
    """Each is an arm's trials after one more correction, over those before it."""
    corrections, size = estimates.corrections, estimates.size
    rows, effects = corrections.rows, corrections.effects

    def total(trials: Floats) -> Floats:
        return padded(corrections.by_arm(trials), size)

    arrived = corrections.counted(corrections.faded * corrections.arrived)
    seen = corrections.slot_weights[rows.slot]
    levelled = rows.trials * seen * corrections.level[rows.period]
    stages = {
        "users": padded(estimates.statistics.weighed_impressions, size),
        "fading": total(corrections.counted(corrections.faded)),
        "delay": total(arrived),
        "position": total(arrived * seen),
        "level": total(levelled),
        "ageing": total(
            levelled * np.exp(effects.ageing(rows.ages) - estimates.circumstances.ageing[rows.arm])
        ),
        "advice": total(corrections.trials) / estimates.factor,
        "change": estimates.trials,
    }
    if estimates.is_textbook:
        return dict.fromkeys(stages, np.ones(size))
    totals = pairwise([1.0 * estimates.impressions, *stages.values()])
    return {
        name: np.divide(after, before, out=np.ones(size), where=before > 0)
        for name, (before, after) in zip(stages, totals, strict=True)
    }


def _tastes(estimates: Estimates) -> dict[int, dict[str, dict[str, float]]]:
    return {
        row: {
            feature.name: dict(
                zip(feature.values, feature.factors[place, 1:].tolist(), strict=True)
            )
            for feature in estimates.features
        }
        for place, row in enumerate(estimates.corrections.busiest.tolist())
    }
