"""Open trials as they are stored: blocks of columns that expire whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bandit_worker.arrays import Hashes, Ints, Table, groups
from bandit_worker.clock import SECOND_US
from bandit_worker.events.columns import KeyedSlates
from bandit_worker.events.keys import shards_of
from bandit_worker.join.changes import Changes
from bandit_worker.join.exchange import among, as_bits
from bandit_worker.join.join import Join
from bandit_worker.packing import pack, unpack

# Trials are split by time, or one wrong clock would keep a whole block.
_SPAN_US = 900 * SECOND_US

Kind = Literal["trials", "credits"]


@dataclass(frozen=True)
class Block:
    kind: Kind  # "credits" are the keys of trials that have earned their click
    partitions: int  # as bits: those whose horizons it must be behind to expire
    newest_us: int
    size: int  # in trials
    data: bytes


@dataclass(frozen=True)
class _Credits(Table):
    key: Hashes
    click: Hashes  # 0 where the click is not known


def blocks_of(*commits: Changes) -> list[Block]:
    shown = KeyedSlates.concatenate([changes.shown.part(KeyedSlates) for changes in commits])
    clicked = KeyedSlates.concatenate([changes.clicked for changes in commits])
    click_keys = np.concatenate([changes.click_keys for changes in commits])
    return [*trial_blocks(shown), *credit_blocks(clicked, click_keys)]


def trial_blocks(slates: KeyedSlates) -> Iterator[Block]:
    for own, _ in _by_span(slates.part(KeyedSlates)):
        yield _block("trials", own, pack(own.trimmed()))


def credit_blocks(trials: KeyedSlates, click_keys: Hashes) -> Iterator[Block]:
    """Of one trial a row."""
    for own, rows in _by_span(trials):
        yield _block("credits", own, pack(_Credits(own.keys(), click_keys[rows])))


def keys_without_click(block: Block) -> Hashes:
    """Among them are all credits of format 1, which also name no experiment."""
    credits = unpack(block.data, _Credits)
    return credits[credits.click == 0].key


def without_credits(block: Block, sorted_keys: Hashes) -> Block:
    credits = unpack(block.data, _Credits)
    keys = credits.key
    kept = credits[sorted_keys.searchsorted(keys) == sorted_keys.searchsorted(keys, "right")]
    return replace(block, size=len(kept), data=pack(kept))


def unpack_trials(block: Block) -> KeyedSlates:
    return unpack(block.data, KeyedSlates)


def restore(join: Join, pages: Iterable[Sequence[Block]], trials: int, shards: int) -> None:
    """Opens the trials of these shards. The blocks come oldest first, and hold `trials` in all."""
    credited: list[Block] = []
    for blocks in pages:
        if stored := [unpack_trials(block) for block in blocks if block.kind == "trials"]:
            slates = KeyedSlates.concatenate(stored)
            shard = shards_of(slates.user if join.by_user else slates.impression)
            own = among(shard, shards)
            if join.by_user and (nobodys := slates.user == 0).any():
                # Counted before `join.by` changed. Its user's events may come to any worker.
                shard[nobodys], own[nobodys] = shards_of(slates.impression[nobodys]), True
            if not len(join.trials.slates):  # room for all, if they are like the first
                scale = trials / len(slates.arm)
                join.trials.compact(int(own.sum() * scale), int(slates.size[own].sum() * scale))
            join.restore(slates.only(own), shard[own])
        credited += [block for block in blocks if block.kind == "credits"]
    if credited:
        credits = _Credits.concatenate([unpack(block.data, _Credits) for block in credited])
        newest_us = np.repeat([b.newest_us for b in credited], [b.size for b in credited])
        join.restore_credits(credits.key, credits.click, newest_us)


def _by_span(slates: KeyedSlates) -> Iterator[tuple[KeyedSlates, Ints | slice]]:
    ts_us = slates.ts_us
    if len(slates) and ts_us.max() - ts_us.min() < _SPAN_US:
        yield slates, slice(None)
    else:
        yield from ((slates[rows], rows) for _, rows in groups(ts_us // _SPAN_US))


def _block(kind: Kind, slates: KeyedSlates, data: bytes) -> Block:
    partitions = as_bits(np.flatnonzero(np.bincount(slates.partition)).tolist())
    return Block(kind, partitions, int(slates.ts_us.max()), len(slates.arm), data)
