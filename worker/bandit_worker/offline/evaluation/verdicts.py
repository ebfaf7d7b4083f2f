"""Whether an estimate can be trusted, and what follows from it."""

from __future__ import annotations

from bandit_worker.offline.evaluation.estimators import Estimate, Sample
from bandit_worker.offline.evaluation.moments import Figure

CANNOT_TELL = "cannot tell"
BETTER = "better than the log"
WORSE = "worse than the log"
ALIKE = "no clear difference from the log"

_FEWEST_IMPRESSIONS = 100
_FEWEST_CLICKS = 10
_TOLERATED_SHARE = 0.01
_STANDARD_ERRORS = 3


def doubts(sample: Sample, logged_rate: float, never_shown: float, example: str) -> list[str]:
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
            "are too low or rows are missing from the log"
        )

    size = sample.effective_size
    impressions = sample.moments.effective_count(Figure.WEIGHT)
    # A policy that earns no clicks is known to be bad once the log's rate would have earned some.
    earned = min(sample.moments.effective_count(Figure.CLICKS), size * sample.ips().value)
    clicks = max(earned, size * logged_rate)
    too_small = f"the effective sample of {size:,.0f} trials is too small: it is worth"
    if impressions < _FEWEST_IMPRESSIONS:
        reasons.append(
            f"{too_small} {int(impressions)} of the {_FEWEST_IMPRESSIONS} impressions needed"
        )
    elif clicks < _FEWEST_CLICKS:
        reasons.append(f"{too_small} {int(clicks)} of the {_FEWEST_CLICKS} clicks needed")
    return reasons


def verdict(policy: Estimate, logged: Estimate) -> str:
    if policy.low > logged.high:
        return BETTER
    return WORSE if policy.high < logged.low else ALIKE
