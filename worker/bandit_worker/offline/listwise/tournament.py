"""All that `train` does between reading a log and saving a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bandit_worker.offline.listwise.checking import Check
from bandit_worker.offline.listwise.episodes import Episodes
from bandit_worker.offline.listwise.evidence import Gain
from bandit_worker.offline.listwise.policy import ListPolicy
from bandit_worker.offline.listwise.selection import Lineup

FROM_THE_LOG = ("diverse", "cool-down", "next-click", "regression")
IN_A_SIMULATOR = ("reinforce", "actor-critic", "lird")


@dataclass(frozen=True)
class Tried:
    lineup: Lineup
    start: str  # the method that those in a simulator start from
    methods: list[str]  # those that were tried
    check: Check | None = None  # of the viewer model, if one was fitted
    curves: dict[str, list[float]] = field(default_factory=dict)  # simulated clicks per visit

    @property
    def chosen(self) -> str:
        return self.lineup.leader(self.methods)

    @property
    def policy(self) -> ListPolicy:
        return self.lineup.entrants[self.chosen].policy

    @property
    def gains(self) -> dict[str, Gain]:
        return {name: self.lineup.entrants[name].gain for name in self.methods}

    @property
    def doubt(self) -> str | None:
        """Why `policy` is not to be served; None if held-out visits speak for it."""
        return self.lineup.doubt(self.chosen)


def try_methods(
    episodes: Episodes,
    methods: Sequence[str] = (*FROM_THE_LOG, *IN_A_SIMULATOR),
    viewer: str = "click-and-leave",
    shortlist: int = 30,
    rounds: int = 12,
    seed: int = 0,
    on_method: Callable[[], None] = lambda: None,
) -> Tried:
    """Those in a simulator are passed over if it fails its check, unless they are all there is."""
    lineup = Lineup.of(episodes, shortlist, seed)
    start = lineup.leader()
    simulated = [method for method in methods if method not in FROM_THE_LOG]
    on_method()
    if not simulated:
        return Tried(lineup, start, list(methods))

    # Only now, so that neither a mistake in the log nor a rule waits for JAX.
    from bandit_worker.offline.listwise.fitting import fit_viewer
    from bandit_worker.offline.listwise.training import train_policy

    fit = fit_viewer(episodes, viewer, shortlist, seed)
    planners, curves = {}, {}
    for method in simulated if fit.check.passed or len(simulated) == len(methods) else ():
        planners[method], curves[method] = train_policy(
            fit, method, rounds, seed, lineup.entrants[start].policy
        )
        on_method()
    if planners:
        lineup = lineup.joined_by(planners, fit.held_out)
    tried = [method for method in methods if method in lineup.entrants]
    return Tried(lineup, start, tried, fit.check, curves)
