"""What the caller thought of a shown arm: its place among the candidates, and its relevance.

Each is stored in 16 bits, in which 0 says that the caller gave none.
"""

import numpy as np

from bandit_worker.arrays import Floats, Ints

_STEPS_PER_LOG = 512
_CODE_OF_ONE = 2**15
_LAST_CODE = 2**16 - 1
LAST_RANK = _LAST_CODE - 1


def no_advice(trials: int) -> Ints:
    return np.zeros(trials, np.uint16)


def rank_codes(ranks: Floats) -> Ints:
    """Of places from 0, with NaN for none."""
    return np.where(ranks >= 0, np.minimum(ranks, LAST_RANK) + 1, 0).astype(np.uint16)


def relevance_codes(relevances: Floats) -> Ints:
    """A relevance that is NaN, or not above 0, is none."""
    given = relevances > 0
    steps = np.rint(_STEPS_PER_LOG * np.log(np.where(given, relevances, 1)))
    return (given * np.clip(_CODE_OF_ONE + steps, 1, _LAST_CODE)).astype(np.uint16)  # type: ignore[no-any-return]


def log_places(codes: Ints) -> Floats:
    """ln(1 + rank), and 0 for none."""
    return np.log(np.maximum(codes, 1), dtype=float)


def log_relevances(codes: Ints) -> Floats:
    return (1.0 * codes - _CODE_OF_ONE) / _STEPS_PER_LOG
