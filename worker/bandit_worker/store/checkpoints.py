"""Read positions, horizons and watermarks in the database."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import sqlalchemy as sa

from bandit_worker.events.records import Role
from bandit_worker.join.checkpoint import Checkpoint, Positions, ReadPosition
from bandit_worker.join.horizons import Horizons
from bandit_worker.store import tables
from bandit_worker.store.statements import insert


def read_checkpoint(connection: sa.Connection) -> Checkpoint | None:
    """Of all workers together, if any has ever started."""
    leased = tables.partitions.c
    slowest = sa.func.min(leased.watermark_us), sa.func.min(leased.click_watermark_us)
    partitions, *watermarks_us = connection.execute(sa.select(sa.func.count(), *slowest)).one()
    if not partitions:
        return None
    horizons = read_horizons(connection, partitions)
    return Checkpoint(read_positions(connection), horizons, *watermarks_us)


def read_positions(connection: sa.Connection) -> Positions:
    positions: dict[Role, dict[int, ReadPosition]] = {"impressions": {}, "clicks": {}}
    query = sa.select(tables.positions).order_by(tables.positions.c.partition)
    for role, partition, *position in connection.execute(query):
        positions.setdefault(role, {})[partition] = ReadPosition(*position)
    return positions


def write_positions(connection: sa.Connection, positions: Positions) -> None:
    rows = [
        {"role": role, "partition": partition, **vars(position)}
        for role, own in positions.items()
        for partition, position in own.items()
    ]
    if rows:
        row = insert(connection, tables.positions)
        moved = {name: row.excluded[name] for name in ReadPosition.__dataclass_fields__}
        key = tables.positions.primary_key
        connection.execute(row.on_conflict_do_update(index_elements=key, set_=moved), rows)


def read_horizons(connection: sa.Connection, partitions: int) -> Horizons:
    horizons = Horizons(partitions)
    for shard, horizon_us, earlier_us in connection.execute(sa.select(tables.horizons)):
        horizons.us[:, shard] = horizon_us
        horizons.us[list(map(int, earlier_us)), shard] = list(earlier_us.values())
    return horizons


def write_horizons(connection: sa.Connection, horizons: Horizons, shards: Iterable[int]) -> None:
    alike = defaultdict(list)
    for shard in shards:
        alike[horizons.us[:, shard].tobytes()].append(shard)
    for own in alike.values():
        by_partition = horizons.us[:, own[0]]
        horizon_us = int(by_partition.max())
        earlier_us = {
            str(p): int(by_partition[p]) for p in np.flatnonzero(by_partition < horizon_us)
        }
        rows = tables.horizons.update().where(tables.horizons.c.shard.in_(own))
        connection.execute(rows.values(horizon_us=horizon_us, earlier_us=earlier_us))
