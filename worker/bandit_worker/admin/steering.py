"""Changes an experiment's controls, and says what about the change looks mistaken."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import sqlalchemy as sa

from bandit_worker.controls import Controls, Standing, controls_in_force, require_room_for
from bandit_worker.errors import BanditError
from bandit_worker.events.ids import require_ids
from bandit_worker.settings import Settings
from bandit_worker.store.controls import (
    block_arms,
    read_controls,
    read_verdicts,
    set_floor,
    set_switch,
    set_verdict,
    unblock_arms,
)
from bandit_worker.store.database import Database
from bandit_worker.store.leases import is_publishing
from bandit_worker.store.model import StoredModel
from bandit_worker.store.totals import experiment_names, read_totals

Steered = tuple[Controls, list[str]]  # the controls as they now stand, and notes

_SURE = 0.9
_NAMED = 10
_COMPARED = 10_000


def steer(
    database: Database,
    settings: Settings,
    experiment: str,
    block: Sequence[str] = (),
    unblock: Sequence[str] = (),
    **switch: bool | float | None,
) -> Steered:
    require_ids([experiment, *block, *unblock], settings.limits.id_bytes)
    # A mistyped address must not get a database of its own, in which the change does nothing.
    database.require_schema()
    if block:
        block_arms(database, experiment, block)
    elif unblock:
        unblock_arms(database, experiment, unblock)
    else:
        set_switch(database, experiment, **switch)
    return _outcome(database, settings, experiment, [*block, *unblock])


def floor(
    database: Database, settings: Settings, experiment: str, arm: str, share: float
) -> Steered:
    require_ids([experiment, arm], settings.limits.id_bytes)
    database.require_schema()
    with database.reading() as connection:
        holdout = controls_in_force(experiment, read_controls(connection), settings).holdout
    set_floor(database, experiment, arm, share, holdout or 0)
    return _outcome(database, settings, experiment, [arm])


def finish(database: Database, settings: Settings, experiment: str, arm: str | None) -> Steered:
    """Without an `arm`, the leader wins, and a verdict that has been made stands."""
    require_ids([experiment, *([] if arm is None else [arm])], settings.limits.id_bytes)
    database.require_schema()
    with database.reading() as connection:
        controls = controls_in_force(experiment, read_controls(connection), settings)
        # A mistyped winner would end the test, and serve nothing in particular.
        mistakes = [*_unshown(connection, experiment, [] if arm is None else [arm])]
        model = StoredModel(connection, settings, [experiment]).model
    if mistakes:
        raise BanditError(mistakes[0])
    if arm in controls.blocked:
        raise BanditError(f"arm {arm!r} is blocked, so it cannot win: unblock it first")
    doubts = []
    if controls.winner is None or arm not in (None, controls.winner):
        standing = model.standing(experiment, controls, arm) or (Standing(arm) if arm else None)
        if standing is None:
            raise BanditError(f"{experiment!r} has no leader: name the arm that is to win")
        set_verdict(database, experiment, standing)
        if (chance := standing.chance_best) is not None and chance < _SURE:
            doubts.append(f"{standing.arm!r} is best with a chance of only {chance:.0%}")
    controls, notes = _outcome(database, settings, experiment, [])
    return controls, doubts + notes


def reopen(database: Database, settings: Settings, experiment: str) -> Steered:
    require_ids([experiment], settings.limits.id_bytes)
    database.require_schema()
    with database.reading() as connection:
        if experiment not in read_verdicts(connection):
            raise BanditError(f"experiment {experiment!r} is not finished")
    set_verdict(database, experiment, None)
    return _outcome(database, settings, experiment, [])


def _outcome(database: Database, settings: Settings, experiment: str, arms: list[str]) -> Steered:
    with database.reading() as connection:
        controls = controls_in_force(experiment, read_controls(connection), settings)
        notes = [*_unshown(connection, experiment, arms), *_conflicts(controls)]
        if not is_publishing(connection):
            notes.append("no worker is publishing, so this reaches your services once one runs")
    return controls, notes


def _conflicts(controls: Controls) -> Iterator[str]:
    """A block, a pause or a holdout may be an emergency, so none is refused for these."""
    try:
        require_room_for(controls.floors, controls.holdout or 0)
    except BanditError as error:
        yield str(error)
    if controls.winner in controls.blocked:
        yield f"the winner {controls.winner!r} is blocked, so the policy chooses among the others"
    if arms := controls.blocked.intersection(controls.floors):
        yield f"arm {min(arms)!r} has a floor, but is blocked, and the block wins"


def _unshown(connection: sa.Connection, experiment: str, arms: list[str]) -> Iterator[str]:
    if shown := [arm for _, arm in read_totals(connection, experiment)]:
        return _unseen("arm", arms, shown)
    return _unseen("experiment", [experiment], experiment_names(connection))


def _unseen(kind: str, names: Sequence[str], seen: Sequence[str]) -> Iterator[str]:
    for name in sorted(set(names).difference(seen))[:_NAMED]:
        near = get_close_matches(name, seen[:_COMPARED], 1)
        guess = f"; did you mean {near[0]!r}?" if near else ""
        if "*" in name:
            guess = "; this command takes one name, and no pattern"
        yield f"{kind} {name!r} has not been shown so far{guess}"
