"""A prior may say how each segment leans toward its arm."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column(
        "bandit_priors", sa.Column("leanings", sa.Text, nullable=False, server_default="{}")
    )
