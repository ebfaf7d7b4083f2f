"""The scale of an experiment's relevance, which is the team's own."""

from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.events.advice import log_relevances

_SAMPLE, _SAMPLED_AT_ONCE = 1000, 250
_ENOUGH_FOR_A_CENTRE = 100
_USUAL_RANGE = (1, 99)  # percentiles


@dataclass
class RelevanceScale:
    recent: Floats = field(default_factory=lambda: np.zeros(0))  # a sample of the logarithms
    centre: float = 0.0  # stored sums are about it, so it soon stops moving

    def note(self, codes: Ints) -> None:
        given = log_relevances(codes[codes > 0])
        # Not at even steps, which could meet the same slot of every list.
        sample = np.random.default_rng(0).permutation(len(given))[:_SAMPLED_AT_ONCE]
        has_centre = len(self.recent) >= _ENOUGH_FOR_A_CENTRE
        self.recent = np.append(self.recent, given[sample])[-_SAMPLE:]
        if not has_centre:
            self.centre = float(np.median(self.recent))

    def logs(self, codes: Ints) -> Floats:
        """0 for none. An outlier is pulled in, or one trial could count for thousands."""
        if len(self.recent) == 0:
            return np.zeros(len(codes))
        usual = log_relevances(codes).clip(
            *np.percentile(self.recent, _USUAL_RANGE, method="nearest")
        )
        return np.where(codes > 0, usual - self.centre, 0)
