"""EASE (Steck 2019), with each term of the catalogue as one more user (Jeunen et al. 2020).

Every item is regressed on all the others at once. A new item has no fans, but it has terms.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_array, hstack

from bandit_worker.arrays import Floats
from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.sparse import from_rows, largest, sum_rows

MOST_ITEMS = 20_000  # it inverts a table of items by items
RIDGE = 2000.0
TEXT_WEIGHT = 5.0  # an item's text counts as fans, as many as the square of this
KEPT = 300  # weights that lead to each item


@dataclass(frozen=True)
class TextEase:
    weights: csr_array  # liked items x scored items

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        if (count := len(data.items)) > MOST_ITEMS:
            raise BanditError(f"text-ease takes up to {MOST_ITEMS:,} items, not {count:,}")
        items = hstack([data.fans, TEXT_WEIGHT * data.required_text()], "csr", np.float32)
        gram, transposed = np.empty((count, count), np.float32), items.T.tocsr()
        for first in range(0, count, 500):  # whole, the sparse product would be far larger
            gram[first : first + 500] = (items[first : first + 500] @ transposed).toarray()
        gram[np.diag_indices(count)] += RIDGE
        precision = inv(gram.T, overwrite_a=True, assume_a="pos").T
        sources, weights = [], []
        for item, row in enumerate(precision):
            row, row[item] = -row / row[item], 0
            sources.append(largest(np.abs(row), KEPT))
            weights.append(row[sources[-1]])
        return cls(from_rows(sources, weights, count).T.tocsr())

    def scores(self, viewer: Feedback) -> Floats:
        return sum_rows(self.weights, viewer.likes)
