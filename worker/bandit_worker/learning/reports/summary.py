"""An experiment in a few figures, for metrics."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.reports.regret import expected_regret
from bandit_worker.learning.reports.rivals import chance_best, rivals
from bandit_worker.learning.state.delays import reached
from bandit_worker.learning.state.lift import Lift
from bandit_worker.settings.experiment import Goal

_CONTENDERS = 200
_STEADYING_CLICKS = 10  # older evidence tops up a window that is worth fewer


@dataclass(frozen=True)
class TopArm:
    arm: str
    mean: float
    traffic_share: float
    chance_best: float
    reward: float | None  # per trial, in the goal's unit, unless that is clicks or still unknown


@dataclass(frozen=True)
class Summary:
    """Recent means the last `join.window` of clicks, helped by older evidence if that is thin."""

    experiment: str
    goal: Goal
    live_arms: int
    ctr: float  # recent clicks a trial, corrected for clicks on their way
    estimated_regret: float  # in the goal's unit, since the start; what is charged never falls
    estimated_regret_per_trial: float  # recent
    top_arm_share: float  # of recent trials
    effective_arms: float  # equal shares for this many arms would be as concentrated
    top_arms: list[TopArm]  # by recent trials
    lift: Lift | None


def summarize(
    experiment: str,
    estimates: Estimates,
    blocked: Collection[str],
    top_arms: int,
    rng: np.random.Generator,
) -> Summary:
    statistics, cells = estimates.statistics, estimates.statistics.cells
    trials = estimates.corrections.by_cell(estimates.corrections.recent)
    total = max(float(trials.sum()), 1e-300)
    share = estimates.by_arm(trials) / total
    on_offer = np.flatnonzero(share)

    uncharged = expected_regret(estimates, cells.in_order(cells.uncharged), on_offer, rng)
    busiest, mean = on_offer[np.argsort(-share[on_offer])[:top_arms]], estimates.rates.mean
    goal, worth = estimates.settings.goal, estimates.worth
    rewards = [None] * len(busiest) if worth is None else (mean * worth.mean)[busiest].tolist()
    per_trial = expected_regret(estimates, trials, on_offer, rng) / total
    chance = chance_best(estimates, rivals(estimates, blocked), rng, _CONTENDERS)
    return Summary(
        experiment=experiment,
        goal=goal,
        live_arms=len(estimates.live),
        ctr=_recent_ctr(estimates),
        estimated_regret=statistics.regret.get(goal, 0) + uncharged,
        estimated_regret_per_trial=per_trial,
        top_arm_share=float(share.max()),
        effective_arms=float(1 / (share @ share)) if len(on_offer) else 0.0,
        top_arms=[
            TopArm(estimates.names[row], mean.item(row), share.item(row), chance.item(row), reward)
            for row, reward in zip(busiest, rewards, strict=True)
        ],
        lift=lift_of(estimates),
    )


def lift_of(estimates: Estimates) -> Lift | None:
    statistics, goal = estimates.statistics, estimates.settings.goal
    if goal == "clicks":
        return statistics.cohorts.lift()
    return statistics.conversions.cohorts.lift_in(goal) if statistics.conversions else None


def _recent_ctr(estimates: Estimates) -> float:
    """Of plain counts, in which a heavy user weighs as much as any other."""
    corrections = estimates.corrections
    buckets = corrections.sums.buckets
    counts = np.array(
        [buckets.trials * corrections.arrived, buckets.clicks * reached(buckets, estimates.now)]
    )
    (arrived, clicks), (all_trials, all_clicks) = (
        counts @ corrections.recency,
        counts @ corrections.faded,
    )
    # The window ends at a click, so on sparse traffic it alone would be both noisy and too high.
    worth = max(clicks, arrived * all_clicks / max(all_trials, 1e-300))
    lent = min(max(_STEADYING_CLICKS - worth, 0) / max(all_clicks, 1e-300), 1.0)
    weight = arrived + lent * all_trials
    return min(float((clicks + lent * all_clicks) / weight), 1.0) if weight else 0.0
