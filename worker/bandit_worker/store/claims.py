"""Rows that belong to a set of shards. Each lets go in its own time, and then the row is deleted.

So one commit writes one row, however many shards it holds, and a rebalance need not split it.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from bandit_worker.join.exchange import ALL_SHARDS
from bandit_worker.store.statements import select_packed


def claimed_by(table: sa.Table, shards: int) -> sa.ColumnElement[bool]:
    return table.c.shards.bitwise_and(shards) != 0


def rows_claimed_by(
    connection: sa.Connection, table: sa.Table, shards: int
) -> Sequence[sa.Row[Any]]:
    return connection.execute(select_packed(table).where(claimed_by(table, shards))).all()


def let_go(
    connection: sa.Connection, table: sa.Table, shards: int, *rows: sa.ColumnElement[bool]
) -> int:
    """Returns how many rows these shards had a claim on."""
    # Sorted, so that two workers lock rows in the same order.
    own = sa.select(table.c.id).where(claimed_by(table, shards), *rows).order_by(table.c.id)
    left = table.c.shards.bitwise_and(ALL_SHARDS & ~shards)
    update = table.update().where(table.c.id.in_(own.with_for_update())).values(shards=left)
    count = connection.execute(update).rowcount
    connection.execute(table.delete().where(table.c.shards == 0))
    return count
