"""How each class of viewer takes to each attribute of an item (after Getoor and Sahami 1999).

A rate is the class's own, times a factor for each attribute, times one for each pair of the two.
All factors are shrunk toward 1, so a small class borrows what the others show.
"""

import numpy as np
from scipy.sparse import csr_array, hstack, kron

from bandit_worker.arrays import Floats

_HIGHEST_RATE = 0.99


def rates_by_class(
    trials: Floats, clicks: Floats, known: csr_array, new: csr_array, strength: float, ridge: float
) -> Floats:
    """New items x classes, from known items' counts in each class and the attributes of both.

    `strength` is that of the pooled prior. With one class, it is a regression on attributes.
    """
    from sklearn.linear_model import PoissonRegressor

    classes, overall = trials.shape[1], (clicks.sum() + 0.5) / (trials.sum() + 1)
    # A pair counts by how much of its posterior is its own evidence, and never as more than one.
    weights, rates = trials / (trials + strength), clicks / trials.clip(1e-9)
    level = ((weights * rates).sum(axis=0) + overall) / (weights.sum(axis=0) + 1)
    if not clicks.any():
        return np.tile(level, (new.shape[0], 1))
    tried = trials.ravel() > 0
    regression = PoissonRegressor(alpha=ridge / weights.sum(), max_iter=1000, tol=1e-6)
    regression.fit(
        _pairs(known, classes)[tried], (rates / level).ravel()[tried], weights.ravel()[tried]
    )
    lifts = regression.predict(_pairs(new, classes)).reshape(-1, classes)
    return np.minimum(level * lifts, _HIGHEST_RATE)  # type: ignore[no-any-return]


def _pairs(attributes: csr_array, classes: int) -> csr_array:
    """A row for each item and class: its attributes, and then those again in the class's place."""
    shared = np.ones((classes, 1))
    parts = (shared, np.eye(classes)) if classes > 1 else (shared,)
    return hstack([kron(attributes, part, "csr") for part in parts], "csr")
