"""Agents' regret over several seeds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bandit_worker.arrays import Floats
from bandit_worker.offline.simulation.playing import Agent, play
from bandit_worker.offline.simulation.scenario import Scenario


@dataclass(frozen=True)
class Interval:
    """A mean over seeds, with its 95% interval. With one seed, the ends are NaN."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> Interval:
        mean, half = float(values.mean()), float(margin(values))
        return cls(mean, mean - half, mean + half)


@dataclass(frozen=True)
class Performance:
    regret: Interval  # in the goal's unit, against knowing every rate
    behind_leader: Interval  # seed by seed, which takes out the luck of the world
    ctr: float  # expected clicks a trial


@dataclass(frozen=True)
class Comparison:
    scenario: Scenario
    regret: dict[str, Floats]  # for each agent, least first: seeds x refreshes, cumulative
    ctr: dict[str, float]

    def performances(self) -> dict[str, Performance]:
        leader = next(iter(self.regret.values()))[:, -1]
        return {
            name: Performance(
                Interval.of(regret[:, -1]), Interval.of(regret[:, -1] - leader), self.ctr[name]
            )
            for name, regret in self.regret.items()
        }


def compare(
    scenario: Scenario,
    agents: Mapping[str, Callable[[int], Agent]],
    seeds: range,
    advance: Callable[[float], None] = lambda refreshes: None,
) -> Comparison:
    """`agents` makes each from a seed. For one seed, all meet the same arms and viewers."""
    regret, ctr = {}, {}
    for name, make in agents.items():
        lost, clicks = np.zeros((len(seeds), scenario.refreshes)), 0.0
        for run, seed in enumerate(seeds):
            for refresh, reaction in enumerate(play(scenario, make(seed), seed)):
                lost[run, refresh] = reaction.regret
                clicks += reaction.expected_clicks
                advance(1)
        regret[name] = lost.cumsum(axis=1)
        ctr[name] = clicks / (len(seeds) * scenario.requests * len(scenario.slots))
    least_first = sorted(regret, key=lambda name: regret[name][:, -1].mean())
    return Comparison(scenario, {name: regret[name] for name in least_first}, ctr)


def margin(values: Floats) -> Floats:
    """Half the 95% interval of the mean over the first axis."""
    runs = len(values)
    if runs < 2:
        return np.full(values.shape[1:], np.nan)
    half: Floats = stdtrit(runs - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(runs)
    return half
