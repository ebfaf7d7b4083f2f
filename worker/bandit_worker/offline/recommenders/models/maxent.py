"""The next like, by maximum entropy (Pavlov and Pennock 2002).

Its log odds are an item's own, plus a weight for each recent like that tends to come before it.
The weights are fitted together, so two likes that say the same thing are not counted twice.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, eye_array

from bandit_worker.arrays import Floats, Ints, sum_by
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.sparse import row_sizes, strongest_products, sum_rows

RECENCY = 0.85 ** np.arange(10)  # the weight of the latest like, the one before, and so on
FOLLOWERS = 100  # items that have a weight, for each like
RATE = 0.5
DAMPING = 1.0  # of Adagrad, so that one lucky pair moves its weight little
_BATCH = 256
_MOST_STEPS = 500_000  # each is used once, which is also what keeps the weights small


@dataclass(frozen=True)
class Maxent:
    own: Floats
    triggers: csr_array  # items x items

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        recent, following = _steps(data)
        fans = row_sizes(data.fans) + 1.0
        taken = eye_array(len(fans), format="csr")[following]
        triggers = strongest_products(recent.T.tocsr(), taken, FOLLOWERS).astype(float)
        triggers.data[:] = 0
        squares, random = np.full(triggers.nnz, DAMPING), np.random.default_rng(0)
        usual = fans / fans.sum()
        order = random.permutation(len(following))[:_MOST_STEPS]
        for rows in np.split(order, range(_BATCH, len(order), _BATCH)):
            used, slope = _slope(triggers, usual, recent[rows], following[rows])
            squares[used] += slope**2
            triggers.data[used] += RATE * slope / np.sqrt(squares[used])
        return cls(np.log(fans), triggers)

    def scores(self, viewer: Feedback) -> Floats:
        latest = viewer.likes[::-1][: len(RECENCY)]
        return self.own + sum_rows(self.triggers, latest, RECENCY[: len(latest)])


def _steps(data: Dataset) -> tuple[csr_array, Ints]:
    """For each like, the weights of those just before it; and its item."""
    likes = data.likes_in_order()
    recent = csr_array((len(likes), len(data.items)), dtype=np.float32)
    for lag, weight in enumerate(RECENCY, start=1):
        rows = np.flatnonzero(likes.user[:-lag] == likes.user[lag:])
        weights = np.full(len(rows), weight, np.float32)
        recent += csr_array((weights, (rows + lag, likes.item[rows])), shape=recent.shape)
    return recent, likes.item


def _slope(
    triggers: csr_array, usual: Floats, recent: csr_array, following: Ints
) -> tuple[Ints, Floats]:
    """The weights that these steps use, and the log likelihood's slope in each.

    An item that nothing triggers keeps its usual odds, so no sum runs over all items.
    """
    counts = row_sizes(triggers)[recent.indices]
    first = triggers.indptr[recent.indices] - (counts.cumsum() - counts)
    weight, value = first.repeat(counts) + np.arange(counts.sum()), recent.data.repeat(counts)
    cells = (
        recent.tocoo().row.repeat(counts).astype(np.int64) * len(usual) + triggers.indices[weight]
    )
    cells, cell = np.unique(cells, return_inverse=True)
    step, item = np.divmod(cells, len(usual))
    odds = usual[item] * np.exp(sum_by(cell, value * triggers.data[weight], len(cells)))
    total = 1 + sum_by(step, odds - usual[item], len(following))
    surprise = (item == following[step]) - odds / total[step]
    used, place = np.unique(weight, return_inverse=True)
    return used, sum_by(place, value * surprise[cell], len(used))
