from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer

from bandit_worker.cli.options import Config, Database, Experiment, Json, opening
from bandit_worker.cli.output import print_notes, print_result
from bandit_worker.controls import Controls
from bandit_worker.errors import BanditError

Arms = Annotated[list[str], typer.Argument(metavar="ARM...")]
Share = Annotated[
    str, typer.Argument(metavar="SHARE", help='From 0 to 1, or "settings" to follow the file.')
]


def block(
    name: Experiment, arms: Arms, config: Config = None, url: Database = None, json: Json = False
) -> None:
    """Never serve these arms, until they are unblocked."""
    _steer(name, config, url, json, block=arms)


def unblock(
    name: Experiment, arms: Arms, config: Config = None, url: Database = None, json: Json = False
) -> None:
    """Serve these arms again, with what was learned about them."""
    _steer(name, config, url, json, unblock=arms)


def pause(
    name: Experiment, config: Config = None, url: Database = None, json: Json = False
) -> None:
    """Serve the caller's own order. Counting goes on."""
    _steer(name, config, url, json, paused=True)


def resume(
    name: Experiment, config: Config = None, url: Database = None, json: Json = False
) -> None:
    """End a pause."""
    _steer(name, config, url, json, paused=None)


def holdout(
    name: Experiment, share: Share, config: Config = None, url: Database = None, json: Json = False
) -> None:
    """Keep the caller's order for a share of requests, to measure the lift over it."""
    own = None if share == "settings" else _share(share, 'or "settings", ')
    _steer(name, config, url, json, holdout=own)


def floor(
    name: Experiment,
    arm: Annotated[str, typer.Argument(metavar="ARM")],
    share: Annotated[str, typer.Argument(metavar="SHARE", help="From 0, for no floor, to 1.")],
    config: Config = None,
    url: Database = None,
    json: Json = False,
) -> None:
    """Give an arm at least this share of first slots, where it is a candidate."""
    from bandit_worker.admin import steering

    _apply(partial(steering.floor, arm=arm, share=_share(share)), name, config, url, json)


def finish(
    name: Experiment,
    arm: Annotated[str | None, typer.Argument(help="The winner; by default the leader.")] = None,
    config: Config = None,
    url: Database = None,
    json: Json = False,
) -> None:
    """Serve the winner from now on, and keep the result."""
    from bandit_worker.admin import steering

    _apply(partial(steering.finish, arm=arm), name, config, url, json)


def reopen(
    name: Experiment, config: Config = None, url: Database = None, json: Json = False
) -> None:
    """Take a verdict back. The experiment then runs until `finish`."""
    from bandit_worker.admin import steering

    _apply(steering.reopen, name, config, url, json)


def _share(text: str, or_else: str = "") -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise BanditError(f"SHARE must be from 0 to 1, such as 0.05, {or_else}not {text!r}")


def _steer(name: str, config: Config, url: Database, json: bool, **change: Any) -> None:
    from bandit_worker.admin.steering import steer

    _apply(partial(steer, **change), name, config, url, json)


def _apply(
    change: Callable[..., tuple[Controls, list[str]]],
    name: str,
    config: Config,
    url: Database,
    json: bool,
) -> None:
    with opening(config, url) as (database, settings):
        controls, notes = change(database, settings, name)
    print_notes(notes)
    fields = {key: getattr(controls, key) for key in ("paused", "holdout", "floors", "winner")}
    result = {"experiment": name, **fields, "blocked": sorted(controls.blocked)}
    print_result(json, result, f"{name}: {controls.describe()}")
