"""Events are exchanged by key. Workers of the first schema stop at their next commit."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
BIG = sa.BigInteger
PACKED = {"format": sa.SmallInteger, "data": sa.LargeBinary}
SHARDS = 60
LONG_AGO_US = -(2**62)
COUNTED = "SELECT experiment, arm, impressions, clicks FROM bandit_arms WHERE impressions > 0"


def create(name: str, key: dict[str, Any], **columns: Any) -> sa.Table:
    # Restoring a dump of the first schema leaves these tables behind.
    op.drop_table(name, if_exists=True)
    serial = key.get("id") is SERIAL
    return op.create_table(
        name,
        *(sa.Column(k, kind, primary_key=True, autoincrement=serial) for k, kind in key.items()),
        *(sa.Column(k, kind, nullable=k == "holder") for k, kind in columns.items()),
        sqlite_autoincrement=serial,
    )


def upgrade() -> None:
    connection = op.get_bind()
    on_postgres = connection.dialect.name == "postgresql"
    if on_postgres:
        # Every transaction of a worker begins by sharing this lock, so none is halfway through.
        op.execute("LOCK TABLE bandit_blocks")
    checkpoints = sa.Table("bandit_checkpoints", sa.MetaData(), autoload_with=connection)
    old = connection.execute(checkpoints.select()).all()
    op.drop_table("bandit_checkpoints")
    add_partitions(old)
    add_positions(old)
    add_horizons(old)
    address_blocks()
    create("bandit_exchange", {"id": SERIAL}, shards=BIG, size=sa.Integer, **PACKED)
    create("bandit_waiting_clicks", {"id": SERIAL}, shards=BIG, **PACKED)

    # An arm now has its row a moment before its first trial is counted.
    if on_postgres:
        op.execute(f"CREATE OR REPLACE VIEW arm_totals AS {COUNTED}")  # grants stay
        for table in ("bandit_exchange", "bandit_waiting_clicks"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")
    else:
        op.execute("DROP VIEW arm_totals")
        op.execute(f"CREATE VIEW arm_totals AS {COUNTED}")


def add_partitions(old: Any) -> None:
    table = create(
        "bandit_partitions",
        {"partition": sa.Integer},
        epoch=BIG,
        holder=sa.Text,
        lease_until_s=sa.Double,
        watermark_us=BIG,
        click_watermark_us=BIG,
        clicks_behind=sa.Boolean,
        pressure=sa.SmallInteger,
    )
    free = {"epoch": 0, "lease_until_s": 0, "pressure": 0}
    rows = [
        {
            "partition": row.partition,
            "watermark_us": row.progress_us,
            "click_watermark_us": row.click_progress_us,
            "clicks_behind": row.clicks_behind,
            **free,
        }
        for row in old
    ]
    op.bulk_insert(table, rows)


def add_positions(old: Any) -> None:
    """Waiting clicks were not stored, so clicks are read again from the oldest that was waiting."""
    table = create(
        "bandit_positions",
        {"role": ID, "partition": sa.Integer},
        next_offset=BIG,
        events=BIG,
        latest_us=sa.JSON,
        live=sa.Boolean,
        median_us=BIG,
        slow_by_us=BIG,
    )
    # A partition that some worker did not know yet is left out, and so read from its start.
    resume = map(min, zip(*(row.click_resume_offsets for row in old), strict=False))
    offsets = [("impressions", row.partition, row.next_offset) for row in old]
    offsets += [("clicks", partition, offset) for partition, offset in enumerate(resume)]
    unknown = {
        "events": 0,
        "latest_us": [],
        "live": False,
        "median_us": LONG_AGO_US,
        "slow_by_us": 0,
    }
    rows = [{"role": r, "partition": p, "next_offset": at, **unknown} for r, p, at in offsets]
    op.bulk_insert(table, rows)


def add_horizons(old: Any) -> None:
    table = create("bandit_horizons", {"shard": sa.Integer}, horizon_us=BIG, earlier_us=sa.JSON)
    horizon_us = max((row.horizon_us for row in old), default=LONG_AGO_US)
    earlier_us = {str(row.partition): row.horizon_us for row in old if row.horizon_us < horizon_us}
    every = {"horizon_us": horizon_us, "earlier_us": earlier_us}
    op.bulk_insert(table, [{"shard": shard, **every} for shard in range(SHARDS)])


def address_blocks() -> None:
    """A block held one partition's trials, which may be of any shard."""
    op.drop_index("bandit_blocks_by_age", "bandit_blocks")
    added = {"shards": (BIG, 2**SHARDS - 1), "partitions": (BIG, 0), "by_user": (sa.Boolean, 0)}
    for name, (kind, default) in added.items():
        column: sa.Column[Any] = sa.Column(name, kind, nullable=False, server_default=str(default))
        op.add_column("bandit_blocks", column)
    op.execute(f"UPDATE bandit_blocks SET partitions = CAST(1 AS BIGINT) << (partition % {SHARDS})")
    op.drop_column("bandit_blocks", "partition")
    op.create_index("bandit_blocks_by_age", "bandit_blocks", ["newest_us"])
