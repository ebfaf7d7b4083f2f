"""Rows by key and then by time, so that those of one key in a stretch of time are one span."""

import numpy as np

from bandit_worker.arrays import Hashes, Ints
from bandit_worker.join.index import MISSING


class Timeline:
    """Of rows with the same key and time, the one that is given later counts as later."""

    def __init__(self, keys: Hashes, ts_us: Ints, rows: Ints) -> None:
        self._keys, self._times_us = np.sort(keys), np.sort(ts_us)
        places = self._place(keys, ts_us)
        order = places.argsort(kind="stable")
        self._places, self.rows = places[order], np.append(rows[order], MISSING)

    def span(self, keys: Hashes, from_us: Ints | int, to_us: Ints | int) -> tuple[Ints, Ints]:
        start = self._places.searchsorted(self._place(keys, from_us))
        end = self._places.searchsorted(self._place(keys, to_us + 1))
        has_key = self._keys.searchsorted(keys, "right") > self._keys.searchsorted(keys)
        return start, np.where(has_key, end, start)

    def last(self, start: Ints, end: Ints) -> Ints:
        return np.where(end > start, self.rows[end - 1], MISSING)

    def _place(self, keys: Hashes, ts_us: Ints | int) -> Ints:
        """One number that sorts as the pair does: the key's rank, and the time's."""
        key_rank: Ints = self._keys.searchsorted(keys)
        return key_rank * (len(self._keys) + 1) + self._times_us.searchsorted(ts_us)
