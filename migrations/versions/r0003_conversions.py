"""Conversions: their totals, and the clicks that they may yet be credited to."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
LONG_AGO_US = -(2**62)


def create(name: str, key: Any, **columns: Any) -> sa.Table:
    # Restoring a dump of an earlier schema leaves these behind, as it does the view.
    op.drop_table(name, if_exists=True)
    return op.create_table(
        name,
        sa.Column("id", key, primary_key=True, autoincrement=key is SERIAL),
        *(sa.Column(column, kind, nullable=False) for column, kind in columns.items()),
        sqlite_autoincrement=key is SERIAL,
    )


def upgrade() -> None:
    op.execute("DROP VIEW IF EXISTS arm_conversions")
    exact = sa.Numeric().with_variant(sa.Double(), "sqlite")
    totals = "bandit_conversions"
    create(totals, SERIAL, experiment=ID, arm=ID, conversions=sa.BigInteger, value=exact)
    op.create_index("bandit_conversions_by_arm", totals, ["experiment", "arm"], unique=True)
    op.execute(
        "CREATE VIEW arm_conversions AS "
        f"SELECT experiment, arm, conversions, value FROM {totals} WHERE conversions > 0"
    )
    create(
        "bandit_archive",
        SERIAL,
        kind=sa.Text,
        sorted_by=sa.Text,
        newest_us=sa.BigInteger,
        fingerprints=sa.LargeBinary,
        format=sa.SmallInteger,
        data=sa.LargeBinary,
    )
    attribution = create("bandit_attribution", sa.Integer, horizon_us=sa.BigInteger)
    op.execute(attribution.insert().values(id=1, horizon_us=LONG_AGO_US))
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"ALTER TABLE {totals} SET (fillfactor = 50)")
        # Only a value that is not compressed can be read in slices.
        for column in ("fingerprints", "data"):
            op.execute(f"ALTER TABLE bandit_archive ALTER COLUMN {column} SET STORAGE EXTERNAL")
