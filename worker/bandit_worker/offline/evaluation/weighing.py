"""One policy's choices, weighed against what one experiment's log showed."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Mask, flat_index
from bandit_worker.offline.evaluation.estimators import WeightedLog
from bandit_worker.offline.evaluation.moments import Figure, Moments
from bandit_worker.offline.evaluation.rewards import RewardModel
from bandit_worker.offline.evaluation.traffic import Traffic
from bandit_worker.offline.evaluation.walk import Choice

_SMALLEST_PROPENSITY = 1e-100  # any less, and the square of a weight may overflow


@dataclass(frozen=True)
class Weighing:
    sample: WeightedLog
    never_shown: float  # how many trials it would have spent on placements that the log lacks
    example: str  # the commonest of those
    learned_from: int = 0


def weigh(choices: Iterable[Choice], traffic: Traffic, rewards: RewardModel) -> Weighing:
    figures = np.zeros((len(Figure), len(traffic.impressions)))
    figures[Figure.TRIALS] = traffic.impressions.trials
    squared_weights = unobserved_reward = 0.0
    chosen: Floats = np.zeros(rewards.ever_shown.shape)
    for rows, chances in choices:
        slot, reward = traffic.slot[rows], traffic.reward[rows]
        impression = traffic.impression[rows].astype(np.intp)  # once, or each `add.at` would
        weight = chances.take(flat_index(slot, traffic.arm.codes[rows], chances.shape))
        weight /= np.maximum(traffic.propensity[rows], _SMALLEST_PROPENSITY)
        doubly_robust = rewards.expected(rows, chances) + weight * (
            reward - rewards.predicted(rows)
        )
        earning = np.flatnonzero(reward)
        np.add.at(figures[Figure.REWARD], impression[earning], weight[earning] * reward[earning])
        np.add.at(figures[Figure.WEIGHT], impression, weight)
        np.add.at(figures[Figure.DOUBLY_ROBUST], impression, doubly_robust)
        squared_weights += float(np.square(weight).sum())
        unobserved_reward += float(np.sum((1 - weight) * rewards.best_rates.take(slot)))
        chosen += np.bincount(slot, minlength=len(chances))[:, None] * chances
    sample = WeightedLog(
        Moments.of(figures), squared_weights, unobserved_reward, traffic.unit.ceiling
    )
    return Weighing(sample, *_never_shown(chosen, traffic, rewards))


def plain_counts(traffic: Traffic, reward: Floats | Mask) -> Moments:
    """The log as it was served: its trials, and what they earned."""
    figures = np.zeros((2, len(traffic.impressions)))
    figures[Figure.TRIALS] = traffic.impressions.trials
    earning = np.flatnonzero(reward)
    np.add.at(figures[Figure.REWARD], traffic.impression[earning], reward[earning].astype(float))
    return Moments.of(figures)


def _never_shown(chosen: Floats, traffic: Traffic, rewards: RewardModel) -> tuple[float, str]:
    shown = rewards.ever_shown
    # A uniform log gave each of its arms a chance in every slot, even if it never came up.
    lacking = chosen * ~(shown.any(axis=0, keepdims=True) if traffic.is_uniform else shown)
    slot, arm = divmod(int(lacking.argmax()), lacking.shape[1])
    where = f" in slot {slot + 1} of {traffic.slots}" if traffic.slots > 1 else ""
    return float(lacking.sum()), f"arm {traffic.arm.names[arm]!r}{where}"
