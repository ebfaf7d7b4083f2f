"""Who may write. Taking a row gives it a new epoch, and so does each commit under it.

A write names the epoch that its process last gave the row, and fails if the row has another. So it
succeeds only in a database that holds that process's every commit, and nobody else's since.
"""

import secrets
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from bandit_worker.store import tables
from bandit_worker.store.statements import now_s

LEASE_S = 7  # about when the consumer group, too, gives up on a worker


class Fenced(Exception):
    """Another process has taken over, or the database went back: what is in memory is wrong."""


def new_epoch() -> int:
    """Drawn, since a counter that went back with the database would give its numbers again."""
    return secrets.randbits(62)


def is_free(connection: sa.Connection, table: sa.Table, holder: str) -> sa.ColumnElement[bool]:
    expired = table.c.lease_until_s < now_s(connection)
    return sa.or_(table.c.holder == holder, expired)


def take(
    connection: sa.Connection, table: sa.Table, rows: sa.ColumnElement[bool], holder: str
) -> Sequence[sa.Row[Any]]:
    """The rows, but for those on which another process's lease still runs."""
    taking = table.update().where(rows, is_free(connection, table, holder))
    until_s = now_s(connection) + LEASE_S
    taking = taking.values(epoch=new_epoch(), holder=holder, lease_until_s=until_s)
    return connection.execute(taking.returning(table)).all()


def renew(
    connection: sa.Connection,
    table: sa.Table,
    keys: Collection[int],
    held_epoch: int,
    **values: Any,
) -> None:
    """Locks the rows until the transaction ends, so that nobody takes one halfway through."""
    (key,) = table.primary_key
    held = sa.select(key).where(key.in_(keys), table.c.epoch == held_epoch).order_by(key)
    renewing = table.update().where(key.in_(held.with_for_update()))
    renewing = renewing.values(lease_until_s=now_s(connection) + LEASE_S, **values)
    if connection.execute(renewing).rowcount != len(keys):
        raise Fenced


def require_held(
    connection: sa.Connection, table: sa.Table, keys: Collection[int], held_epoch: int
) -> None:
    """For a reading that makes sense only to the holder."""
    (key,) = table.primary_key
    held = sa.select(sa.func.count()).where(key.in_(keys), table.c.epoch == held_epoch)
    if connection.scalar(held) != len(keys):
        raise Fenced


def release(connection: sa.Connection, table: sa.Table, holder: str) -> None:
    mine = table.update().where(table.c.holder == holder)
    connection.execute(mine.values(holder=None, lease_until_s=0))


def is_publishing(connection: sa.Connection) -> bool:
    return bool(connection.scalar(sa.select(tables.publisher.c.lease_until_s > now_s(connection))))


def lock_publisher_row(connection: sa.Connection) -> None:
    """Whatever changes more than one worker's share takes this lock first."""
    connection.execute(sa.select(tables.publisher.c.id).with_for_update())


def fence_everyone(connection: sa.Connection) -> None:
    """Holds off all workers until the transaction ends, and makes them load again after it."""
    for table in (tables.publisher, tables.partitions):
        connection.execute(sa.select(table.c.epoch).order_by(*table.primary_key).with_for_update())
        connection.execute(table.update().values(epoch=new_epoch()))
