"""Open trials in the database."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from bandit_worker.join.blocks import Block
from bandit_worker.join.exchange import ALL_SHARDS, as_bits
from bandit_worker.join.horizons import Horizons
from bandit_worker.store.claims import claimed_by
from bandit_worker.store.formats import block_format
from bandit_worker.store.statements import select_packed
from bandit_worker.store.tables import blocks

_PAGE_TRIALS = 100_000
_PAGE_BLOCKS = 2_000


class Holding(NamedTuple):
    """Some shards. Which trials those are depends on the key, which is `join.by`."""

    shards: int = ALL_SHARDS
    by_user: bool = False


EVERY_SHARD = Holding()


def add_blocks(
    connection: sa.Connection, added: Iterable[Block], holding: Holding = EVERY_SHARD
) -> list[int]:
    """Returns their ids."""
    rows = [block_row(block) | holding._asdict() for block in added]
    return list(connection.scalars(blocks.insert().returning(blocks.c.id), rows)) if rows else []


def block_row(block: Block) -> dict[str, Any]:
    return vars(block) | block_format(block.kind).columns(block.data)


def delete_blocks(connection: sa.Connection, ids: Collection[int]) -> None:
    connection.execute(blocks.delete().where(blocks.c.id.in_(ids)))


def delete_expired(connection: sa.Connection, horizons: Horizons) -> None:
    """`horizons` are those of every shard, since a block may hold any."""
    horizons_us, expired = horizons.by_partition(), []
    for horizon_us in np.unique(horizons_us).tolist():
        slower = as_bits(np.flatnonzero(horizons_us < horizon_us).tolist())
        holds_none = blocks.c.partitions.bitwise_and(slower) == 0
        expired.append(sa.and_(blocks.c.newest_us < horizon_us, holds_none))
    # What is locked is being deleted by another worker.
    ids = sa.select(blocks.c.id).where(sa.or_(*expired)).with_for_update(skip_locked=True)
    connection.execute(blocks.delete().where(blocks.c.id.in_(ids)))


def count_trials(connection: sa.Connection, holding: Holding = EVERY_SHARD) -> int:
    query = sa.select(sa.func.sum(blocks.c.size)).where(blocks.c.kind == "trials")
    return int(connection.scalar(query.where(_may_hold(holding))) or 0)


def pages(connection: sa.Connection, holding: Holding = EVERY_SHARD) -> list[list[int]]:
    """The ids of these shards' blocks, oldest first, in groups of a size to read at once."""
    query = sa.select(blocks.c.id, blocks.c.size).where(_may_hold(holding))
    found: list[list[int]] = []
    trials = _PAGE_TRIALS
    for block_id, size in connection.execute(query.order_by(blocks.c.id)):
        if trials >= _PAGE_TRIALS or len(found[-1]) >= _PAGE_BLOCKS:
            found.append([])
            trials = 0
        found[-1].append(block_id)
        trials += size
    return found


def read_blocks(connection: sa.Connection, ids: list[int]) -> Iterator[Block]:
    query = select_packed(blocks).where(blocks.c.id.in_(ids))
    for row in connection.execute(query):
        data = block_format(row.kind).read(row)
        yield Block(row.kind, row.partitions, row.newest_us, row.size, data)


def _may_hold(holding: Holding) -> sa.ColumnElement[bool]:
    return sa.or_(claimed_by(blocks, holding.shards), blocks.c.by_user != holding.by_user)
