"""What a trial weighs, given how many its user sends, so that no one user decides a ranking."""

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.learning.state.busiest import BusiestKeys

_ORDINARY_LISTS = 30  # in about a day, they count in full on any site
_ORDINARY_MULTIPLE = 5  # of the median busy user's trials, where every user is heavy


def user_weights(users: BusiestKeys, viewer: Ints, list_length: float) -> Floats:
    """1 for an ordinary user's trial. Past that, the more one sends the less it all counts."""
    ordinary = _ORDINARY_LISTS * list_length
    if users.counts.max(initial=0) <= ordinary:
        return np.ones(len(viewer))
    median = np.sort(users.counts)[(len(users.counts) - 1) // 2]
    ordinary = max(ordinary, _ORDINARY_MULTIPLE * median, 1)
    return (ordinary / np.maximum(users.of(viewer, ordinary), ordinary)) ** 2
