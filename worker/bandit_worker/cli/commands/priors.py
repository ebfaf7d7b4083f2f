from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bandit_worker.cli.options import Columns, Config, Database, Json, column_names, opening
from bandit_worker.cli.output import print_json, print_table, printable
from bandit_worker.controls import ArmPrior

if TYPE_CHECKING:
    from bandit_worker.offline.recommenders.priors import TextPriors

_ARMS_SHOWN = 20


def priors(
    catalogue: Annotated[
        Path, typer.Argument(metavar="CATALOGUE", help="A table of old and new arms, with text.")
    ],
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if there are several.")
    ] = None,
    own: Annotated[
        bool, typer.Option("--own", help="Load your own priors: a table of arm, mean and strength.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Store nothing.")] = False,
    column: Columns = None,
    config: Config = None,
    database: Database = None,
    json: Json = False,
) -> None:
    """Give new arms priors, from the posteriors of arms with similar text."""
    from bandit_worker.admin import priors as stored_priors
    from bandit_worker.offline.recommenders.reading import read_catalogue, read_priors

    renames = column_names(column)
    with opening(config, database) as (store, settings):
        if own:
            given = read_priors(catalogue, renames)
            experiment = stored_priors.load_own(store, settings, experiment, given, dry_run)
            details, verdict = {}, "Read from the table."
        else:
            texts = read_catalogue(catalogue, renames)
            experiment, found = stored_priors.from_text(store, settings, experiment, texts, dry_run)
            given, details, verdict = found.priors, vars(found), _verdict(found)

    if json:
        listed: dict[str, Any] = {arm: prior._asdict() for arm, prior in given.items()}
        print_json({"experiment": experiment, "stored": not dry_run, **details, "priors": listed})
        return
    print(verdict)
    print(f"Priors {'found' if dry_run else 'stored'} for {printable(experiment)}: {len(given):,}")
    if given:
        _print_highest(given)


def _verdict(found: TextPriors) -> str:
    if found.text_log_loss is None:
        return f"Only {found.known_arms} of these arms have been shown: too few to test text on."
    outcome = "beats" if found.text_helps else "does not clearly beat"
    return (
        f"Text {outcome} the pooled prior on arms held out from {found.known_arms:,} "
        f"(log-loss {found.text_log_loss:.6f} against {found.pooled_log_loss:.6f}). "
        f"Of {found.new_arms:,} new arms, {found.new_arms - len(found.priors):,} keep the pooled."
    ) + _on_segments(found)


def _on_segments(found: TextPriors) -> str:
    if (test := found.segments) is None:
        return ""
    outcome = "lean differently toward words" if test.helps else "show no clear leanings"
    return f"\nSegments {outcome} (log-loss {test.log_loss:.4f} against {test.plain_log_loss:.4f})."


def _print_highest(given: Mapping[str, ArmPrior]) -> None:
    highest = sorted(given.items(), key=lambda pair: -pair[1].mean)[:_ARMS_SHOWN]
    rows = ([arm, f"{prior.mean:.2%}", f"{prior.strength:,.0f}"] for arm, prior in highest)
    print_table(["arm", "click rate", "worth in trials"], rows)
    if len(given) > len(highest):
        print(f"and {len(given) - len(highest):,} lower; --json lists all")
