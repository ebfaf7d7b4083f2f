"""The limit on arms, kept across workers: a new arm gets its row of totals before it is counted."""

import numpy as np
import sqlalchemy as sa

from bandit_worker.arrays import Ints, Mask
from bandit_worker.clock import FAR_AHEAD_US
from bandit_worker.join.changes import Totals
from bandit_worker.join.places import Admission, Sightings
from bandit_worker.store.statements import as_rows
from bandit_worker.store.tables import arms, topics
from bandit_worker.store.totals import add_totals

_TYPES = (sa.Integer(), arms.c.experiment.type, sa.BigInteger(), arms.c.arm.type)


def take_census(
    connection: sa.Connection, new: Sightings, live_since_us: Ints, admission: Admission
) -> Mask:
    """A `Census`, once it is given a transaction."""
    # These rows serve as the lock because no commit and no publisher wants them.
    connection.execute(sa.select(topics.c.role).order_by(topics.c.role).with_for_update())
    is_live = np.zeros(len(new), bool)
    columns = [range(len(new)), new.scope.tolist(), live_since_us.tolist(), new.name.tolist()]
    row, experiment, since_us, arm = as_rows(connection, columns, _TYPES)
    live = arms.c.experiment == experiment, arms.c.last_seen_us >= since_us
    is_live[connection.scalars(sa.select(row).where(*live, arms.c.arm == arm)).all()] = True
    if is_live.all():
        return is_live

    has_place = admission(is_live, _live_in_scopes(connection, new, live_since_us, ~is_live))
    placed = new[has_place & ~is_live]
    none, never = np.zeros(len(placed), np.int64), np.full(len(placed), FAR_AHEAD_US)
    add_totals(
        connection, Totals(placed.scope, placed.name, none, none, never, placed.last_seen_us)
    )
    return has_place


def _live_in_scopes(
    connection: sa.Connection, new: Sightings, live_since_us: Ints, wanted: Mask
) -> Ints:
    """How many arms are live in each one's experiment; 0 where none of its arms is `wanted`."""
    codes, first = np.unique(new.scope.codes[wanted], return_index=True)
    names, since = new.scope[wanted][first].tolist(), live_since_us[wanted][first].tolist()
    code, experiment, since_us = as_rows(connection, [codes.tolist(), names, since], _TYPES[:3])
    live = arms.c.experiment == experiment, arms.c.last_seen_us >= since_us
    count = sa.select(sa.func.count()).where(*live).correlate_except(arms).scalar_subquery()
    counts = np.zeros(len(new.scope.names), np.int64)
    for scope, held in connection.execute(sa.select(code, count)):
        counts[scope] = held
    return counts[new.scope.codes]
