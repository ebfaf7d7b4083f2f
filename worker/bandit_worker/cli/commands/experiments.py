from typing import Annotated

import typer

from bandit_worker.cli import options
from bandit_worker.cli.output import print_json, print_table, printable

_TOP = 200


def experiments(
    pattern: Annotated[str, typer.Argument(help='Only these, such as "headline-*".')] = "*",
    top: Annotated[
        int | None, typer.Option(min=1, help=f"The latest shown: {_TOP}, or all as JSON.")
    ] = None,
    config: options.Config = None,
    database: options.Database = None,
    json: options.Json = False,
) -> None:
    """List experiments with their state, traffic and leader."""
    from bandit_worker.admin.experiments import read_lines

    with options.opening(config, database) as (source, settings):
        lines, more = read_lines(source, settings, pattern, top or (None if json else _TOP))
    if json:
        print_json(lines)
        return
    if not lines:
        print(printable(f"No experiment that matches {pattern!r} has been shown so far."))
        return
    rows = [
        [
            *(line.experiment, line.state, line.leader or ""),
            _percent(line.chance_best, ""),
            *(_percent(change, "+") for change in (line.lead, line.lift)),
            *(f"{count:,}" for count in (line.arms, line.impressions, line.clicks)),
            f"{line.last_shown:%Y-%m-%d %H:%M}",
        ]
        for line in lines
    ]
    figures = ["chance best", "lead", "lift", "arms", "impressions", "clicks", "last shown (UTC)"]
    print_table(["experiment", "state", "leader", *figures], rows, text_columns=3)
    if more:
        print(f"... and {more:,} more: raise --top to see them")


def _percent(share: float | None, sign: str) -> str:
    return "" if share is None else f"{share:{sign}.1%}"
