"""Each arm's exact conversions, and what attribution remembers."""

from collections import defaultdict
from decimal import Context, Decimal
from typing import Any

import numpy as np
import sqlalchemy as sa

from bandit_worker.arrays import Ints
from bandit_worker.clock import DAY_US, duration_us
from bandit_worker.events.evidence import Converted
from bandit_worker.join.conversions.memory import CLICK_KEYS, LINE_KEYS, Cell, Memory
from bandit_worker.join.conversions.rows import RememberedClicks, RememberedLines
from bandit_worker.settings.sections import JoinSettings
from bandit_worker.store import tables
from bandit_worker.store.archive import StoredArchive, Transaction
from bandit_worker.store.statements import as_rows, insert
from bandit_worker.store.tables import conversions

_EXACT = Context(prec=700)  # enough for the largest float and the smallest in one sum
_RUNS_PER_WINDOW = 64
_MOST_CACHED_TALLIES = 200_000
_COLUMNS = [*conversions.c["experiment", "arm", "conversions", "value"]]


def add_conversions(connection: sa.Connection, converted: Converted) -> None:
    """Values add up as decimals of 15 digits, so that no sum depends on its order."""
    sums: defaultdict[Cell, list[Any]] = defaultdict(lambda: [0, Decimal()])
    cells = zip(converted.experiment.tolist(), converted.arm.tolist(), strict=True)
    for cell, count, value in zip(
        cells, converted.count.tolist(), converted.value.tolist(), strict=True
    ):
        total = sums[cell]
        total[0] += count
        total[1] = _EXACT.add(total[1], Decimal(f"{value:.15g}"))
    if sums:
        _add(connection, [(*cell, count, str(value)) for cell, (count, value) in sums.items()])


def read_conversions(
    connection: sa.Connection, experiment: str | None = None
) -> dict[Cell, tuple[int, float]]:
    """Conversions and their value, by experiment and arm."""
    query = sa.select(*_COLUMNS).where(conversions.c.conversions != 0)
    if experiment is not None:
        query = query.where(conversions.c.experiment == experiment)
    return {(name, arm): (n, float(value)) for name, arm, n, value in connection.execute(query)}


def read_conversion_horizon(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(tables.attribution.c.horizon_us)).scalar_one())


class StoredMemory(Memory):
    clicks: StoredArchive[RememberedClicks]
    lines: StoredArchive[RememberedLines]

    def __init__(self, settings: JoinSettings, reading: Transaction, writing: Transaction) -> None:
        span_us = (duration_us(settings.conversion_window) + DAY_US) // _RUNS_PER_WINDOW
        with reading() as connection:
            self._stored_horizon_us = read_conversion_horizon(connection)
        super().__init__(
            StoredArchive("clicks", RememberedClicks.empty(), CLICK_KEYS, span_us, reading),
            StoredArchive("conversions", RememberedLines.empty(), LINE_KEYS, span_us, reading),
            _StoredTallies(reading, writing),
            self._stored_horizon_us,
        )

    def write(self, connection: sa.Connection) -> None:
        """Under the fence."""
        self.clicks.write(connection)
        self.lines.write(connection)
        if self.horizon_us != self._stored_horizon_us:
            connection.execute(tables.attribution.update().values(horizon_us=self.horizon_us))
            self._stored_horizon_us = self.horizon_us


class _StoredTallies:
    """A tally is a row of the totals, which is made ahead of the commit and at first holds 0."""

    def __init__(self, reading: Transaction, writing: Transaction) -> None:
        self._reading, self._writing = reading, writing
        self._numbers: dict[Cell, int] = {}
        self._cells: dict[int, Cell] = {}

    def numbers(self, cells: list[Cell]) -> Ints:
        self._make_room()
        if unknown := [cell for cell in cells if cell not in self._numbers]:
            with self._writing() as connection:
                self._note(_add(connection, [(*cell, 0, "0") for cell in unknown]))
        return np.array([self._numbers[cell] for cell in cells], np.int64)

    def cells(self, numbers: list[int]) -> list[Cell | None]:
        self._make_room()
        if unknown := [number for number in numbers if number not in self._cells]:
            with self._reading() as connection:
                (id_,) = as_rows(connection, [unknown], [sa.BigInteger()])
                query = sa.select(*conversions.c["id", "experiment", "arm"])
                self._note(connection.execute(query.where(conversions.c.id == id_)).all())
        return list(map(self._cells.get, numbers))

    def _note(self, rows: Any) -> None:
        for number, experiment, arm in rows:
            self._numbers[experiment, arm], self._cells[number] = number, (experiment, arm)

    def _make_room(self) -> None:
        if len(self._cells) > _MOST_CACHED_TALLIES:
            self._numbers, self._cells = {}, {}


def _add(connection: sa.Connection, rows: list[tuple[str, str, int, str]]) -> Any:
    """Returns each one's id, experiment and arm."""
    typed = as_rows(connection, list(zip(*rows, strict=True)), [c.type for c in _COLUMNS])
    # Sorted, so that two workers lock rows in the same order. SQLite needs a WHERE to parse this.
    new = insert(connection, conversions).from_select(
        _COLUMNS, sa.select(*typed).where(sa.true()).order_by(*typed[:2])
    )
    sums = {column: column + new.excluded[column.name] for column in _COLUMNS[2:]}
    upsert = new.on_conflict_do_update(index_elements=_COLUMNS[:2], set_=sums)
    return connection.execute(upsert.returning(*conversions.c["id", "experiment", "arm"])).all()
