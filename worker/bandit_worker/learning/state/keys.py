"""Dense numbers for names and for integer keys, so that statistics can be plain arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, repeat

import numpy as np

from bandit_worker.arrays import Ints, Labels, Mask, distinct
from bandit_worker.clock import LONG_AGO_US

ABSENT = -1


def no_ints() -> Ints:
    return np.zeros(0, np.int64)


def padded(values: np.ndarray, size: int, fill: int = 0) -> np.ndarray:
    """`values` itself if it has `size` rows, else a longer copy."""
    if len(values) == size:
        return values
    return np.concatenate([values, np.full(size - len(values), fill, values.dtype)])


@dataclass
class Roster:
    """Names in order of first sight, each with the time when it was last shown."""

    names: list[str] = field(default_factory=list)
    last_shown_us: Ints = field(default_factory=no_ints)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def __len__(self) -> int:
        return len(self.names)

    def enrol(self, labels: Labels, ts_us: Ints, limit: int | None = None) -> Ints:
        """Each label's row. New names are added up to `limit`, and are ABSENT past it."""
        codes, place = distinct(labels.codes)
        names = list(map(labels.names.__getitem__, codes.tolist()))
        rows = np.fromiter(map(self.row_of.get, names, repeat(ABSENT)), np.int64, len(names))
        new = np.flatnonzero(rows == ABSENT)[: None if limit is None else max(limit - len(self), 0)]
        if len(new):
            rows[new] = np.arange(len(self), len(self) + len(new))
            newcomers = [names[n] for n in new.tolist()]
            self.row_of.update(zip(newcomers, rows[new].tolist(), strict=True))
            self.names += newcomers
            self.last_shown_us = padded(self.last_shown_us, len(self), LONG_AGO_US)
        rows = rows[place]
        enrolled = slice(None) if limit is None else rows != ABSENT
        np.maximum.at(self.last_shown_us, rows[enrolled], ts_us[enrolled])
        return rows

    def rows_of(self, labels: Labels) -> Ints:
        """ABSENT for a name that is not held."""
        rows = map(self.row_of.get, labels.names, repeat(ABSENT))
        return np.fromiter(rows, np.int64, len(labels.names))[labels.codes]

    def select(self, wanted: Mask) -> list[str]:
        return list(compress(self.names, wanted.tolist()))

    def keep(self, kept: Mask) -> Ints:
        """Drops the other names. Returns each old row's new number, or ABSENT."""
        self.names, self.last_shown_us = self.select(kept), self.last_shown_us[kept]
        vars(self).pop("row_of", None)
        return np.where(kept, np.cumsum(kept) - 1, ABSENT)


@dataclass
class KeyNumbers:
    """Numbers integer keys in order of first sight."""

    keys: Ints = field(default_factory=no_ints)  # ascending
    numbers: Ints = field(default_factory=no_ints)

    def __len__(self) -> int:
        return len(self.keys)

    def enrol(self, keys: Ints) -> Ints:
        wanted, place = distinct(keys)
        at = np.searchsorted(self.keys, wanted)
        new = self.keys.take(at, mode="clip") != wanted if len(self) else np.ones(len(at), bool)
        if new.any():
            numbers = np.arange(len(self), len(self) + new.sum())
            self.keys = np.insert(self.keys, at[new], wanted[new])
            self.numbers = np.insert(self.numbers, at[new], numbers)
            at += np.cumsum(new) - new
        return self.numbers[at][place]
