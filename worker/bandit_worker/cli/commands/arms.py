from typing import Annotated

import typer

from bandit_worker.cli import options
from bandit_worker.cli.output import print_json, print_notes
from bandit_worker.errors import BanditError

_TOP = 50


def arms(
    experiment: Annotated[str | None, typer.Argument(help="Only this experiment.")] = None,
    arm: Annotated[str | None, typer.Argument(help="Explain this arm.")] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, help=f"Arms to list for each experiment: {_TOP}, or all as JSON."),
    ] = None,
    plot: options.Plot = None,
    config: options.Config = None,
    database: options.Database = None,
    json: options.Json = False,
) -> None:
    """Show counts, posteriors and intervals, explain one arm, or plot the history."""
    from bandit_worker.admin.arms import read_busiest_history, read_statuses
    from bandit_worker.cli import arm_tables

    if plot:
        options.check_plot_path(plot)
        if experiment is None:
            raise BanditError("--plot draws one experiment: name it")
    with options.opening(config, database) as (source, settings):
        statuses = read_statuses(source, settings, experiment)
        if experiment is not None and not statuses:
            raise BanditError(f"experiment {experiment!r} has not been shown so far")
        if plot and experiment:
            from bandit_worker.cli import history_plot

            hourly = read_busiest_history(source, experiment, history_plot.ARMS)
            if not history_plot.draw(hourly, statuses[0], plot):
                print_notes(["the font lacks some characters: set font.family in matplotlibrc"])
    if arm is not None:
        (status,) = statuses
        if arm not in status.arms:
            raise BanditError(f"arm {arm!r} has not been shown in {experiment!r} so far")
        if json:
            print_json(arm_tables.arm_as_json(status, arm))
        else:
            arm_tables.print_explanation(status, arm)
    elif json:
        print_json([arm_tables.arm_as_json(s, name) for s in statuses for name in [*s.arms][:top]])
    else:
        arm_tables.print_statuses(statuses, top or _TOP)
