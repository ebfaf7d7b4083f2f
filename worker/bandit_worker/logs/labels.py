"""A data frame's text column as `Labels`."""

from __future__ import annotations

import numpy as np
import polars as pl

from bandit_worker.arrays import Labels


def labels_of(texts: pl.Series) -> Labels:
    """The names are sorted, and a null becomes ""."""
    texts = (texts.fill_null("") if texts.has_nulls() else texts).cast(pl.Categorical)
    names = names_in(texts).sort()
    numbers = names.to_physical().to_numpy()
    code_of = np.empty(int(numbers.max(initial=0)) + 1, np.int32)
    code_of[numbers] = np.arange(len(names))
    return Labels(names.to_list(), code_of[texts.to_physical().to_numpy()])


def names_in(categorical: pl.Series) -> pl.Series:
    """Each value once, and no null. `unique` hashes every row, and costs twice as much."""
    given = categorical.drop_nulls()
    numbers = given.to_physical().to_numpy()
    a_row_of = np.full(int(numbers.max(initial=0)) + 1, -1, np.int32)
    a_row_of[numbers] = np.arange(len(numbers), dtype=np.int32)
    return given.gather(a_row_of[a_row_of >= 0])
