"""Which features of the context change who likes what, and by how much.

Each feature is fitted as segments are. They are taken in turn, the most telling first, and each
gets only what the earlier ones leave. So a copy of a feature adds nothing, and nor does noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Floats, Ints, sum_by
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.inference.segments import SEGMENT_ODDS, Pairs, Tastes
from bandit_worker.learning.state.buckets import Periods
from bandit_worker.learning.state.categories import SEGMENT
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.contexts import ALL, CLICKS, COLUMNS, EXPOSURE, WEIGHED, Contexts

# Teams pass what they have, so a feature is less likely to matter than a segment is.
_SPREAD_ODDS = SEGMENT_ODDS * [4, 1, 1, 1, 1, 1, 1, 1, 1]
_LEAST_VARIANCE = 0.004  # a feature with less is left out


@dataclass(frozen=True)
class Feature:
    """Tables are arms x values. The last arm has no trials, and the first value is any other."""

    name: str
    values: list[str]
    columns: Ints
    tastes: Tastes  # its pairs are that table, by value and then arm
    trials: Floats
    factors: Floats  # on the arm's overall rate


class ContextTable:
    """The contexts' history, for the arms that have a row in the tables of arms x periods."""

    def __init__(
        self, contexts: Contexts, now: Present, periods: Periods, row_of: Ints, exposure: Floats
    ) -> None:
        """`exposure` is that of all trials, with a context or not."""
        self._contexts, self._shape = contexts, exposure.shape
        sums = contexts.history.sums()
        sums = sums.only(row_of[sums.cell // COLUMNS] < len(exposure))
        self._row, self._column = row_of[sums.cell // COLUMNS], sums.cell % COLUMNS
        self._entry = self._row * len(periods) + periods.of(sums.buckets.mean_us)[sums.bucket]
        faded = now.fading(sums.buckets.mean_us)[sums.bucket]
        self._clicks, own = sums.kind(CLICKS) * faded, sums.kind(EXPOSURE) * faded
        weighed, whole = (self._table(own * (self._column == column)) for column in (WEIGHED, ALL))
        covered = np.minimum(weighed / np.maximum(exposure, 1e-300), 1)
        # Only shares are taken from this history, so every correction of the arm's holds for it.
        self._share = own * (covered / np.maximum(whole, 1e-300)).ravel()[self._entry]

    def fit(
        self, trials: Floats, clicks: Floats, pending: Floats, kept: Floats, prior: Rates
    ) -> list[Feature]:
        """The features that matter, but for the segment. `kept` is yet to be applied."""
        counts = [
            self._by_column(self._share * (trials * kept).ravel()[self._entry], trials * kept),
            self._by_column(self._clicks * kept.ravel()[self._entry], clicks * kept),
            self._by_column(self._share * pending.ravel()[self._entry], pending),
        ]
        names = [name for name, columns in self._contexts.columns.items() if len(columns) > 1]
        alone = {name: self._feature(name, counts, prior, []) for name in names}
        taken = [alone.pop(SEGMENT)] if SEGMENT in alone else []
        for feature in sorted(alone.values(), key=lambda feature: -feature.tastes.variance):
            if taken and feature.tastes.variance > _LEAST_VARIANCE:
                feature = self._feature(feature.name, counts, prior, taken)
            if feature.tastes.variance > _LEAST_VARIANCE:
                taken.append(feature)
        return [feature for feature in taken if feature.name != SEGMENT]

    def shares(self, feature: Feature, trials: Floats) -> Floats:
        """Arms x values: how these trials, given by arm and period, were shared among them."""
        counts = self._by_column(self._share * trials.ravel()[self._entry], trials)
        own = _by_value(*counts, feature.columns)
        own[:, 0] += 1e-9
        return own / own.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def mix(self, features: list[Feature]) -> Floats:
        """Arms x periods: the mean factor of the viewers to whom the arm was shown."""
        mix = np.ones(self._shape)
        for feature in features:
            gain = np.zeros((len(feature.factors), self._contexts.width))
            gain[:, feature.columns] = feature.factors[:, 1:] - feature.factors[:, :1]
            mix *= feature.factors[:-1, :1] + self._table(
                self._share * gain[self._row, self._column]
            )
        return np.maximum(mix, 1e-3)

    def _feature(
        self, name: str, counts: list[tuple[Floats, Floats]], prior: Rates, earlier: list[Feature]
    ) -> Feature:
        columns = np.array(list(self._contexts.columns[name].values()))
        trials, clicks, pending = (_by_value(*count, columns) for count in counts)
        explained = np.ones(trials.shape)
        for other in earlier:
            explained[:, 1:] *= self._explained_by(other, columns)
        value, arm = np.indices(trials.T.shape).reshape(2, -1)
        flat = (table.T.ravel() for table in (trials * explained, clicks, pending))
        tastes = Tastes.fit(Pairs(value - 1, arm, *flat), prior, _SPREAD_ODDS)
        factors = tastes.factors(prior).reshape(trials.T.shape).T
        values = list(map(str, self._contexts.columns[name]))
        return Feature(name, values, columns, tastes, trials, factors)

    def _explained_by(self, other: Feature, columns: Ints) -> Floats:
        """Arms x columns: the mean of the other feature's factors, among the viewers with each."""
        together = self._contexts.together
        shown = other.trials[:, 1:] / np.maximum(np.diag(together)[other.columns], 1e-300)
        company = together[np.ix_(other.columns, columns)]
        weight = shown @ company
        total = (shown * other.factors[:, 1:]) @ company
        return np.divide(total, weight, out=np.ones(weight.shape), where=weight > 0)  # type: ignore[no-any-return]

    def _by_column(self, values: Floats, table: Floats) -> tuple[Floats, Floats]:
        """Arms x columns, and each arm's total with or without a context."""
        arms, width = self._shape[0] + 1, self._contexts.width
        sums = sum_by(self._row * width + self._column, values, arms * width)
        return sums.reshape(arms, width), np.append(table.sum(axis=1), 0)

    def _table(self, values: Floats) -> Floats:
        return sum_by(self._entry, values, self._shape[0] * self._shape[1]).reshape(self._shape)


def _by_value(table: Floats, total: Floats, columns: Ints) -> Floats:
    """One feature's columns, after one for what they leave of the total."""
    own = table[:, columns]
    return np.column_stack([np.maximum(total - own.sum(axis=1), 0), own])
