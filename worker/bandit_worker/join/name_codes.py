"""Small integer codes for names."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Labels, Mask, Rows, distinct
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.events.keys import hash_labels, pair_keys
from bandit_worker.join.index import MISSING, HashIndex

_LEAST_CAPACITY = 1024


class NameCodes:
    """Names within scopes, such as arms within experiments.

    An entry is live until it has gone unseen for `retire_after_us(scope)`, by `watermark_us()`.
    """

    def __init__(
        self, retire_after_us: Callable[[Labels], Ints], watermark_us: Callable[[], int]
    ) -> None:
        self._retire_after_us, self._watermark_us = retire_after_us, watermark_us
        self._scopes: list[str] = []
        self._names: list[str] = []
        self.scope_hash: Hashes = np.empty(0, np.uint64)
        self.name_hash: Hashes = np.empty(0, np.uint64)
        self._last_seen_us: Ints = np.empty(0, np.int64)
        self._lasts_us: Ints = np.empty(0, np.int64)
        self._has_place: Mask = np.empty(0, bool)
        self._rebuild(np.arange(0), _LEAST_CAPACITY)

    def __len__(self) -> int:
        return len(self._names)

    def are_live(self, scope: Labels, name: Labels) -> Mask:
        codes = self._index.find(pair_keys(hash_labels(scope), hash_labels(name)))
        is_live = self._live(codes)
        is_live &= (codes != MISSING) & self._has_place[codes]
        return is_live

    def live_in(self, scope: Labels) -> Ints:
        """How many names are live in each row's scope."""
        held, scope_hash = (
            np.sort(self.scope_hash[: len(self)][self._live(slice(len(self)))]),
            hash_labels(scope),
        )
        return held.searchsorted(scope_hash, "right") - held.searchsorted(scope_hash)

    def enter(self, scope: Labels, name: Labels, ts_us: Ints, has_place: bool = True) -> Ints:
        """Each row's code. A name that is not known to have a place under the limit is not live."""
        scope_hash, name_hash = hash_labels(scope), hash_labels(name)
        keys = pair_keys(scope_hash, name_hash)
        codes = self._index.find(keys)
        if len(unknown := np.flatnonzero(codes == MISSING)):
            _, first, which = np.unique(keys[unknown], return_index=True, return_inverse=True)
            new = unknown[first]
            if len(self) + len(new) > len(self._keys):
                self._rebuild(np.arange(len(self)), 2 * (len(self) + len(new)))
            added = np.arange(len(self), len(self) + len(new))
            self._scopes += scope[new].tolist()
            self._names += name[new].tolist()
            self.scope_hash[added], self.name_hash[added] = scope_hash[new], name_hash[new]
            self._keys[added], self._last_seen_us[added] = keys[new], LONG_AGO_US
            self._lasts_us[added] = self._retire_after_us(scope[new])
            self._index.add(added)
            codes[unknown] = added[which]
        np.maximum.at(self._last_seen_us, codes, ts_us)
        self._has_place[codes] |= has_place
        return codes

    def describe(self, codes: Ints) -> tuple[Labels, Labels]:
        """Each code's scope and name."""
        used, rows = distinct(codes)
        scopes = Labels.of(list(map(self._scopes.__getitem__, used.tolist())))
        names = Labels.of(list(map(self._names.__getitem__, used.tolist())))
        return scopes[rows], names[rows]

    def prune(self, unused_before_us: int, most_scopes: int) -> Ints:
        """Drops the entries that are neither live nor in use. Returns each old code's new one.

        Past `most_scopes`, the scopes that were seen longest ago count as retired.
        """
        last_seen_us = self._last_seen_us[: len(self)]
        scopes, scope = np.unique(self.scope_hash[: len(self)], return_inverse=True)
        scope_seen_us = np.full(len(scopes), LONG_AGO_US)
        np.maximum.at(scope_seen_us, scope, last_seen_us)
        recent = np.isin(scope, np.argsort(scope_seen_us)[-most_scopes:])
        kept = (self._live(slice(len(self))) & recent) | (last_seen_us >= unused_before_us)
        self._scopes = list(compress(self._scopes, kept))
        self._names = list(compress(self._names, kept))
        self._rebuild(np.flatnonzero(kept), max(2 * len(self), _LEAST_CAPACITY))
        return np.cumsum(kept, dtype=np.int32) - 1

    def _live(self, codes: Rows) -> Mask:
        return self._last_seen_us[codes] >= self._watermark_us() - self._lasts_us[codes]

    def _rebuild(self, kept: Ints, capacity: int) -> None:
        spare = (0, capacity - len(kept))
        self.scope_hash = np.pad(self.scope_hash[kept], spare)
        self.name_hash = np.pad(self.name_hash[kept], spare)
        self._last_seen_us = np.pad(self._last_seen_us[kept], spare)
        self._lasts_us = np.pad(self._lasts_us[kept], spare)
        self._has_place = np.pad(self._has_place[kept], spare)
        self._keys = pair_keys(self.scope_hash, self.name_hash)
        self._index = HashIndex(self._keys)
        self._index.add(np.arange(len(kept)))
