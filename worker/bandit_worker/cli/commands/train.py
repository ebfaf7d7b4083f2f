from __future__ import annotations

from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bandit_worker.cli.options import (
    Columns,
    Config,
    Json,
    OnlyExperiment,
    Plot,
    check_output_path,
    check_plot_path,
    column_names,
    settings_from,
)
from bandit_worker.cli.output import (
    figure,
    print_json,
    print_notes,
    print_table,
    printable,
    progress_bar,
)
from bandit_worker.errors import BanditError

if TYPE_CHECKING:
    from bandit_worker.offline.listwise.tournament import Tried

Method = Literal[
    "diverse", "cool-down", "next-click", "regression", "reinforce", "actor-critic", "lird"
]


def train(
    files: Annotated[list[Path], typer.Argument(metavar="LOG...", help="With session and ts.")],
    method: Annotated[
        Method | None, typer.Option(help="Try only this one.  [default: all]")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to save the policy.")
    ] = Path("list-policy.npz"),
    viewer: Annotated[
        Literal["click-and-leave", "similarity"], typer.Option(help="The model of a viewer.")
    ] = "click-and-leave",
    slots: Annotated[
        int | None, typer.Option(min=1, help="Arms in a list.  [default: the log's commonest]")
    ] = None,
    shortlist: Annotated[
        int, typer.Option(min=1, max=200, help="The bandit's leading candidates to choose among.")
    ] = 30,
    rounds: Annotated[int, typer.Option(min=0, max=1000, help="How long to simulate.")] = 12,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For every random choice.")] = 0,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if held-out visits do not speak for it.")
    ] = False,
    plot: Plot = None,
    experiment: OnlyExperiment = None,
    column: Columns = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Learn a policy that picks whole lists for the clicks of the whole visit."""
    from bandit_worker.logs.trials import only_experiment, read_log
    from bandit_worker.offline.listwise.episodes import Episodes
    from bandit_worker.offline.listwise.tournament import FROM_THE_LOG, IN_A_SIMULATOR, try_methods

    check_output_path(output, [*files, plot], "a log or the plot")
    if plot:
        check_plot_path(plot)
        if method in FROM_THE_LOG:
            raise BanditError(f"--plot draws training in a simulator, and {method} has none")
    log = read_log(files, column_names(column), settings_from(config).limits)
    log = log if experiment is None else only_experiment(log, experiment)
    episodes = Episodes.of(log, slots)
    if left_out := len(log) - len(episodes.codes):
        print_notes([f"left out {left_out:,} rows that have no session or repeat a trial"])

    methods = [method] if method else [*FROM_THE_LOG, *IN_A_SIMULATOR]
    if not (method or plot or find_spec("jax")):
        methods = [*FROM_THE_LOG]
        print_notes(["nothing is simulated, as that needs the listwise extra"])
    with progress_bar("Training", 1 + len({*methods} & {*IN_A_SIMULATOR})) as advance:
        tried = try_methods(episodes, methods, viewer, shortlist, rounds, seed, lambda: advance(1))
    if is_saved := force or tried.doubt is None:
        tried.policy.save(output)
    if tried.check and not tried.curves:
        print_notes([f"nothing was simulated, as the viewer model has {tried.check}"])
    if plot and tried.curves:
        from bandit_worker.offline.listwise.plotting import draw_curves

        draw_curves(tried.curves, tried.start, plot)

    if json:
        print_json({"viewer": viewer, "output": str(output) if is_saved else None, **_json(tried)})
    else:
        _print_report(tried)
    if not is_saved:
        raise BanditError(f"nothing was saved, since {tried.doubt}")
    if tried.doubt:
        print_notes([f"saved by --force, though {tried.doubt}"])
    if not json:
        name = printable(str(output))
        print(f"\nSaved {tried.policy.stamp.id} to {name}.")
        print("Your bandit may beat the log too, so compare the two in a live trial.")


def _json(tried: Tried) -> dict[str, Any]:
    episodes = tried.lineup.episodes
    return {
        "method": tried.chosen,
        "model": tried.policy.stamp.id,
        "doubt": tried.doubt,
        "visits": episodes.visits,
        "arms": len(episodes.arms),
        "slots": episodes.slots,
        "knows_topics": tried.lineup.knows_topics,
        "shortlist": tried.policy.shortlist,
        "logged_clicks_a_visit": episodes.clicks_a_visit,
        "gains": {name: {"mean": g.mean, "at_least": g.least} for name, g in tried.gains.items()},
        "start": tried.start,
        "held_out": tried.check and asdict(tried.check),
        "curve": tried.curves.get(tried.chosen, []),
    }


def _print_report(tried: Tried) -> None:
    episodes = tried.lineup.episodes
    print(
        f"{episodes.visits:,} visits with {episodes.clicks_a_visit:.2f} clicks each,"
        f" {len(episodes.arms):,} arms, lists of {episodes.slots}."
    )
    if not tried.lineup.knows_topics:
        print("Clicks show no clear topics, so the best arms may all be alike.")
    if tried.curves:
        print(f"Simulated methods start from {tried.start}. Viewer model: {tried.check}.")
    print()
    rows = (
        [name, "leads" * (name == tried.chosen), figure(gain.mean), figure(gain.margin)]
        for name, gain in tried.gains.items()
    )
    print_table(["method", "", "more clicks per visit than the log", "give or take (99%)"], rows, 2)
