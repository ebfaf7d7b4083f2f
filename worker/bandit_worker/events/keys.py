"""Ids as 64-bit hashes. They are stored, so the functions here can never change."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from bandit_worker.arrays import Hashes, Ints, Labels

# Each key belongs to one shard, and each shard to one worker. This many divide evenly among most
# numbers of workers, and a set of them fits one integer.
SHARDS = 60

_ODD = np.uint64(0x9E3779B97F4A7C15)


def hash_bytes(ids: Sequence[bytes]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))


def hash_texts(ids: Sequence[str]) -> Hashes:
    return hash_bytes(list(map(str.encode, ids)))


def hash_labels(labels: Labels) -> Hashes:
    return hash_texts(labels.names)[labels.codes]


def pair_keys(first: Hashes, second: Hashes) -> Hashes:
    """One key for two ids. The factor keeps (a, b) apart from (b, a), and (a, a) from (b, b)."""
    return first * _ODD + second


def shards_of(keys: Hashes) -> Ints:
    return (keys.astype(np.uint32) % np.uint32(SHARDS)).astype(np.uint8)


def trial_keys(impression: Hashes, arm: Hashes, experiment: Hashes) -> Hashes:
    return pair_keys(pair_keys(impression, arm), experiment)
