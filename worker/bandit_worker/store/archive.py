"""Days of clicks and conversions in the database, of which memory holds four bytes each.

A table with a row for each would cost more than all other counting. So the latest rows stay in
memory, stored as they came. Once there are enough, they are sealed as one run for each key: a
single value, sorted by 32 bits of the key. Those fingerprints say which slices of it to fetch.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from bandit_worker.arrays import Hashes, Ints, groups
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.join.conversions.memory import Archive, Row
from bandit_worker.store.formats import ARCHIVE
from bandit_worker.store.leases import Fenced
from bandit_worker.store.statements import BINARY, read_slices, select_packed
from bandit_worker.store.tables import archive

Transaction = Callable[[], AbstractContextManager[sa.Connection]]

_RUN_ROWS = 100_000
_UNSORTED = ""


@dataclass
class _Run:
    sorted_by: str
    newest_us: int
    id: int = 0  # once it is stored
    fingerprints: Ints | None = None  # read when first needed


class StoredArchive(Archive[Row]):
    """What is added can be found once it has been written. After a failure, load it anew."""

    def __init__(
        self, kind: str, empty: Row, keys: tuple[str, ...], span_us: int, reading: Transaction
    ) -> None:
        """A run holds at most `span_us` of time, since it is deleted only whole."""
        super().__init__(empty, keys)
        self._kind, self._keys, self._span_us, self._reading = kind, keys, span_us, reading
        self._layout = np.dtype([(name, column.dtype) for name, column in empty.columns().items()])
        self._unwritten: list[tuple[_Run, bytes, bytes]] = []  # with fingerprints and data
        self._deletions: list[sa.ColumnElement[bool]] = []
        own, latest = archive.c.kind == kind, archive.c.sorted_by == _UNSORTED
        with reading() as connection:
            runs = sa.select(*archive.c["sorted_by", "newest_us", "id", "format"])
            self._runs = []
            for *run, number in connection.execute(runs.where(own, ~latest)):
                ARCHIVE.require(number)
                self._runs.append(_Run(*run))
            stored = connection.execute(select_packed(archive).where(own, latest))
            super().add(self._unpacked(b"".join(map(ARCHIVE.read, stored))))

    def add(self, rows: Row) -> None:
        for part in self._in_spans(rows):
            newest_us = int(part.ts_us.max())
            is_later = newest_us // self._span_us > self._newest_us() // self._span_us
            if is_later or len(self.rows) + len(part) > _RUN_ROWS:
                self._seal()
            super().add(part)
            self._unwritten.append((_Run(_UNSORTED, newest_us), b"", self._packed(part).tobytes()))

    def find(self, key: str, wanted: Hashes, from_us: int) -> Row:
        found = super().find(key, wanted, from_us)
        runs = [run for run in self._runs if run.sorted_by == key and run.newest_us >= from_us]
        if not (runs and wanted.any()):
            return found
        self._read_fingerprints([run for run in runs if run.fingerprints is None])
        prints = np.unique(_fingerprints(wanted[wanted != 0]))
        slices = np.concatenate([self._slices(run, prints) for run in runs], axis=1)
        if not slices.size:
            return found
        with self._reading() as connection:
            data = read_slices(connection, archive.c.data, slices.tolist())
        if len(data) != slices[2].sum():
            raise Fenced
        return found.concatenate([found, self._unpacked(data)])

    def everything(self) -> Row:
        """Whole only if every row has the last of the keys."""
        own = archive.c.id.in_([run.id for run in self._runs if run.sorted_by == self._keys[-1]])
        with self._reading() as connection:
            data = b"".join(
                map(ARCHIVE.read, connection.execute(select_packed(archive).where(own)))
            )
        return self.rows.concatenate([self._unpacked(data), self.rows])

    def forget(self, before_us: int) -> None:
        super().forget(before_us)
        self._runs = [run for run in self._runs if run.newest_us >= before_us]
        self._unwritten = [one for one in self._unwritten if one[0].newest_us >= before_us]
        self._deletions.append(archive.c.newest_us < before_us)

    def write(self, connection: sa.Connection) -> None:
        if self._deletions:
            own = archive.delete().where(archive.c.kind == self._kind)
            connection.execute(own.where(sa.or_(*self._deletions)))
        for run, fingerprints, data in self._unwritten:
            row = {"sorted_by": run.sorted_by, "newest_us": run.newest_us, "kind": self._kind}
            row |= {"fingerprints": fingerprints, **ARCHIVE.columns(data)}
            run.id = connection.execute(archive.insert().returning(archive.c.id), row).scalar_one()
        self._unwritten, self._deletions = [], []

    def _in_spans(self, rows: Row) -> Iterator[Row]:
        """Oldest first. What is older than the rows in memory joins them."""
        for _, own in groups(np.maximum(rows.ts_us, self._newest_us()) // self._span_us):
            for start in range(0, len(own), _RUN_ROWS):
                yield rows[own[start : start + _RUN_ROWS]]

    def _newest_us(self) -> int:
        return int(self.rows.ts_us.max(initial=LONG_AGO_US))

    def _seal(self) -> None:
        if not len(self.rows):
            return
        self._unwritten = [one for one in self._unwritten if one[0].sorted_by != _UNSORTED]
        self._deletions.append(archive.c.sorted_by == _UNSORTED)
        packed = self._packed(self.rows).view(f"V{self._layout.itemsize}")
        for key in self._keys:
            if len(rows := np.flatnonzero(keys := getattr(self.rows, key))):
                prints = _fingerprints(keys[rows])
                order, run = prints.argsort(), _Run(key, self._newest_us())
                self._runs.append(run)
                self._unwritten.append(
                    (run, prints[order].tobytes(), packed[rows[order]].tobytes())
                )
        self._keep(np.zeros(len(self.rows), bool))

    def _read_fingerprints(self, runs: list[_Run]) -> None:
        for run in runs:
            query = sa.select(archive.c.fingerprints).where(archive.c.id == run.id)
            with self._reading() as connection:
                data = connection.scalar(query.execution_options(**{BINARY: True}))
            if data is None:
                raise Fenced
            run.fingerprints = np.frombuffer(data, "<u4")

    def _slices(self, run: _Run, wanted: Ints) -> Ints:
        """Three rows: the run's id, and each slice's start and size in bytes."""
        assert run.fingerprints is not None
        starts = run.fingerprints.searchsorted(wanted)
        is_held = run.fingerprints.take(starts, mode="clip") == wanted
        starts, ends = starts[is_held], run.fingerprints.searchsorted(wanted[is_held], "right")
        width = self._layout.itemsize
        return np.array([np.full(len(starts), run.id), starts * width, (ends - starts) * width])

    def _packed(self, rows: Row) -> Any:
        return np.rec.fromarrays(list(rows.columns().values()), self._layout)

    def _unpacked(self, data: bytes) -> Row:
        packed = np.frombuffer(data, self._layout)
        return type(self.rows)(*(packed[name].copy() for name in self.rows.columns()))


def _fingerprints(keys: Hashes) -> Ints:
    return (keys >> np.uint64(32)).astype("<u4")
