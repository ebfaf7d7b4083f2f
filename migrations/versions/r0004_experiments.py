"""Experiments that end: their floors, their verdicts, and their counts by the hour."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def create(name: str, keys: dict[str, Any], required: dict[str, Any], **optional: Any) -> None:
    # Restoring a dump of an earlier schema leaves these behind, as it does the view.
    op.drop_table(name, if_exists=True)
    op.create_table(
        name,
        *(sa.Column(column, kind, primary_key=True) for column, kind in keys.items()),
        *(sa.Column(column, kind, nullable=False) for column, kind in required.items()),
        *(sa.Column(column, kind) for column, kind in optional.items()),
    )


def upgrade() -> None:
    op.execute("DROP VIEW IF EXISTS arm_history")
    create("bandit_floors", {"experiment": ID, "arm": ID}, {"share": sa.Double})
    create(
        "bandit_verdicts",
        {"experiment": ID},
        {"decided_us": sa.BigInteger},
        winner=ID,
        chance_best=sa.Double,
        lead=sa.Double,
        lift=sa.Double,
    )
    counts = {"impressions": sa.BigInteger, "clicks": sa.BigInteger}
    create("bandit_history", {"hour_us": sa.BigInteger, "experiment": ID, "arm": ID}, counts)
    op.create_index("bandit_history_by_experiment", "bandit_history", ["experiment"])
    hour = "datetime(hour_us / 1000000, 'unixepoch')"
    if op.get_bind().dialect.name == "postgresql":
        hour = "to_timestamp(hour_us / 1000000)"
        op.execute("ALTER TABLE bandit_history SET (fillfactor = 70)")
    op.execute(
        f"CREATE VIEW arm_history AS SELECT {hour} AS hour, experiment, arm, impressions, clicks "
        "FROM bandit_history"
    )
