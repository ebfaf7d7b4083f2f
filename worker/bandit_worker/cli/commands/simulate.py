from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bandit_worker.cli.options import Config, Json, Plot, check_plot_path, settings_from
from bandit_worker.cli.output import print_json, print_table, printable, progress_bar
from bandit_worker.errors import BanditError

if TYPE_CHECKING:
    from bandit_worker.offline.simulation.comparison import Interval

_OWN_ORDER = "own-order"
_USUAL_POLICIES = ["thompson", "thompson:prior=[1,1]", "epsilon-greedy", "ucb1"]
_USUAL_FOR_ORDERS = ["thompson", "thompson:goal=clicks", "epsilon-greedy"]
_SCENARIO_HELP = (
    "A TOML file, or one of headlines, catalogue, news, slow-clicks, segments, drift, "
    "contextual, stories, recommended and shop."
)
_POLICY_HELP = (
    "Once for each policy. Settings may follow a colon, as in epsilon-greedy:epsilon=0.2. "
    f"Default: {' '.join(_USUAL_POLICIES)}, linucb where viewers have a context, and "
    f"{_OWN_ORDER} where a recommender orders the candidates. Where viewers convert: "
    f"{' '.join(_USUAL_FOR_ORDERS)}."
)


def simulate(
    scenario: Annotated[str, typer.Argument(metavar="[SCENARIO]", help=_SCENARIO_HELP)] = "news",
    policy: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_POLICY_HELP)] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Runs for each policy.")] = 5,
    first_seed: Annotated[int, typer.Option(min=0, help="Runs are seeded from here on.")] = 0,
    plot: Plot = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Compare policies before a simulated audience, through the real Learner and Ranker."""
    from bandit_worker.offline.evaluation.contenders import Contender
    from bandit_worker.offline.simulation.comparison import compare
    from bandit_worker.offline.simulation.playing import EXPERIMENT, Agent, Bandit, OwnOrder
    from bandit_worker.offline.simulation.scenario import load_scenario

    if plot:
        from bandit_worker.offline.simulation.plotting import draw

        check_plot_path(plot)
    world, settings = load_scenario(scenario), settings_from(config)
    agents: dict[str, Callable[[int], Agent]] = {}
    usual = _USUAL_POLICIES + ["linucb"] * (world.interests > 1)
    usual = usual if world.goal == "clicks" else _USUAL_FOR_ORDERS
    for name in policy or usual + [_OWN_ORDER] * (world.recommender_knows is not None):
        if name == _OWN_ORDER:
            agents[name] = lambda seed: OwnOrder()
            continue
        contender = Contender.named(name)
        if contender.order:
            raise BanditError(f"--policy {name}: a fixed order can be evaluated, not simulated")
        agents[name] = partial(Bandit, contender.settings(settings, EXPERIMENT, world.goal))

    with progress_bar("Simulating", len(agents) * seeds * world.refreshes) as advance:
        comparison = compare(world, agents, range(first_seed, first_seed + seeds), advance)
    performances = comparison.performances()
    title = printable(f"{Path(scenario).stem}: {world.requests:,} requests")
    title += f", mean of {seeds} seeds with 95% intervals" if seeds > 1 else ", one seed"
    if json:
        print_json(performances)
    else:
        print(title, end="\n\n")
        rows = [
            [name, f"{s.ctr:.2%}", _spelled(s.regret), _spelled(s.behind_leader) if place else ""]
            for place, (name, s) in enumerate(performances.items())
        ]
        print_table(["policy", "CTR", f"regret, in {world.goal}", "behind the leader"], rows)
    if plot:
        draw(comparison, title, plot)


def _spelled(interval: Interval) -> str:
    if math.isnan(interval.low):
        return f"{interval.mean:,.0f}"
    return f"{interval.mean:,.0f} ± {interval.high - interval.mean:,.0f}"
