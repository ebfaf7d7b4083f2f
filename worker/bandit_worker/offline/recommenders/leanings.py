"""How each segment will lean toward a new arm, where held-out arms bear that out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bandit_worker.arrays import Floats, Ints
from bandit_worker.offline.recommenders.relational import rates_by_class

Counts = Mapping[str, tuple[float, float]]  # each arm's trials and clicks

MOST_SEGMENTS = 12  # the busiest
_RIDGES = (10, 3, 1, 0.3)


@dataclass(frozen=True)
class LeaningTest:
    """Log loss per click of held-out arms, in telling which segment the click came from."""

    helps: bool
    log_loss: float
    plain_log_loss: float  # by the segments' levels alone
    ridge: float


@dataclass(frozen=True)
class Segments:
    names: list[str]
    trials: Floats  # arms x segments
    clicks: Floats
    text: csr_array

    @classmethod
    def of(cls, counts: Mapping[str, Counts], arms: list[str], text: csr_array) -> Self | None:
        """None unless two segments have clicks on these arms."""
        none, listed = (0.0, 0.0), set(arms)
        totals = {
            segment: np.sum([none, *(own[arm] for arm in own if arm in listed)], axis=0)
            for segment, own in counts.items()
        }
        clicked = [segment for segment in counts if segment and totals[segment][1] > 0]
        names = sorted(clicked, key=lambda segment: -totals[segment][0])[:MOST_SEGMENTS]
        if len(names) < 2:
            return None
        cells = np.array([[counts[name].get(arm, none) for name in names] for arm in arms], float)
        return cls(names, cells[..., 0], cells[..., 1], text)

    def test(self, folds: Iterable[tuple[Ints, Ints]], strength: float) -> LeaningTest:
        parts: dict[float | None, list[Floats]] = {ridge: [] for ridge in (None, *_RIDGES)}
        clicks = 1e-9
        for fit, held in folds:
            clicks += self.clicks[held].sum()
            for ridge, losses in parts.items():
                text = self.text[held] if ridge else csr_array(self.text[held].shape)
                rates = self._rates(fit, text, strength, ridge or _RIDGES[0])
                expected = self.trials[held] * rates + 1e-12
                shares = expected / expected.sum(axis=1, keepdims=True)
                losses.append(-(self.clicks[held] * np.log(shares)).sum(axis=1))
        by_arm = {ridge: np.concatenate(losses) for ridge, losses in parts.items()}
        best = min(_RIDGES, key=lambda ridge: by_arm[ridge].sum())
        gains = by_arm[None] - by_arm[best]
        helps = gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-9
        loss, plain_loss = (float(by_arm[ridge].sum() / clicks) for ridge in (best, None))
        return LeaningTest(bool(helps), loss, plain_loss, best)

    def leanings(self, text: csr_array, strength: float, ridge: float) -> list[dict[str, float]]:
        """For each text. They average 1 over the segments' clicks."""
        rates = self._rates(np.arange(len(self.trials)), text, strength, ridge)
        lifts = rates * self.trials.sum(axis=0) / self.clicks.sum(axis=0)
        lifts /= np.average(lifts, axis=1, weights=self.clicks.sum(axis=0), keepdims=True)
        return [dict(zip(self.names, row, strict=True)) for row in lifts.tolist()]

    def _rates(self, rows: Ints, text: csr_array, strength: float, ridge: float) -> Floats:
        counts = self.trials[rows], self.clicks[rows]
        return rates_by_class(*counts, self.text[rows], text, strength, ridge)
