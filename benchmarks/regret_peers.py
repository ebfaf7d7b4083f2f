"""The default policy's regret beside River's Thompson sampling and Vowpal Wabbit's.

    pip install river vowpalwabbit
    python benchmarks/regret_peers.py [--upworthy FILE]

FILE is a CSV from the Upworthy Research Archive. Every world has one slot, since neither peer
ranks a list. All agents learn at the same refreshes.
"""

from __future__ import annotations

import argparse
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import vowpalwabbit
from river import bandit, proba

from bandit_worker.cli.output import print_table
from bandit_worker.offline.simulation.audience import Viewer
from bandit_worker.offline.simulation.comparison import Interval
from bandit_worker.offline.simulation.playing import Agent, Bandit, Event, play
from bandit_worker.offline.simulation.scenario import Scenario, load_scenario
from bandit_worker.settings import Settings

World = Callable[[int], Scenario]  # from a seed


class River:
    """A trial is a miss until its click comes. It has no use for segments or context."""

    def __init__(self, prior_misses: int, scenario: Scenario, seed: int) -> None:
        self.policy = bandit.ThompsonSampling(proba.Beta(1, prior_misses), seed=seed)

    def rank(self, candidates: list[str], k: int, viewer: Viewer) -> list[str]:
        return [self.policy.pull(candidates)]

    def learn(
        self, impressions: list[Event], clicks: list[Event], conversions: list[Event]
    ) -> None:
        for impression in impressions:
            self.policy.update(impression["arms"][0], False)
        for click in clicks:
            posterior = self.policy._rewards[click["arm"]]  # no public call amends a reward
            posterior.revert(False)
            posterior.update(True)


class VowpalWabbit:
    """Sees segment and context. A reward cannot be amended, so it waits for nine clicks in ten."""

    def __init__(self, options: str, scenario: Scenario, seed: int) -> None:
        self.model = vowpalwabbit.Workspace(f"--cb_explore_adf -q va --quiet {options}")
        self.rng = np.random.default_rng([seed, 2])
        self.wait_s = 2.8 * scenario.click_delay.total_seconds()
        self.chances: dict[str, np.ndarray] = {}
        self.decisions: deque[list[str]] = deque()
        self.choices: deque[tuple[int, float]] = deque()
        self.waiting: deque[Event] = deque()
        self.clicked: set[int] = set()

    def rank(self, candidates: list[str], k: int, viewer: Viewer) -> list[str]:
        shared = " ".join(["shared |v", viewer.segment or "all", *(viewer.context or {}).values()])
        lines = [shared, *(f"|a {arm}" for arm in candidates)]
        if shared not in self.chances:
            self.chances[shared] = np.array(self.model.predict(lines))
        chances = self.chances[shared] / self.chances[shared].sum()
        choice = int(self.rng.choice(len(chances), p=chances))
        self.decisions.append(lines)
        self.choices.append((choice, chances[choice]))
        return [candidates[choice]]

    def learn(
        self, impressions: list[Event], clicks: list[Event], conversions: list[Event]
    ) -> None:
        self.waiting.extend(impressions)
        self.clicked.update(click["impression_id"] for click in clicks)
        while self.waiting and self.waiting[0]["ts"] + self.wait_s <= impressions[-1]["ts"]:
            cost = -1 if self.waiting.popleft()["impression_id"] in self.clicked else 0
            lines, (choice, chance) = self.decisions.popleft(), self.choices.popleft()
            lines[1 + choice] = f"0:{cost}:{chance} {lines[1 + choice]}"
            self.model.learn(lines)
        self.chances.clear()


AGENTS: dict[str, Callable[[Scenario, int], Agent]] = {
    "default": lambda scenario, seed: Bandit(Settings(), seed),
    "River Beta(1,1)": partial(River, 1),
    "River Beta(1,99)": partial(River, 99),
    "VW": partial(VowpalWabbit, ""),
    "VW SquareCB": partial(VowpalWabbit, "--squarecb"),
}


def worlds(upworthy: Path | None) -> dict[str, World]:
    names = ["headlines", "slow-clicks", "segments", "drift", "contextual"]
    found: dict[str, World] = {name: lambda seed, name=name: load_scenario(name) for name in names}
    if upworthy:
        rate = pl.col("clicks") / pl.col("impressions")
        arms = pl.read_csv(upworthy, columns=["clickability_test_id", "impressions", "clicks"])
        tests = arms.group_by("clickability_test_id", maintain_order=True).agg(rate)["clicks"]
        tests = tests.filter(tests.list.len() > 1).shuffle(seed=0)
        rates = arms.select(rate).to_series().to_list()
        found["upworthy-test"] = lambda seed: Scenario(rates=tests[seed].to_list())
        found["upworthy-50"] = lambda seed: Scenario(rates=rates, arms=50)
    return found


def regret(agent: str, scenario: Scenario, seed: int) -> float:
    reactions = play(scenario, AGENTS[agent](scenario, seed), seed)
    return sum(reaction.regret for reaction in reactions)


def row(world: World, seeds: int) -> list[str]:
    lost = {
        agent: np.array([regret(agent, world(seed), seed) for seed in range(seeds)])
        for agent in AGENTS
    }
    best_peer = min(list(lost.values())[1:], key=np.mean)
    lead = Interval.of(best_peer - lost["default"])
    means = [f"{values.mean():,.0f}" for values in lost.values()]
    return [*means, f"{lead.mean:,.0f} ± {lead.high - lead.mean:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--upworthy", type=Path, metavar="FILE")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--world", action="append", help="default: all")
    args = parser.parse_args()
    known = worlds(args.upworthy)
    if unknown := set(args.world or ()) - set(known):
        parser.error(f"no world {unknown.pop()}: choose from {', '.join(known)}")
    rows = [[name, *row(known[name], args.seeds)] for name in args.world or known]
    print_table(["clicks lost", *AGENTS, "lead over the best peer"], rows)


if __name__ == "__main__":
    main()
