"""Each arm's exact counts."""

from typing import NamedTuple

import sqlalchemy as sa

from bandit_worker.join.changes import Totals
from bandit_worker.store.statements import insert_columns
from bandit_worker.store.tables import arms

COUNTED = arms.c.impressions > 0  # any other arm only holds its place under the limit


def add_totals(connection: sa.Connection, totals: Totals) -> None:
    if not len(totals):
        return
    rows = insert_columns(connection, arms, [c.tolist() for c in totals.columns().values()])
    old, new = arms.c, rows.excluded
    earlier = new.first_streamed_us < old.first_streamed_us
    later = new.last_seen_us > old.last_seen_us
    merged = {
        old.impressions: old.impressions + new.impressions,
        old.clicks: old.clicks + new.clicks,
        old.first_streamed_us: sa.case(
            (earlier, new.first_streamed_us), else_=old.first_streamed_us
        ),
        old.last_seen_us: sa.case((later, new.last_seen_us), else_=old.last_seen_us),
    }
    connection.execute(rows.on_conflict_do_update(index_elements=arms.primary_key, set_=merged))


def read_totals(
    connection: sa.Connection, experiment: str | None = None
) -> dict[tuple[str, str], tuple[int, int]]:
    """Impressions and clicks, by experiment and arm."""
    query = sa.select(arms.c.experiment, arms.c.arm, arms.c.impressions, arms.c.clicks).where(
        COUNTED
    )
    if experiment is not None:
        query = query.where(arms.c.experiment == experiment)
    return {(name, arm): (shown, clicks) for name, arm, shown, clicks in connection.execute(query)}


def experiment_names(connection: sa.Connection) -> list[str]:
    return list(connection.scalars(sa.select(arms.c.experiment).where(COUNTED).distinct()))


class ExperimentTotals(NamedTuple):
    arms: int
    impressions: int
    clicks: int
    last_seen_us: int


def read_experiment_totals(connection: sa.Connection) -> dict[str, ExperimentTotals]:
    counts = sa.func.count(), sa.func.sum(arms.c.impressions), sa.func.sum(arms.c.clicks)
    query = sa.select(arms.c.experiment, *counts, sa.func.max(arms.c.last_seen_us))
    rows = connection.execute(query.where(COUNTED).group_by(arms.c.experiment))
    return {name: ExperimentTotals(*map(int, totals)) for name, *totals in rows}
