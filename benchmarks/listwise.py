"""Whether list policies earn more clicks a visit than bandits, in environments hidden from both.

For each seed: log uniformly random lists in a hidden environment; give that log to the bandits,
and to `train`'s methods; then serve every policy to new viewers of the hidden environment through
`Ranker`. Nothing learns while it is scored. `trained` is the policy that a default `train` saves;
if it saves none, the logged policy stays. With `--bandit-log`, that is the default bandit, which
learns while it is logged.

    python benchmarks/listwise.py [--first-seed N] [--json] [--large | --sardine [TASK]]
                                  [--bandit-log] [--brief]
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import compress
from pathlib import Path
from statistics import mean, stdev

import msgspec
import numpy as np
import polars as pl
from listwise_worlds import ManyTopics, Sardine, Topics, World

from bandit_worker import Learner, Ranker
from bandit_worker.arrays import Floats, Labels, Mask
from bandit_worker.cli.output import print_json, print_table
from bandit_worker.events.advice import no_advice
from bandit_worker.events.evidence import Evidence, Trials
from bandit_worker.logs.trials import read_log
from bandit_worker.offline.listwise import ListPolicy
from bandit_worker.offline.listwise.episodes import Episodes
from bandit_worker.offline.listwise.fitting import fit_viewer
from bandit_worker.offline.listwise.state import DIMENSIONS, State
from bandit_worker.offline.listwise.tournament import try_methods
from bandit_worker.settings import ExperimentSettings, Settings

SEEDS = 5
VISITS_SCORED = 400
VISITS_A_RANKING = 20  # while the bandit is logged
EXPERIMENT = "default"

# With fatigue, on seeds 1000 to 1002, an alpha of 0.01 or 2 moved its clicks by about 1%.
LINUCB = ExperimentSettings(policy="linucb", max_features=128)

Serve = Callable[[list[str], list[str]], list[str]]  # from the arms clicked and shown, to a list
Trial = tuple[int, int, str, bool]  # its viewer, list number, arm and click


def visits(world: World, serve: Serve, viewers: range) -> Iterator[Trial]:
    for viewer in viewers:
        world.arrive(viewer)
        history, shown, left = [], [], False
        while not left:
            arms = serve(history, shown)
            clicks, left = world.show([int(arm) for arm in arms])
            number = len(shown) // world.slots
            for arm, click in zip(arms, clicks, strict=True):
                yield viewer, number, arm, click
                history += [arm] * click
            shown += arms


def catalogue(world: World) -> list[str]:
    return [str(arm) for arm in range(world.arms)]


def at_random(world: World, seed: int) -> Serve:
    arms, luck = catalogue(world), random.Random(f"lists {seed}")
    return lambda history, shown: luck.sample(arms, world.slots)


def ranked(
    world: World, ranker: Ranker, messages: list[bytes], context: Callable = lambda *visit: None
) -> Serve:
    ranker.apply(messages)
    arms = catalogue(world)

    def serve(history: list[str], shown: list[str]) -> list[str]:
        viewer = {"history": history, "shown": shown, "context": context(history, shown)}
        return ranker.rank(EXPERIMENT, arms, world.slots, **viewer).arms

    return serve


def served_by_bandit(world: World, seed: int, viewers: range) -> Iterator[Trial]:
    learner, ranker = Learner(Settings(), seed), Ranker(seed)
    for first in range(0, len(viewers), VISITS_A_RANKING):
        serve = ranked(world, ranker, learner.publish())
        trials = list(visits(world, serve, viewers[first : first + VISITS_A_RANKING]))
        _, _, arms, clicks = zip(*trials, strict=True)
        learner.absorb(evidence_of(Labels.of(arms), np.array(clicks), world.slots))
        yield from trials


def logged(trials: Iterator[Trial]) -> Episodes:
    """Through a file, as a team's log would come. Each visit begins a second after the last."""
    log = pl.DataFrame(list(trials), ["session", "list", "arm", "click"], orient="row")
    seconds = pl.col("session") - pl.col("session").min() + pl.col("list")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.parquet")
        log.with_columns(ts=pl.from_epoch(seconds)).drop("list").write_parquet(path)
        return Episodes.of(read_log(path))


def contexts_of(states: State, embeddings: Floats) -> Iterator[dict[str, float]]:
    """All that a list policy is told: the state, and how lately each arm was clicked and shown."""
    count = len(states.shown)
    every_arm = np.tile(np.arange(1, len(embeddings)), (count, 1))
    repeats = states.arm_features(every_arm, embeddings)[..., DIMENSIONS:].reshape(count, -1)
    rows = np.hstack([states.features(embeddings), repeats]).tolist()
    names = list(map(str, range(len(rows[0]))))
    return (dict(compress(zip(names, row, strict=True), row)) for row in rows)


def evidence_of(arms: Labels, clicks: Mask, slots: int, contexts: Labels | None = None) -> Evidence:
    """From the trials of whole lists, and each list's context."""
    trials = len(clicks)
    nothing = Labels.of([""] * trials)
    shown = Trials(
        experiment=Labels.of([EXPERIMENT] * trials),
        arm=arms,
        segment=nothing,
        context=nothing if contexts is None else contexts[np.arange(trials) // slots],
        position=(np.arange(trials) % slots).astype(np.int16),
        ts_us=np.zeros(trials, np.int64),
        cohort=np.zeros(trials, np.uint8),
        viewer=np.zeros(trials, np.uint32),
        rank=no_advice(trials),
        relevance=no_advice(trials),
    )
    return Evidence(shown, shown[clicks], np.zeros(clicks.sum(), np.int64), 0, settled=True)


def bandit_messages(
    episodes: Episodes, experiment: ExperimentSettings, seed: int, embeddings: Floats | None = None
) -> list[bytes]:
    """What the worker publishes after the whole log."""
    contexts = None
    if experiment.is_linear:
        contexts = Labels.of(
            [
                msgspec.json.encode(context).decode()
                for part in np.array_split(np.arange(len(episodes.visit_of)), 100)
                for context in contexts_of(episodes.steps(part).state, embeddings)
            ]
        )
    arms = Labels(episodes.arms, episodes.codes - 1)
    learner = Learner(Settings(defaults=experiment), seed)
    learner.absorb(evidence_of(arms, episodes.clicked, episodes.slots, contexts))
    return learner.publish()


def linucb(world: World, episodes: Episodes, seed: int, policy: ListPolicy) -> Serve:
    embeddings = fit_viewer(episodes, seed=seed).simulator.embeddings

    def context(history: list[str], shown: list[str]) -> dict[str, float]:
        batch_of_one = State(*(window[None] for window in policy.state(history, shown)))
        return next(contexts_of(batch_of_one, embeddings))

    return ranked(world, Ranker(seed), bandit_messages(episodes, LINUCB, seed, embeddings), context)


def clicks_a_visit(world: World, serve: Serve, viewers: range) -> float:
    return sum(click for *_, click in visits(world, serve, viewers)) / len(viewers)


def contest(world: World, seed: int, logger: str, brief: bool) -> dict[str, float]:
    """Every policy meets the same viewers with the same luck, and none of them is in the log."""
    viewers = range(seed * 10**6, (seed + 1) * 10**6)
    in_the_log = viewers[: world.visits_logged]
    if logger == "thompson":
        episodes = logged(served_by_bandit(world, seed, in_the_log))
    else:
        episodes = logged(visits(world, at_random(world, seed), in_the_log))
    tried = try_methods(episodes, seed=seed)
    print(tried.doubt or f"saved {tried.chosen}: {tried.gains[tried.chosen]}", file=sys.stderr)
    thompson = bandit_messages(episodes, ExperimentSettings(), seed)
    entrants = {"random": at_random(world, seed), "thompson": ranked(world, Ranker(seed), thompson)}
    if not brief:
        entrants["linucb"] = linucb(world, episodes, seed, tried.policy)
    for name in [tried.chosen] if brief else tried.gains:
        ranker = Ranker(seed, list_policy=tried.lineup.entrants[name].policy)
        entrants[name] = ranked(world, ranker, thompson)
    new_viewers = viewers[-VISITS_SCORED:]
    clicks = {name: clicks_a_visit(world, serve, new_viewers) for name, serve in entrants.items()}
    clicks["trained"] = clicks[logger if tried.doubt else tried.chosen]
    if brief:
        clicks["forced"] = clicks.pop(tried.chosen)
    return clicks


def print_comparison(results: dict[str, dict[str, list[float]]], logger: str) -> None:
    rows = []
    for world, clicks in results.items():
        for policy, by_seed in clicks.items():
            gains = np.subtract(by_seed, clicks[logger]) / mean(clicks[logger])
            gain = f"{mean(gains):+.1%} ± {stdev(gains) / SEEDS**0.5:.1%}"
            rows.append([world, policy, f"{mean(by_seed):.2f}", gain])
    print_table(["environment", "policy", "clicks per visit", "over the log ± s.e."], rows, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--sardine", nargs="?", const="SlateRerank-Bored-v0", metavar="TASK", help="of sardine-rec"
    )
    parser.add_argument("--large", action="store_true", help="fatigue, with 1,000 arms")
    parser.add_argument("--bandit-log", action="store_true", help="and not random lists")
    parser.add_argument("--brief", action="store_true", help="score only the policy that leads")
    options = parser.parse_args()
    if not 0 <= options.first_seed <= 2**32 - SEEDS:
        parser.error(f"--first-seed must be from 0 to {2**32 - SEEDS}")

    logger = "thompson" if options.bandit_log else "random"
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(options.first_seed, options.first_seed + SEEDS):
        worlds = {"fatigue": Topics(seed, fatigue=True), "no_fatigue": Topics(seed, fatigue=False)}
        if options.large:
            worlds = {"large": ManyTopics(seed, fatigue=True)}
        if options.sardine:
            worlds = {"sardine": Sardine(options.sardine)}
        for name, world in worlds.items():
            clicks = contest(world, seed, logger, options.brief)
            print(
                f"{time.process_time():.0f} CPU-s, seed {seed}, {name}: {clicks}", file=sys.stderr
            )
            for policy, value in clicks.items():
                results[name][policy].append(value)

    if options.json:
        print_json({w: {p: round(mean(c), 4) for p, c in by.items()} for w, by in results.items()})
    else:
        print_comparison(results, logger)


if __name__ == "__main__":
    main()
