import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from bandit_worker.cli.feedback import CatalogueFile, FeedbackFile, LikedFrom, Seed, dataset_for
from bandit_worker.cli.options import Columns, Json, OnlyExperiment, check_output_path
from bandit_worker.cli.output import print_notes, print_result, progress_bar
from bandit_worker.errors import BanditError


def fit(
    file: FeedbackFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to save it (.npz).")
    ],
    model: Annotated[
        str, typer.Option(metavar="NAME", help="Any model that compare takes, or best.")
    ] = "item-knn",
    catalogue: CatalogueFile = None,
    liked_from: LikedFrom = None,
    experiment: OnlyExperiment = None,
    seed: Seed = 0,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Fit a recommender and save it, for a Ranker to use."""
    from bandit_worker.offline.recommenders.comparison import best_model
    from bandit_worker.offline.recommenders.models import models_for
    from bandit_worker.offline.recommenders.recommender import Recommender

    check_output_path(output, [file, catalogue], "an input")
    named = [] if model == "best" else [model]
    data, notes = dataset_for(named, file, column, catalogue, liked_from, experiment)
    if not named:
        with progress_bar("Comparing", len(names := models_for(data))) as advance:
            model, figures = best_model(data, names, seed, lambda: advance(1))
        is_clear = figures.gain > (figures.gain_margin or math.inf)
        notes.append(
            f"of {len(names)} models, {model} ranks each viewer's last fifth best"
            + ("" if is_clear else ", though no better than popularity beyond doubt")
        )
    previous = None
    if model == "clusters":
        with suppress(BanditError):
            previous = Recommender.load(output)
    recommender = Recommender.fit(model, data, seed, previous)
    recommender.save(output)

    lowest, highest = map(float, recommender.lift.multiplier[[0, -1]])
    if highest - lowest < 0.01:
        notes.append("held-out viewers show no personal taste in this model, so it favours no item")
    print_notes(notes)
    rows, items, again = len(data.rows), len(data.items), recommender.lift.again
    result = {"model": model, "output": str(output), "rows": rows, "items": items}
    result["id"] = recommender.stamp.id
    multipliers = {"lowest": lowest, "highest": highest, "repeat": again}
    print_result(
        json,
        result | {f"{name}_multiplier": value for name, value in multipliers.items()},
        f"Saved {recommender.stamp.id} to {output}: {items:,} items, from {rows:,} rows.",
        f"Multipliers run from {lowest:.2f} to {highest:.2f}. "
        f"An item that the viewer has already clicked gets {again:.2f}.",
    )
