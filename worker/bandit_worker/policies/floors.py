"""Least shares of the first slot, met by moving an arm up in as few slates as will do."""

from collections.abc import Mapping

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.policies.slates import Pool

_WHOLE = 2**44  # weights are whole numbers, so that a chance of 1 is exactly that


def with_floors(slates: Ints, columns: int, floors: Mapping[int, float]) -> Pool:
    """`slates` are equally likely, and `floors` go by column and add up to at most 1."""
    floored, least = np.array([*floors]), np.array([*floors.values()])
    own = np.bincount(slates[:, 0], minlength=columns)[floored] / len(slates)
    kept = _share_kept(own, least)
    parts = [(slates, kept)]
    for column, lacking in zip(floored, least - kept * own, strict=True):
        parts.append((_promoted(slates[: max(int(lacking * len(slates)), 0) + 1], column), lacking))
    weights = np.concatenate(
        [np.full(len(rows), round(share * _WHOLE / len(rows))) for rows, share in parts]
    )
    rows = np.concatenate([rows for rows, _ in parts])
    return Pool(rows[weights > 0], columns, weights[weights > 0])


def _share_kept(own: Floats, least: Floats) -> float:
    """The share of slates left as they are. Raising some arms may push others below their floor."""
    kept, raised = 1.0, np.zeros(len(own), bool)
    while (short := ~raised & (kept * own < least - 1e-12)).any():
        raised |= short
        kept = max(1 - least[raised].sum(), 0) / max(1 - own[raised].sum(), 1e-12)
    return kept


def _promoted(slates: Ints, column: int) -> Ints:
    """The arm goes first, and those that were before it move down."""
    has_passed = np.cumsum(slates[:, :-1] == column, axis=1) > 0
    rest = np.where(has_passed, slates[:, 1:], slates[:, :-1])
    return np.column_stack([np.full(len(slates), column), rest])
