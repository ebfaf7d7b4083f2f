"""Groups arms that the same visits click."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import aslinearoperator, eigsh

from bandit_worker.arrays import Floats, Ints, Mask

_DIRECTIONS = 48
_WIDEST_ANGLE = 0.5  # between a topic's arms on average, as one less the cosine


def find_topics(visit: Ints, code: Ints, clicked: Mask, expected: Floats, codes: int) -> Ints:
    """A topic for each code, from trials and their usual click rates. NO_ARM's is 0.

    Where clicks show no topics, each arm is its own.
    """
    if codes <= 3:
        return np.arange(codes)
    eagerness = (np.bincount(visit, clicked) + 2) / (np.bincount(visit, expected) + 2)
    surprises = csr_array(
        (clicked - expected * eagerness[visit], (visit, code)), (visit.max() + 1, codes)
    )[:, 1:]
    surprises @= diags_array(1 / np.sqrt(surprises.power(2).sum(axis=0)).clip(1e-9))
    strengths, directions = _strongest(surprises, min(_DIRECTIONS, codes - 2))
    # With random signs, all that is left is noise.
    surprises.data *= np.random.default_rng(0).choice([-1, 1], surprises.nnz)
    (noise,), _ = _strongest(surprises, 1)
    kinds = directions * (strengths - noise).clip(0)
    if not kinds.any():
        return np.arange(codes)
    kinds = np.column_stack([kinds, np.full(len(kinds), 1e-9)])  # a cosine needs some length
    return np.append(0, fcluster(linkage(kinds, "average", "cosine"), _WIDEST_ANGLE, "distance"))


def _strongest(columns: csr_array, count: int) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors of the columns' correlations, a matrix that is never filled in."""
    operator, size = aslinearoperator(columns), columns.shape[1]
    # The 1 that this adds to each eigenvalue keeps the solver going where nothing correlates.
    correlations = operator.T @ operator + aslinearoperator(eye_array(size))
    first_guess = np.random.default_rng(0).normal(size=size)
    strongest: tuple[Floats, Floats] = eigsh(
        correlations, count, which="LA", v0=first_guess, tol=1e-4
    )
    return strongest
