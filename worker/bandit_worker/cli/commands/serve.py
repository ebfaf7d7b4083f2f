from pathlib import Path
from typing import Annotated

import typer

from bandit_worker.cli.options import Config, settings_from
from bandit_worker.monitoring.logs import configure_logs


def serve(
    recommender: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model that `fit` saved.")
    ] = None,
    list_policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A policy that `train` saved.")
    ] = None,
    config: Config = None,
) -> None:
    """Rank over HTTP, and write events to Kafka, until SIGTERM or Ctrl-C."""
    from bandit_worker.api import server

    settings = settings_from(config)
    configure_logs(settings.log)
    server.serve(settings, {"recommender": recommender, "list_policy": list_policy})
