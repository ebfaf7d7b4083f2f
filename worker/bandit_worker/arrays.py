"""Array types, and tables whose fields are columns of one length."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, count
from operator import itemgetter
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Rows = Ints | Mask | slice
Part = TypeVar("Part", bound="Table")

_ENOUGH_TO_MEET_ALL = 30  # rows per name, where all are about as common


@dataclass(frozen=True)
class Labels:
    """A column of text that repeats: row `i` reads `names[codes[i]]`. Names are distinct."""

    names: list[str]
    codes: Ints

    @classmethod
    def of(cls, texts: Sequence[str]) -> Labels:
        if not texts or (texts[0] == texts[-1] and texts.count(texts[0]) == len(texts)):
            return cls(list(texts[:1]), np.zeros(len(texts), np.int32))
        code_of: defaultdict[str, int] = defaultdict(count().__next__)
        codes = codes_of(texts, code_of)
        return cls(list(code_of), codes)

    @classmethod
    def blank(cls, rows: int) -> Labels:
        return cls([""], np.zeros(rows, np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence[Labels]) -> Labels:
        merged = cls.of(list(chain.from_iterable(part.names for part in parts)))
        recodes = np.split(merged.codes, np.cumsum([len(part.names) for part in parts[:-1]]))
        codes = [recode[part.codes] for recode, part in zip(recodes, parts, strict=True)]
        return cls(merged.names, np.concatenate(codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Rows) -> Labels:
        """Some rows. `names` is shared, so it may hold names that no row uses."""
        return Labels(self.names, self.codes[rows])

    def equals(self, name: str) -> Mask:
        return np.equal(self.codes, self.names.index(name) if name in self.names else -1)

    def trimmed(self) -> Labels:
        """The same column without the names that no row uses."""
        is_used = np.zeros(len(self.names), bool)
        is_used[self.codes[: _ENOUGH_TO_MEET_ALL * len(self.names)]] = True
        if is_used.all():
            return self
        used, codes = distinct(self.codes)
        return Labels(list(map(self.names.__getitem__, used.tolist())), codes.astype(np.int32))

    def repeat(self, times: Ints) -> Labels:
        return Labels(self.names, self.codes.repeat(times))

    def tolist(self) -> list[str]:
        return list(map(self.names.__getitem__, self.codes.tolist()))


@dataclass(frozen=True)
class Table:
    """A dataclass whose fields are all arrays or `Labels`, with one entry a row."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part.columns().values() for part in parts), strict=True)
        return cls(*(_concatenate(pieces) for pieces in columns))

    @classmethod
    def of_types(cls, **dtypes: str) -> Self:
        """Without rows. A column that is not named holds labels."""
        empty: dict[str, Any] = {name: np.empty(0, dtype) for name, dtype in dtypes.items()}
        return cls(**dict.fromkeys(cls.__dataclass_fields__, Labels.blank(0)) | empty)

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.__dataclass_fields__))))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(column[rows] for column in self.columns().values()))

    def trimmed(self) -> Self:
        """The same rows, without the names that their labels no longer use."""
        columns = self.columns().values()
        return type(self)(*(c.trimmed() if isinstance(c, Labels) else c for c in columns))

    def only(self, kept: Mask) -> Self:
        """Some rows, without a copy if they are all."""
        return self if kept.all() else self[kept]

    def part(self, kind: type[Part]) -> Part:
        """The columns of a table that this one extends."""
        return kind(*(getattr(self, name) for name in kind.__dataclass_fields__))


def _concatenate(pieces: Sequence[Any]) -> Any:
    return Labels.concatenate(pieces) if isinstance(pieces[0], Labels) else np.concatenate(pieces)


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, ascending, and each row's place among them. Keys are not negative.

    It sorts only where they are far apart.
    """
    below = int(keys.max(initial=0)) + 1
    if below == 1:
        return np.zeros(min(len(keys), 1), np.int64), np.zeros(len(keys), np.int64)
    keys = keys.astype(np.intp, copy=False)  # or each use as an index would convert it
    if below > 16 * len(keys) + 1024:
        return np.unique(keys, return_inverse=True)
    used = np.zeros(below, bool)
    used[keys] = True
    found, place = np.flatnonzero(used), np.empty(below, np.intp)
    place[found] = np.arange(len(found))
    return found, place[keys]


def sum_by(group: Ints, values: Floats | Ints, groups: int = 0) -> Floats:
    # bincount gives integers for no rows, whatever the weights.
    return np.bincount(group, values, groups).astype(np.float64, copy=False)


def codes_of(values: Sequence[Any], code_of: Mapping[Any, int]) -> Ints:
    codes = itemgetter(*values)(code_of) if len(values) > 1 else [code_of[v] for v in values]
    return np.frombuffer(array("I", codes), np.int32)


def integers(values: list[int]) -> Ints:
    """Of numbers that are not negative, several times faster than `np.array`."""
    return np.frombuffer(array("L", values), np.long)


def lengths(items: Sequence[Sized]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def flat_index(row: Ints, column: Ints, shape: tuple[int, ...]) -> Ints:
    """As `np.ravel_multi_index`, but unchecked and in the narrowest type: several times faster."""
    narrowest = np.min_scalar_type(shape[0] * shape[1])
    index: Ints = np.multiply(row, shape[1], dtype=narrowest, casting="unsafe")
    np.add(index, column, out=index, dtype=narrowest, casting="unsafe")
    return index


def spread(starts: Ints, sizes: Ints) -> Ints:
    """The rows of several runs, end to end."""
    ends = np.cumsum(sizes, dtype=np.int64)
    rows: Ints = np.repeat(starts - (ends - sizes), sizes)
    rows += np.arange(len(rows))
    return rows


def run_starts(values: Ints) -> Mask:
    """Which rows differ from the one before."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def groups(values: Ints) -> list[tuple[int, Ints]]:
    """Each distinct value, ascending, with the rows that hold it in their own order."""
    if len(values) == 0:
        return []
    order = np.argsort(values, kind="stable")
    starts = np.flatnonzero(run_starts(values[order]))[1:]
    return [(int(values[rows[0]]), rows) for rows in np.split(order, starts)]
