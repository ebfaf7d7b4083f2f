from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from bandit_worker.cli.options import (
    Columns,
    Config,
    Json,
    OnlyExperiment,
    Plot,
    check_plot_path,
    column_names,
    settings_from,
)
from bandit_worker.cli.output import figure, print_json, print_table, printable, progress_bar
from bandit_worker.settings.experiment import Goal

if TYPE_CHECKING:
    from bandit_worker.offline.evaluation.estimators import Estimate
    from bandit_worker.offline.evaluation.judging import Evaluation

_POLICY_LIKE = re.compile(r"[\w-]{2,}(:|$)")
_POLICY_HELP = (
    "One or more of random, thompson, epsilon-greedy, explore-first, ucb1, ucb2, linucb and "
    "fixed:ARM,ARM,... Settings may follow a colon, as in epsilon-greedy:epsilon=0.2."
)


def evaluate(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Logs with propensities.")],
    policy: Annotated[list[str], typer.Option(metavar="NAME...", help=_POLICY_HELP)],
    column: Columns = None,
    experiment: OnlyExperiment = None,
    goal: Annotated[Goal | None, typer.Option(help="In place of the settings' goal.")] = None,
    candidates: Annotated[
        str, typer.Option(metavar="ARM,ARM,...", help="In place of the arms in the log.")
    ] = "",
    refreshes: Annotated[
        int, typer.Option(min=2, help="How often a learning policy publishes during the log.")
    ] = 200,
    seed: Annotated[int, typer.Option(min=0, help="For a learning policy's draws.")] = 0,
    plot: Plot = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Estimate what other policies would have earned on logged traffic."""
    from bandit_worker.offline.evaluation import judging
    from bandit_worker.offline.evaluation.contenders import Contender, read_arms
    from bandit_worker.offline.evaluation.reading import read_traffic
    from bandit_worker.offline.evaluation.walk import WalkOptions

    if plot:
        from bandit_worker.offline.evaluation import plotting

        check_plot_path(plot)
    paths, more_policies = _files_and_policies(files)
    contenders = [Contender.named(name) for name in dict.fromkeys(policy + more_policies)]
    learners = [contender for contender in contenders if contender.learns]
    settings = settings_from(config)
    log = read_traffic(paths, contenders, settings, column_names(column), experiment, goal)

    with progress_bar("Walking the log", len(learners) * len(log)) as advance:
        walk = WalkOptions(refreshes, seed, advance)
        evaluation = judging.evaluate(
            log, contenders, settings, candidates=read_arms(candidates), options=walk, goal=goal
        )
    for note in evaluation.notes:
        print(printable(note), file=sys.stderr)
    if json:
        print_json(_by_policy(evaluation))
    else:
        _print(evaluation)
    if plot:
        plotting.draw(evaluation, plot)


def _files_and_policies(words: list[str]) -> tuple[list[str], list[str]]:
    """An option takes one value, so the b of `--policy a b` arrives among the files."""
    paths = [word for word in words if not _POLICY_LIKE.match(word) or os.path.lexists(word)]
    paths = paths or words[:1]
    return paths, [word for word in words if word not in paths]


def _by_policy(evaluation: Evaluation) -> dict[str, object]:
    log = {"ctr": evaluation.ctr, "trials": evaluation.trials, "clicks": evaluation.clicks}
    if evaluation.goal != "clicks":
        log |= {"goal": evaluation.goal, "reward": evaluation.logged}
    return {
        name: {key: value for key, value in asdict(judgement).items() if value is not None}
        | {"log": log}
        for name, judgement in evaluation.policies.items()
    }


def _print(evaluation: Evaluation) -> None:
    policies = evaluation.policies
    spelled = partial(_spelled, "{:.3%}".format if evaluation.goal == "clicks" else figure)
    print(
        f"The log's own {evaluation.rate}: {spelled(evaluation.logged)}, "
        f"from {evaluation.clicks:,} clicks in {evaluation.trials:,} trials. Intervals are 95%.\n"
    )
    rows = []
    for name, judgement in policies.items():
        first = [name, f"{judgement.effective_sample_size:,.0f}"]
        for label, estimate in judgement.estimates().items():
            rows.append([first[0], label, spelled(estimate), first[1]])
            first = ["", ""]
    print_table(["policy", "estimate", evaluation.rate, "effective sample"], rows, text_columns=3)
    print()
    for name, judgement in policies.items():
        because = f", because {judgement.reason}" if judgement.reason else ""
        print(printable(f"{name}: {judgement.verdict}{because}."))
    for name, judgement in policies.items():
        if judgement.best:
            print(printable(f"Winner: {name}."))


def _spelled(spell: Callable[[float], str], estimate: Estimate) -> str:
    if math.isnan(estimate.value):
        return "unknown"
    return f"{spell(estimate.value)} ({spell(estimate.low)} to {spell(estimate.high)})"
