"""What `compare` and `fit` share: the options that say how to read a table of feedback."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bandit_worker.cli.options import column_names
from bandit_worker.errors import BanditError

if TYPE_CHECKING:
    from bandit_worker.offline.recommenders.dataset import Dataset

FeedbackFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE", help="A log, or a table of user, item, and maybe rating and ts."
    ),
]
CatalogueFile = Annotated[
    Path | None,
    typer.Option("--catalogue", metavar="FILE", help="A table of item and text."),
]
LikedFrom = Annotated[
    float | None,
    typer.Option(metavar="RATING", help="The least rating that is a like.  [default: mid-scale]"),
]
Seed = Annotated[int, typer.Option(min=0, help="For what is held out at random.")]


def dataset_for(
    models: list[str],
    file: Path,
    columns: list[str] | None,
    catalogue: Path | None,
    liked_from: float | None,
    experiment: str | None,
) -> tuple[Dataset, list[str]]:
    """The data, and notes on what was assumed. A wrong model is refused before the file is read."""
    from bandit_worker.offline.recommenders.models import NEED_TEXT, model_named
    from bandit_worker.offline.recommenders.reading import read_dataset

    for name in models:
        model_named(name)
        if name in NEED_TEXT and catalogue is None:
            raise BanditError(f"{name} reads the items' text, so it needs --catalogue FILE")
    return read_dataset(
        file,
        column_names(columns),
        catalogue=catalogue,
        liked_from=liked_from,
        experiment=experiment,
    )
