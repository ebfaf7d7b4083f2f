"""Whether an estimate can be trusted, and what follows from it."""

import numpy as np

from bandit_worker.offline.evaluation.estimators import Estimate, WeightedLog
from bandit_worker.offline.evaluation.moments import Figure
from bandit_worker.offline.evaluation.traffic import Traffic
from bandit_worker.settings.experiment import Goal

CANNOT_TELL = "cannot tell"
BETTER = "better than the log"
WORSE = "worse than the log"
ALIKE = "no clear difference from the log"

_FEWEST_IMPRESSIONS = 100
_FEWEST_CLICKS = 10
_TOLERATED_SHARE = 0.01
_STANDARD_ERRORS = 3
_NEARLY_ALL = 0.9


def doubts(
    sample: WeightedLog, logged_rate: float, never_shown: float, example: str, goal: Goal
) -> list[str]:
    """The reasons not to trust a sample. `never_shown` is a share of the policy's choices."""
    reasons = []
    mean_weight, error = sample.mean_weight
    is_off = abs(mean_weight - 1) > max(_TOLERATED_SHARE, _STANDARD_ERRORS * error)
    if never_shown > _TOLERATED_SHARE:
        reasons.append(
            f"the log never showed {never_shown:.0%} of what the policy would choose, "
            f"such as {example}"
        )
    elif is_off and mean_weight < 1:
        reasons.append(
            f"at the time, the log gave no chance, or next to none, to about {1 - mean_weight:.0%} "
            "of what the policy would choose"
        )
    elif is_off:
        reasons.append(
            f"the weights average {mean_weight:.3g} and should average 1, so the propensities "
            "are too low, rows are missing, or the logged policy had more candidates than it showed"
        )

    size = sample.effective_size
    impressions = sample.moments.effective_count(Figure.WEIGHT)
    # A policy that earns no clicks is known to be bad once the log's rate would have earned some.
    earned = min(sample.moments.effective_count(Figure.REWARD), size * sample.ips().value)
    clicks = max(earned, size * logged_rate)
    too_small = f"the effective sample of {size:,.0f} trials is too small: it is worth"
    if impressions < _FEWEST_IMPRESSIONS:
        reasons.append(
            f"{too_small} {int(impressions)} of the {_FEWEST_IMPRESSIONS} impressions needed"
        )
    elif clicks < _FEWEST_CLICKS:
        needed = "clicks" if goal == "clicks" else "conversions of equal size"
        reasons.append(f"{too_small} {int(clicks)} of the {_FEWEST_CLICKS} {needed} needed")
    return reasons


def doubts_of_positions(traffic: Traffic) -> list[str]:
    """Lists fill from the top, so an early slot that is often empty suggests mixed numbering."""
    trials = np.bincount(traffic.slot)
    earlier, later = trials[:-1], trials[1:]
    is_short = earlier < _NEARLY_ALL * later - _STANDARD_ERRORS * np.sqrt(earlier + later)
    if not is_short.any():
        return []
    slot, positions = int(is_short.argmax()), traffic.positions
    return [
        f"position {positions[slot + 1]} is filled {later[slot]:,} times and position "
        f"{positions[slot]} only {earlier[slot]:,}, so the lists may be numbered in different ways"
    ]


def doubts_of_learning(learned_share: float, verdict: str) -> list[str]:
    if not learned_share:
        return ["the policy had no earlier trials to learn from"]
    if verdict == WORSE and is_held_back(learned_share):
        return [
            f"it falls short of the log, but could learn from only {learned_share:.0%} of the "
            "trials, and live it would learn from all"
        ]
    return []


def is_held_back(learned_share: float) -> bool:
    """Such a policy may do better live than on its walk, so the walk cannot rule it out."""
    return learned_share < _NEARLY_ALL


def verdict(policy: Estimate, logged: Estimate) -> str:
    if policy.low > logged.high:
        return BETTER
    return WORSE if policy.high < logged.low else ALIKE
