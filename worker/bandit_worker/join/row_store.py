"""A table that grows at its end, and loses rows only all at once."""

from typing import Generic, TypeVar

import numpy as np

from bandit_worker.arrays import Mask, Table

T = TypeVar("T", bound=Table)

_GROWTH = 1.3  # less would compact more often, and more would take more memory
_CHEAP_SPARE_ROWS = 1_000_000
_LEAST_CAPACITY = 16_384
_CLOSE_ENOUGH = 0.08  # as a share of the capacity
_CHUNK = 32_768


class RowStore(Generic[T]):
    def __init__(self, empty: T) -> None:
        self.space = empty
        self.rows = self.space  # a view of those in use

    def has_room(self, rows: int) -> bool:
        return len(self.rows) + rows <= len(self.space)

    def append(self, rows: T) -> slice:
        return self.replace_from(len(self.rows), rows)

    def replace_from(self, start: int, rows: T) -> slice:
        place = slice(start, start + len(rows))
        for name, column in rows.columns().items():
            getattr(self.space, name)[place] = column
        self.rows = self.space[: place.stop]
        return place

    def keep(self, kept: Mask, room: int) -> None:
        """It moves one column at a time, to keep the peak of memory low."""
        kind, columns, used = type(self.space), self.space.columns(), int(np.count_nonzero(kept))
        del self.space, self.rows
        needed = used + room
        capacity = max(int(needed * _GROWTH) + min(2 * needed, _CHEAP_SPARE_ROWS), _LEAST_CAPACITY)
        for name, column in columns.items():
            # In place while the capacity suits, since fresh memory is slow to come by.
            suits = abs(len(column) - capacity) <= capacity * _CLOSE_ENOUGH
            columns[name], filled = column if suits else np.empty(capacity, column.dtype), 0
            for chunk in chunks(len(kept)):
                values = column[chunk] if used == len(kept) else column[chunk][kept[chunk]]
                columns[name][filled : filled + len(values)] = values
                filled += len(values)
        self.space = kind(**columns)
        self.rows = self.space[:used]


def chunks(rows: int) -> list[slice]:
    """Parts whose work fits the processor's cache."""
    return [slice(start, min(start + _CHUNK, rows)) for start in range(0, rows, _CHUNK)]
