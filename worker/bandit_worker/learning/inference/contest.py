"""Arms compared only where they met: in the same slot, at the same time.

That needs no model of how clicks swing, which an arm that came late could otherwise take credit
for. It takes each meeting's clicks as given, and asks only how they fell among the arms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Ints, distinct, sum_by
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.state.cells import SLOTS
from bandit_worker.learning.state.heavy_users import user_weights

_MOST_ARMS = 500  # more have no contest
_MOST_STEPS = 20
_USUAL_SPREAD = 0.2  # of the logarithms of the arms' click rates
_SEGMENT_CLICKS = 5.0  # what the belief that a segment clicks as the others do is worth
_VIEWER_VARIANCE = 1.5  # of viewers' own click rates, over the squared mean


@dataclass(frozen=True)
class Contest:
    """An arm that never met another, as a pinned one, is left out."""

    arms: Ints
    trials: Floats  # meetings x arms
    clicks: Floats

    @classmethod
    def of(cls, estimates: Estimates, rivals: Ints) -> Contest:
        corrections, rows = estimates.corrections, estimates.corrections.rows
        entries = np.flatnonzero(np.isin(rows.arm, rivals if len(rivals) <= _MOST_ARMS else []))
        meetings, meeting = distinct((rows.period * SLOTS + rows.slot)[entries])
        arms, arm = distinct(rows.arm[entries])
        weight, shape = corrections.kept / _design_effect(estimates), (len(meetings), len(arms))
        trials, clicks = (
            sum_by(meeting * len(arms) + arm, (own * weight)[entries], shape[0] * shape[1]).reshape(
                shape
            )
            for own in (rows.trials * _segment_levels(estimates), rows.clicks)
        )
        is_shown = trials > 1e-9
        is_meeting = is_shown.sum(axis=1) > 1
        has_met = is_shown[is_meeting].any(axis=0)
        met = np.ix_(is_meeting, has_met)
        return cls(arms[has_met], trials[met], (clicks * is_shown)[met])

    def log_rates(self) -> tuple[Floats, Floats]:
        """The posterior mode and covariance, by Newton's method. Only differences count."""
        logs, prior = np.zeros(len(self.arms)), np.eye(len(self.arms)) / _USUAL_SPREAD**2
        at_meeting, of_arm = self.clicks.sum(axis=1), self.clicks.sum(axis=0)
        for _ in range(_MOST_STEPS):
            shares = self.trials * np.exp(logs)
            shares /= shares.sum(axis=1, keepdims=True)
            expected = at_meeting @ shares
            covariance = np.linalg.inv(np.diag(expected) - shares.T * at_meeting @ shares + prior)
            step = covariance @ (of_arm - expected - prior @ logs)
            logs += step / max(longest := np.abs(step).max(), 1)
            if longest < 0.01:
                break
        return logs, covariance


def _segment_levels(estimates: Estimates) -> Floats:
    """For each entry. An arm may be a candidate only where viewers click a lot."""
    corrections = estimates.corrections
    segment, rows = corrections.places.segment[corrections.cell] + 1, corrections.rows
    expected = rows.trials * rows.clicks.sum() / max(rows.trials.sum(), 1e-300)
    seen, due = (sum_by(segment, own) + _SEGMENT_CLICKS for own in (rows.clicks, expected))
    return (seen / due)[segment]


def _design_effect(estimates: Estimates) -> float:
    """A viewer who keeps one arm brings the same habits to all of those trials (Kish, 1965)."""
    statistics, users = estimates.statistics, estimates.statistics.users
    if not estimates.settings.sticky:
        return 1.0
    trials = users.counts * user_weights(users, users.keys, statistics.pace.list_length)
    all_trials = max(float(statistics.weighed_impressions.sum()), 1.0)
    others = (trials @ np.maximum(trials - 1, 0)) / all_trials  # by the same viewer, per trial
    rate = statistics.clicks.sum() / max(statistics.impressions.sum(), 1)
    return float(1 + others * rate * _VIEWER_VARIANCE)
