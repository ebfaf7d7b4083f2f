"""A hash table over a column of keys, probed a whole batch at a time."""

from typing import Self

import numpy as np

from bandit_worker.arrays import Hashes, Ints

MISSING = -1

_SLOTS_PER_KEY = 1.8
# A growing step meets every slot only where their number is a power of two. In a small table of
# another size, the few that it meets may all be taken, and the search would never end.
_FEWEST_SLOTS = 4096
_HALF = np.uint64(32)


class HashIndex:
    """Open addressing. No key is ever removed: the owner compacts its rows and indexes anew."""

    def __init__(self, keys: Hashes) -> None:
        """`keys` is the owner's column, unused capacity included. No row is indexed yet."""
        self._keys = keys
        self._slots = np.full(
            max(int(len(keys) * _SLOTS_PER_KEY), _FEWEST_SLOTS), MISSING, np.int32
        )

    @classmethod
    def of(cls, keys: Hashes) -> Self:
        """With every row indexed."""
        index = cls(np.append(keys, np.uint64(0)))  # a search of no keys still looks at one
        index.add(np.arange(len(keys)))
        return index

    def find(self, keys: Hashes) -> Ints:
        """The row that holds each key, or MISSING."""
        found = np.empty(len(keys), np.int64)
        pending, slot, step = np.arange(len(keys)), self._home(keys), 0
        while len(pending):
            found[pending] = holder = self._slots.take(slot)
            other = np.flatnonzero((holder != MISSING) & (self._keys.take(holder) != keys))
            step += 1
            pending, keys, slot = pending[other], keys[other], self._next(slot[other], step)
        return found

    def add(self, rows: Ints) -> Ints:
        """Indexes these rows, and returns for each the first row that holds the same key."""
        first = np.empty(len(rows), np.int64)
        # Backwards, because of several writes to one slot the last one stays.
        pending = np.arange(len(rows))[::-1].copy()
        rows = rows[pending]
        keys = self._keys.take(rows)
        slot, step = self._home(keys), 0
        while len(pending):
            holder = self._slots.take(slot)
            self._slots[slot] = np.where(holder == MISSING, rows, holder)
            first[pending] = holder = self._slots.take(slot)
            other = np.flatnonzero(self._keys.take(holder) != keys)
            step += 1
            pending, rows, keys = pending[other], rows[other], keys[other]
            slot = self._next(slot[other], step)
        return first

    def _home(self, keys: Hashes) -> Ints:
        return (((keys >> _HALF) * np.uint64(len(self._slots))) >> _HALF).view(np.int64)

    def _next(self, slot: Ints, step: int) -> Ints:
        # A growing step keeps runs short, and the longest run sets the number of passes.
        return (slot + step) % len(self._slots)
