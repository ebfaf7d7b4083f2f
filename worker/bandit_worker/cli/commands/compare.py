from typing import Annotated, Literal

import typer

from bandit_worker.cli.feedback import CatalogueFile, FeedbackFile, LikedFrom, Seed, dataset_for
from bandit_worker.cli.options import Columns, Json, OnlyExperiment
from bandit_worker.cli.output import print_json, print_notes, print_table, progress_bar


def compare(
    file: FeedbackFile,
    more_models: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="NAME")] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME...",
            help="popularity, biases, user-knn, item-knn, naive-bayes, linear, mdp, maxent, "
            "clusters, bipartite, rules, hybrid; with a catalogue, tfidf, lsa, adaptive, "
            "text-ease, text-factors.  [default: all]",
        ),
    ] = None,
    catalogue: CatalogueFile = None,
    split: Annotated[
        Literal["time", "viewer", "item", "random"],
        typer.Option(help="Hold out the latest rows, each viewer's latest, whole items, or any."),
    ] = "time",
    test_share: Annotated[float, typer.Option(help="The share of rows to hold out.")] = 0.2,
    liked_from: LikedFrom = None,
    top: Annotated[
        int, typer.Option(min=1, max=10**6, help="The list's length, for precision and recall.")
    ] = 10,
    returning: Annotated[
        bool, typer.Option("--returning", help="Score only viewers with an earlier like.")
    ] = False,
    raw: Annotated[
        bool, typer.Option("--raw", help="Rank by a model's own scores, and not as it is served.")
    ] = False,
    experiment: OnlyExperiment = None,
    seed: Seed = 0,
    column: Columns = None,
    json: Json = False,
) -> None:
    """Score recommenders on held-out data."""
    from bandit_worker.offline.recommenders.comparison import Exam
    from bandit_worker.offline.recommenders.models import models_for

    names = list(dict.fromkeys([*(model or []), *(more_models or [])]))
    data, notes = dataset_for(names, file, column, catalogue, liked_from, experiment)
    names = names or models_for(data)
    exam = Exam.split(data, split, test_share, seed)
    if returning:
        exam = exam.of_returning_viewers()
    elif newcomers := len(exam.episodes) - len(exam.of_returning_viewers().episodes):
        notes.append(
            f"{newcomers:,} of {len(exam.episodes):,} held-out viewers have no earlier like, so "
            "every model ranks by popularity for them; see --returning and --split viewer"
        )

    results = {}
    with progress_bar("Comparing", len(names)) as advance:
        for name in names:
            results[name] = exam.grade(name, top, raw=raw, seed=seed)
            advance(1)
    print_notes(notes)
    if json:
        print_json(results)
        return
    print_table(
        ["model", "MAE", "RMSE", f"precision@{top}", f"recall@{top}", "ranking score", "gain"],
        (
            [
                name,
                _cell(each.mae),
                _cell(each.rmse),
                _cell(each.precision, each.precision_margin),
                _cell(each.recall, each.recall_margin),
                _cell(each.ranking_score, each.ranking_score_margin),
                _cell(each.gain, each.gain_margin),
            ]
            for name, each in sorted(results.items(), key=lambda pair: pair[1].ranking_score)
        ),
    )


def _cell(figure: float | None, margin: float | None = None) -> str:
    if figure is None:
        return "-"
    return f"{figure:.4f}" if margin is None else f"{figure:.4f} ± {margin:.4f}"
