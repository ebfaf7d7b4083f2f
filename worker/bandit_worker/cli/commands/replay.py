from pathlib import Path
from typing import Annotated

import typer

from bandit_worker.cli import options
from bandit_worker.cli.output import print_result, progress_bar


def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="CSV, JSON Lines or Parquet logs.")
    ],
    database: options.Database = None,
    column: options.Columns = None,
    distinct: Annotated[
        bool, typer.Option("--distinct", help="These trials are in no other file, nor in Kafka.")
    ] = False,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Learn from log files. What was replayed before is not counted again."""
    from bandit_worker.admin.replay.replaying import read_logs, replay_logs

    with options.opening(config, database) as (target, settings):
        logs = read_logs(files, options.column_names(column), settings)
        with progress_bar("Replaying", sum(len(log.trials) for log in logs)) as advance:
            result = replay_logs(logs, target, settings, distinct, advance)
    left_out = {"were replayed before": result.already_replayed, "repeat a trial": result.repeats}
    lines = [f"Left out {count:,} rows that {why}." for why, count in left_out.items() if count]
    counted = f"Counted {result.impressions:,} impressions and {result.clicks:,} clicks"
    counted += f", with {result.conversions:,} conversions." if result.conversions else "."
    print_result(json, result, counted, *lines)
