from pathlib import Path
from typing import Annotated

import typer

from bandit_worker.cli import options
from bandit_worker.cli.output import print_json, print_notes, print_table, printable, progress_bar
from bandit_worker.clock import FAR_AHEAD_US, LONG_AGO_US
from bandit_worker.errors import BanditError


def export(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .parquet, .csv or .csv.gz file.")],
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Trials from this time on.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="Trials before this time.")
    ] = None,
    experiment: options.OnlyExperiment = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Write the topics as one log, joined by the worker's rules."""
    from bandit_worker.admin.export.exporting import Selection, export_log
    from bandit_worker.events.times import parse_time

    from_us = LONG_AGO_US if start is None else parse_time("--from", start)
    to_us = FAR_AHEAD_US if end is None else parse_time("--to", end)
    if from_us >= to_us:
        raise BanditError("--from must be earlier than --to")
    settings = options.settings_from(config)
    with progress_bar("Exporting", total=1) as advance:
        result = export_log(out, Selection(from_us, to_us, experiment), settings, advance)
    print_notes(result.warnings)
    if experiment is not None and not result.trials:
        print_notes([f"no trial is of {experiment!r}; --experiment takes one exact name"])
    if json:
        print_json(result)
        return
    span = f", from {result.first:%FT%TZ} to {result.last:%FT%TZ}" if result.trials else ""
    counts = f"{result.trials:,} trials and {result.clicks:,} clicks"
    if result.conversions is not None:
        counts += f", with {result.conversions:,} conversions,"
    print(printable(f"Wrote {counts} to {out}{span}."))
    if result.left_out:
        print()
        rows = [[what.replace("_", " "), f"{count:,}"] for what, count in result.left_out.items()]
        print_table(["read, and left out", "count"], rows)
