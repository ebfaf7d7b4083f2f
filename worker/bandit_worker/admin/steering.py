"""Changes an experiment's controls, and says what about the change looks mistaken."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from bandit_worker.controls import Controls, controls_in_force
from bandit_worker.events.ids import require_ids
from bandit_worker.settings import Settings
from bandit_worker.store.controls import block_arms, read_controls, set_switch, unblock_arms
from bandit_worker.store.database import Database
from bandit_worker.store.leases import is_publishing
from bandit_worker.store.totals import experiment_names, read_totals

_NAMED = 10
_COMPARED = 10_000


def steer(
    database: Database,
    settings: Settings,
    experiment: str,
    block: Sequence[str] = (),
    unblock: Sequence[str] = (),
    **switch: bool | float | None,
) -> tuple[Controls, list[str]]:
    """The controls as they now stand, and notes."""
    require_ids([experiment, *block, *unblock], settings.limits.id_bytes)
    # A mistyped address must not get a database of its own, in which the change does nothing.
    database.require_schema()
    if block:
        block_arms(database, experiment, block)
    elif unblock:
        unblock_arms(database, experiment, unblock)
    else:
        set_switch(database, experiment, **switch)
    with database.reading() as connection:
        if shown := [arm for _, arm in read_totals(connection, experiment)]:
            notes = list(_unseen("arm", [*block, *unblock], shown))
        else:
            notes = list(_unseen("experiment", [experiment], experiment_names(connection)))
        if not is_publishing(connection):
            notes.append("no worker is publishing, so this reaches your services once one runs")
        return controls_in_force(experiment, read_controls(connection), settings), notes


def _unseen(kind: str, names: Sequence[str], seen: Sequence[str]) -> Iterator[str]:
    for name in sorted(set(names).difference(seen))[:_NAMED]:
        near = get_close_matches(name, seen[:_COMPARED], 1)
        guess = f"; did you mean {near[0]!r}?" if near else ""
        yield f"{kind} {name!r} has not been shown so far{guess}"
