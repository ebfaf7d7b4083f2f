"""An index from a key to all the rows that have it."""

from collections.abc import Callable

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Mask, spread

_LONGEST_RUN = 2_000_000  # so that no merge holds up a commit


class RowIndex:
    """Sorted runs, merged as they grow. However many rows share a key, they are found at once."""

    def __init__(self) -> None:
        self._runs: list[tuple[Hashes, Ints]] = []

    def add(self, keys: Hashes, rows: Ints) -> None:
        if not len(keys):
            return
        order = keys.argsort()
        keys, rows = keys[order], rows[order].astype(np.int32)
        while self._runs and len(self._runs[-1][0]) <= min(2 * len(keys), _LONGEST_RUN - len(keys)):
            older_keys, older_rows = self._runs.pop()
            keys, rows = np.concatenate([older_keys, keys]), np.concatenate([older_rows, rows])
            order = keys.argsort(kind="stable")  # linear, on two sorted parts
            keys, rows = keys[order], rows[order]
        self._runs.append((keys, rows))

    def rows_of(self, keys: Hashes) -> tuple[Hashes, Ints]:
        """Each entry under any of these keys, once: its key, and its row."""
        wanted = np.unique(keys)
        found_keys = [wanted[:0]]
        found_rows: list[Ints] = [np.empty(0, np.int32)]
        for held, rows in self._runs:
            starts = held.searchsorted(wanted)
            sizes = held.searchsorted(wanted, "right") - starts
            places = spread(starts, sizes)
            found_keys.append(held[places])
            found_rows.append(rows[places])
        return np.concatenate(found_keys), np.concatenate(found_rows)

    def keep(self, kept: Mask) -> None:
        """Follows the owner's compaction, after which only the `kept` rows are left."""
        if not self._runs or kept.all():
            return
        kept_before = _counter(kept)
        for place, (keys, rows) in enumerate(self._runs):
            stays = kept[rows]
            self._runs[place] = keys[stays], kept_before(rows[stays])
        self._runs = [run for run in self._runs if len(run[0])]


def _counter(kept: Mask) -> Callable[[Ints], Ints]:
    """Counts the kept rows before a row. A sum for every row would take eight times the memory."""
    octets = np.packbits(kept, bitorder="little")
    ones = np.bitwise_count(octets)
    before = np.cumsum(ones, dtype=np.int32) - ones
    return lambda rows: before[rows >> 3] + np.bitwise_count(octets[rows >> 3] % (1 << (rows & 7)))
