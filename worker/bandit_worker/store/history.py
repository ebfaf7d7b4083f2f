"""Each arm's exact counts by the hour, for as long as they are kept."""

import numpy as np
import sqlalchemy as sa

from bandit_worker.arrays import Labels
from bandit_worker.join.hourly import Hourly
from bandit_worker.store.statements import insert_columns
from bandit_worker.store.tables import history

_ROWS_AT_ONCE = 50_000


def add_history(connection: sa.Connection, hourly: Hourly) -> None:
    for start in range(0, len(hourly), 10 * _ROWS_AT_ONCE):
        columns = hourly[start : start + 10 * _ROWS_AT_ONCE].columns().values()
        rows = insert_columns(connection, history, [column.tolist() for column in columns])
        sums = {own: own + rows.excluded[own.name] for own in history.c["impressions", "clicks"]}
        connection.execute(
            rows.on_conflict_do_update(index_elements=history.primary_key, set_=sums)
        )


def expire_history(connection: sa.Connection, before_us: int) -> bool:
    """Deletes the oldest hours that began before then. Returns whether more may be left."""
    hour_us = history.c.hour_us
    expired = sa.select(hour_us).where(hour_us < before_us).order_by(hour_us)
    last_us = connection.scalar(expired.offset(_ROWS_AT_ONCE).limit(1))
    connection.execute(history.delete().where(hour_us < (last_us + 1 if last_us else before_us)))
    return last_us is not None


def read_history(connection: sa.Connection, experiment: str, arms: list[str]) -> Hourly:
    """Of these arms, with all others together under the name ""."""
    own = history.c
    arm = sa.case((own.arm.in_(arms), own.arm), else_="").label("arm")
    rows = sa.select(own.hour_us, arm, own.impressions, own.clicks).filter_by(experiment=experiment)
    hour_us, name, impressions, clicks = rows.subquery().c
    sums = sa.select(hour_us, name, sa.func.sum(impressions), sa.func.sum(clicks))
    found = connection.execute(sums.group_by(hour_us, name).order_by(hour_us)).all()
    hours, trials, clicked = (np.array([row[n] for row in found], np.int64) for n in (0, 2, 3))
    names = Labels.of([experiment] * len(found)), Labels.of([row[1] for row in found])
    return Hourly(hours, *names, trials, clicked)
