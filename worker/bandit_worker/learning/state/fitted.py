"""What a fit found, as far as keeping the counts needs it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.learning.state.buckets import Periods


@dataclass(frozen=True)
class Fitted:
    clock_us: int = LONG_AGO_US
    slot_weights: Floats = field(default_factory=lambda: np.ones(1))  # the last holds for the rest
    advice_weights: Floats = field(default_factory=lambda: np.zeros(2))  # of place and relevance

    def expected(self, slot: Ints, advice: Iterable[Floats | None]) -> Floats:
        """What each trial's slot and advice do to its chance of a click."""
        pairs = zip(self.advice_weights, advice, strict=True)
        worth = sum(weight * logs for weight, logs in pairs if logs is not None)
        return self.slot_weights.take(slot, mode="clip") * np.exp(np.clip(worth, -25, 25))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Levels:
    """How much the site was clicked in each period."""

    periods: Periods
    level: Floats
    is_even: Mask  # false where an outage began or ended within it, so that its level fits no arm
    spell: Ints  # a number that changes where the level steps sharply
