"""A small logistic regression."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from bandit_worker.arrays import Floats, Mask

_RIDGE = 10.0


def shifts_of_odds(features: Floats, outcomes: Mask, usual: Floats) -> Floats:
    """The weights by which `features` move the log odds from those of the `usual` chances."""
    offset = logit(usual.clip(1e-6, 0.99))

    def loss(weights: Floats) -> tuple[float, Floats]:
        odds = offset + features @ weights
        surprise = np.logaddexp(0, odds).sum() - odds @ outcomes + _RIDGE * weights @ weights / 2
        return surprise, (expit(odds) - outcomes) @ features + _RIDGE * weights

    def curvature(weights: Floats) -> Floats:
        chances = expit(offset + features @ weights)
        spread: Floats = (features.T * chances * (1 - chances)) @ features
        return spread + _RIDGE * np.eye(len(weights))

    start = np.zeros(features.shape[1])
    found = minimize(loss, start, jac=True, hess=curvature, method="trust-exact", tol=0.1)
    return np.asarray(found.x)
