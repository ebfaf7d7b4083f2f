"""Recommending as a Markov decision process (after Shani, Heckerman and Brafman 2005).

The state is the viewer's latest likes. An offer is taken as often as that item followed those in
the data, which earns 1 and moves the state on; a refusal ends the run. So an item that leads on
to more likes can beat one that is likelier to be taken.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bandit_worker.arrays import Floats
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.sparse import divide_rows, row_sizes, sum_rows

RECENCY = np.array([4, 2, 1]) / 7  # the weight of the latest like, the one before, and so on
DISCOUNT = 0.9
_SWEEPS = 100


@dataclass(frozen=True)
class Mdp:
    follows: csr_array  # items x items: the chance that the column comes soon after the row
    worth: Floats  # of having an item taken: 1, and the best that can follow

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        likes = data.likes_in_order()
        counts = csr_array((len(data.items), len(data.items)))
        for lag, weight in enumerate(RECENCY, start=1):
            same_user = likes.user[:-lag] == likes.user[lag:]
            steps = (likes.item[:-lag][same_user], likes.item[lag:][same_user])
            counts += csr_array((np.full(same_user.sum(), weight), steps), shape=counts.shape)
        # One more than were seen, so that a path walked once is not taken for certain.
        follows = divide_rows(counts, row_sizes(data.fans) + 1)
        return cls(follows, _value_iteration(follows))

    def scores(self, viewer: Feedback) -> Floats:
        state = viewer.likes[::-1][: len(RECENCY)]
        return sum_rows(self.follows, state, RECENCY[: len(state)]) * self.worth


def _value_iteration(follows: csr_array) -> Floats:
    """A future state is valued by its latest item alone, which keeps the table to one an item."""
    worth = np.ones(follows.shape[0])
    offers = follows.copy()
    for _ in range(_SWEEPS):
        offers.data = follows.data * worth[follows.indices]
        worth, before = 1 + DISCOUNT * offers.max(axis=1).toarray(), worth
        if np.allclose(worth, before, rtol=1e-9):
            break
    return worth
