"""The exchange's carrier. Mail is written with the offsets that it was read up to, and taken in the
commit that counts it. So each event is always in just one place: its topic, here, or the totals.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from bandit_worker.join.changes import Refused
from bandit_worker.join.checkpoint import Pressure
from bandit_worker.join.exchange import Assignment, Inbox, Mail
from bandit_worker.packing import pack, unpack
from bandit_worker.store import tables
from bandit_worker.store.checkpoints import read_horizons, read_positions
from bandit_worker.store.claims import claimed_by, let_go, rows_claimed_by
from bandit_worker.store.formats import MAIL
from bandit_worker.store.leases import Fenced
from bandit_worker.store.statements import unrepeatable_id
from bandit_worker.store.tables import exchange

_LEAST_SIZE = 100  # so that a trickle, too, fills the exchange after a bounded number of rows


@dataclass(frozen=True)
class Delivery:
    inbox: Inbox
    ids: list[int]  # of its mail
    # The shards of each other worker. Mail would arrive under any division, but in more pieces.
    addresses: list[int]


def has_mail(connection: sa.Connection, shards: int) -> bool:
    return bool(connection.scalar(sa.select(sa.exists().where(claimed_by(exchange, shards)))))


def read_delivery(
    connection: sa.Connection, assignment: Assignment, with_horizons: bool
) -> Delivery:
    """The connection must see one moment."""
    shards, leased = assignment.shards, tables.partitions.c
    query = sa.select(leased.partition, leased.holder, leased.pressure)
    others = connection.execute(query.where(leased.partition.not_in(assignment.leased))).all()
    by_holder = defaultdict(set)
    for partition, holder, _ in others:
        by_holder[holder].add(partition)
    sizes = sa.select(sa.func.sum(exchange.c.size)).group_by(exchange.c.shards)
    rows = rows_claimed_by(connection, exchange, shards)
    mail = [unpack(MAIL.read(row), Mail) for row in rows]
    inbox = Inbox(
        mail=[whole.to(row.shards & shards) for whole, row in zip(mail, rows, strict=True)],
        refused=[refused for whole in mail for refused in whole.refused],
        positions=read_positions(connection),
        pressure=Pressure(max((row.pressure for row in others), default=0)),
        undelivered=int(
            max(connection.scalars(sizes.where(~claimed_by(exchange, shards))), default=0)
        ),
        horizons=read_horizons(connection, assignment.partitions) if with_horizons else None,
    )
    addresses = [Assignment(frozenset(own), assignment.partitions) for own in by_holder.values()]
    return Delivery(inbox, [row.id for row in rows], [other.shards for other in addresses])


def addressed(mail: Mail, addresses: Sequence[int]) -> Iterator[dict[str, Any]]:
    """The rows for `send`."""
    for shards in addresses:
        if size := len(own := mail.to(shards)):
            data = pack(replace(own, impressions=[slates.trimmed() for slates in own.impressions]))
            yield {"shards": shards, "size": max(size, _LEAST_SIZE), **MAIL.columns(data)}


def to_oneself(refused: list[Refused], shards: int) -> Iterator[dict[str, Any]]:
    """The row for `send`. It goes to one shard, so that only one worker can ever take it."""
    if refused:
        size, data = sum(len(one.offset) for one in refused), pack(Mail(refused=refused))
        yield {"shards": 1 << shards.bit_length() - 1, "size": size, **MAIL.columns(data)}


def send(connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
    for row in rows:
        connection.execute(
            exchange.insert().values(id=unrepeatable_id(connection, exchange), **row)
        )


def take(connection: sa.Connection, ids: Sequence[int], shards: int) -> None:
    """Raises Fenced if any is gone: the database went back, and its sender will send it again."""
    if ids and let_go(connection, exchange, shards, exchange.c.id.in_(ids)) < len(ids):
        raise Fenced
