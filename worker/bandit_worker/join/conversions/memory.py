"""Where attribution keeps what it remembers. A worker's is in the database, and works alike."""

from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Mask
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.join.conversions.rows import RememberedClicks, RememberedLines, Timed
from bandit_worker.join.row_index import RowIndex
from bandit_worker.join.row_store import RowStore

Row = TypeVar("Row", bound=Timed)
Cell = tuple[str, str]  # an experiment and an arm

CLICK_KEYS = ("user", "impression")
LINE_KEYS = ("user", "impression", "conversion")


class Archive(Generic[Row]):
    """Rows that never change, found by any of several keys until they are forgotten."""

    def __init__(self, empty: Row, keys: tuple[str, ...]) -> None:
        self._store: RowStore[Row] = RowStore(empty)
        # A key is indexed only once it is asked for, since most teams use just one.
        self._indexes = {key: RowIndex() for key in keys}
        self._indexed = dict.fromkeys(keys, 0)

    @property
    def rows(self) -> Row:
        """Those in memory."""
        return self._store.rows

    def add(self, rows: Row) -> None:
        if not self._store.has_room(len(rows)):
            self._store.keep(np.ones(len(self.rows), bool), room=len(rows))
        self._store.append(rows)

    def find(self, key: str, wanted: Hashes, from_us: int) -> Row:
        """The rows from that time on that have any of these keys, but for 0. Maybe others too."""
        if not (wanted.any() and self.rows.ts_us.max(initial=LONG_AGO_US) >= from_us):
            return self.rows[:0]
        keys, first = getattr(self.rows, key), self._indexed[key]
        new = first + np.flatnonzero(keys[first:])
        self._indexes[key].add(keys[new], new)
        self._indexed[key] = len(keys)
        return self.rows[self._indexes[key].rows_of(wanted)[1]]

    def everything(self) -> Row:
        return self.rows

    def forget(self, before_us: int) -> None:
        if not (kept := self.rows.ts_us >= before_us).all():
            self._keep(kept)

    def _keep(self, kept: Mask) -> None:
        self._store.keep(kept, room=0)
        for key, index in self._indexes.items():
            index.keep(kept)
            self._indexed[key] = int(np.count_nonzero(kept[: self._indexed[key]]))


class Tallies(Protocol):
    """Numbers for the arms whose conversions are added up. None is ever used again.

    A reset takes an experiment's numbers away. Its clicks then still keep conversions from older
    clicks, as a recount would have it, but earn nothing.
    """

    def numbers(self, cells: list[Cell]) -> Ints: ...

    def cells(self, numbers: list[int]) -> list[Cell | None]: ...


class TalliesInMemory:
    def __init__(self) -> None:
        self._numbers: dict[Cell, int] = {}
        self._cells: list[Cell] = []

    def numbers(self, cells: list[Cell]) -> Ints:
        for cell in cells:
            if self._numbers.setdefault(cell, len(self._cells)) == len(self._cells):
                self._cells.append(cell)
        return np.array([self._numbers[cell] for cell in cells], np.int64)

    def cells(self, numbers: list[int]) -> list[Cell | None]:
        return [self._cells[number] for number in numbers]


@dataclass
class Memory:
    clicks: Archive[RememberedClicks] = field(
        default_factory=lambda: Archive(RememberedClicks.empty(), CLICK_KEYS)
    )
    lines: Archive[RememberedLines] = field(
        default_factory=lambda: Archive(RememberedLines.empty(), LINE_KEYS)
    )
    tallies: Tallies = field(default_factory=TalliesInMemory)
    horizon_us: int = LONG_AGO_US  # earlier conversions are final, and refused if they come again
