"""What operators have set. The publisher notices a change by one number, drawn anew for each."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import sqlalchemy as sa

from bandit_worker.clock import now_us
from bandit_worker.controls import ArmPrior, Controls, Standing, require_room_for
from bandit_worker.store import tables
from bandit_worker.store.database import Database
from bandit_worker.store.leases import new_epoch
from bandit_worker.store.statements import insert, insert_columns


def read_controls(connection: sa.Connection) -> dict[str, Controls]:
    """The controls of each experiment that has any."""
    blocked: defaultdict[str, set[str]] = defaultdict(set)
    for experiment, arm in connection.execute(sa.select(tables.blocked_arms)):
        blocked[experiment].add(arm)
    priors: defaultdict[str, dict[str, ArmPrior]] = defaultdict(dict)
    for experiment, arm, mean, strength, leanings in connection.execute(sa.select(tables.priors)):
        priors[experiment][arm] = ArmPrior(mean, strength, json.loads(leanings))
    floors: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for experiment, arm, share in connection.execute(sa.select(tables.floors)):
        floors[experiment][arm] = share
    switches = {row[0]: row[1:] for row in connection.execute(sa.select(tables.controls))}
    ended = sa.select(*tables.verdicts.c["experiment", "winner", "decided_us"])
    verdicts = {row[0]: row[1:] for row in connection.execute(ended)}

    controls = {}
    for name in sorted({*blocked, *priors, *floors, *switches, *verdicts}):
        paused, holdout = switches.get(name, (None, None))
        winner, decided_us = verdicts.get(name, (None, None))
        controls[name] = Controls(
            frozenset(blocked[name]),
            bool(paused),
            holdout,
            priors[name],
            floors[name],
            winner,
            finished_us=None if winner is None else decided_us,
            reopened=name in verdicts and winner is None,
        )
    return controls


def read_verdicts(connection: sa.Connection) -> dict[str, Standing]:
    """Each finished experiment's winner, as it stood at the finish."""
    verdicts = tables.verdicts
    query = sa.select(*verdicts.c["experiment", "winner", "chance_best", "lead", "lift"])
    rows = connection.execute(query.where(verdicts.c.winner.is_not(None)))
    return {name: Standing(*standing) for name, *standing in rows}


def add_verdicts(connection: sa.Connection, verdicts: Mapping[str, Standing]) -> None:
    """The publisher's, which needs no notice of them."""
    rows = [_verdict_row(name, standing) for name, standing in verdicts.items()]
    connection.execute(tables.verdicts.insert(), rows)


def set_verdict(database: Database, experiment: str, standing: Standing | None) -> None:
    """None reopens it."""
    with _changing(database) as connection:
        connection.execute(tables.verdicts.delete().filter_by(experiment=experiment))
        connection.execute(tables.verdicts.insert(), _verdict_row(experiment, standing))


def set_floor(database: Database, experiment: str, arm: str, share: float, holdout: float) -> None:
    """0 clears it."""
    floors = tables.floors
    with _changing(database) as connection:
        connection.execute(floors.delete().filter_by(experiment=experiment, arm=arm))
        if share:
            own = sa.select(floors.c.arm, floors.c.share).filter_by(experiment=experiment)
            require_room_for(
                {row[0]: row[1] for row in connection.execute(own)} | {arm: share}, holdout
            )
            connection.execute(floors.insert().values(experiment=experiment, arm=arm, share=share))


def block_arms(database: Database, experiment: str, arms: Collection[str]) -> None:
    with _changing(database) as connection:
        rows = insert_columns(connection, tables.blocked_arms, [[experiment] * len(arms), [*arms]])
        connection.execute(rows.on_conflict_do_nothing())


def unblock_arms(database: Database, experiment: str, arms: Collection[str]) -> None:
    blocked = tables.blocked_arms
    with _changing(database) as connection:
        these = blocked.delete().where(blocked.c.experiment == experiment, blocked.c.arm.in_(arms))
        connection.execute(these)


def set_switch(database: Database, experiment: str, **value: bool | float | None) -> None:
    """Sets `paused` or `holdout`. None clears it."""
    controls = tables.controls
    with _changing(database) as connection:
        row = insert(connection, controls).values(experiment=experiment, **value)
        connection.execute(row.on_conflict_do_update(index_elements=["experiment"], set_=value))
        cleared = sa.and_(controls.c.paused.is_(None), controls.c.holdout.is_(None))
        connection.execute(controls.delete().where(cleared))


def save_priors(database: Database, experiment: str, priors: Mapping[str, ArmPrior]) -> None:
    """Replaces all of an experiment's priors."""
    means = [float(prior.mean) for prior in priors.values()]
    strengths = [float(prior.strength) for prior in priors.values()]
    leanings = [json.dumps(prior.leanings) for prior in priors.values()]
    columns = [[experiment] * len(priors), [*priors], means, strengths, leanings]
    with _changing(database) as connection:
        connection.execute(tables.priors.delete().where(tables.priors.c.experiment == experiment))
        connection.execute(insert_columns(connection, tables.priors, columns))  # type: ignore[arg-type]


def _verdict_row(experiment: str, standing: Standing | None) -> dict[str, object]:
    figures = zip(("winner", "chance_best", "lead", "lift"), standing or (), strict=False)
    return {"experiment": experiment, "decided_us": now_us(), **dict(figures)}


@contextmanager
def _changing(database: Database) -> Iterator[sa.Connection]:
    with database.writing(patience_s=30) as connection:
        connection.execute(tables.publisher.update().values(controls_version=new_epoch()))
        yield connection
