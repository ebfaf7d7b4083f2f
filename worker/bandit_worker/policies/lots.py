"""Random numbers that are the same each time for one viewer and arm, so that nobody is stored."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from bandit_worker.arrays import Floats, Ints

_SEED = 1  # the holdout's lot has seed 0, and must not tell which arm a viewer gets


class Lots:
    """One for each column of a slate source. They depend on the arms' names, not their order."""

    def __init__(self, experiment: str, viewer: object, names: Sequence[str]) -> None:
        self._key, self._names = text_seed(f"{experiment}\0{viewer}", _SEED), names

    def own(self) -> float:
        """Uniform below 1."""
        return (self._key >> 11) / 2**53

    def times(self, round_: int, columns: Ints) -> Floats:
        """Exponential, and independent between rounds.

        The least of time / share picks each column with its share. When shares move, only viewers
        whose own arm has lost ground to another are moved.
        """
        seed = text_seed(str(round_), self._key)
        hashes = np.array([text_seed(self._names[c], seed) for c in columns.tolist()], np.uint64)
        return -np.log(((hashes >> np.uint64(12)) + 0.5) / 2**52)


def text_seed(text: str, seed: int = 0) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace"), seed)
