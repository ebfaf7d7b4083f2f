"""Whether the figures that people read can be trusted: lift, intervals and chance best.

    python benchmarks/honesty.py

Exits with 1 if one misses its target.
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from bandit_worker.arrays import Labels
from bandit_worker.cli.output import print_table
from bandit_worker.clock import DAY_US, SECOND_US
from bandit_worker.events.advice import no_advice
from bandit_worker.events.evidence import VIEWER_GROUPS, Trials
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.lift import Cohorts
from bandit_worker.offline.simulation.playing import EXPERIMENT, Bandit, play
from bandit_worker.offline.simulation.scenario import Scenario
from bandit_worker.settings import Settings

MOST_FALSE_LIFTS, LEAST_COVERAGE, LEAST_RIGHT_CALLS = 0.05, 0.85, 0.85
HOUR_US = 3600 * SECOND_US
USERS = 20_000
TWO_DAYS = {"duration": "2d", "requests": 57_600, "refreshes": 192, "spread": 0.4}
FEED = TWO_DAYS | {"slots": [1, 0.6, 0.35], "arm_lifetime": "1d"}
WORLDS = {
    "still": Scenario(**TWO_DAYS, click_rate=0.04),
    "a daily swing": Scenario(**TWO_DAYS, click_rate=0.04, daily_swing=3),
    "arms last a day": Scenario(**FEED, click_rate=0.04),
    "the same, with a swing": Scenario(**FEED, click_rate=0.04, daily_swing=3),
    "the same, ageing": Scenario(**FEED, click_rate=0.08, halves_in="4h"),
    "the same, with both": Scenario(**FEED, click_rate=0.08, halves_in="4h", daily_swing=3),
    "arms swap rates twice a day": Scenario(**TWO_DAYS, click_rate=0.04, change_every="12h"),
}


def hours_until_significant(lift: float, trials_an_hour: int, seed: int) -> float:
    """A week, read every hour. A tenth of the users are held out, and users differ and return."""
    rng, cohorts, zeros = np.random.default_rng(seed), Cohorts(), np.zeros(trials_an_hour, int)
    keenness, held_out = rng.gamma(2, 0.5, USERS), rng.random(USERS) < 0.1
    cohort = rng.integers(VIEWER_GROUPS, size=USERS) + VIEWER_GROUPS * held_out
    blank, none = Labels.blank(trials_an_hour), no_advice(trials_an_hour)
    for hour in range(1, 7 * 24 + 1):
        user, now_us = rng.integers(USERS, size=trials_an_hour), hour * HOUR_US
        level = 0.04 * 3 ** (np.sin(2 * np.pi * hour / 24) / 2)
        chance = level * keenness[user] * np.where(held_out[user], 1, 1 + lift)
        shown = Trials(*[blank] * 4, zeros, zeros + now_us, cohort[user], zeros, none, none)
        now = Present(now_us, now_us, True, HOUR_US // 2, 7 * DAY_US, 7 * DAY_US)
        cohorts.absorb(shown, shown[rng.random(trials_an_hour) < chance], now)
        if (found := cohorts.lift()) and not found.low <= 0 <= found.high:
            return hour
    return np.inf


def readings(scenario: Scenario, seed: int) -> np.ndarray:
    """Read every hour. For arms, leaders and calls in turn: how many, and how many were right."""
    agent, counts = Bandit(Settings(), seed), np.zeros(6)
    for refresh, reaction in enumerate(play(scenario, agent, seed), 1):
        if refresh % 4:
            continue
        truth = dict(zip(reaction.on_offer, reaction.rates[0], strict=True))
        arms = agent.learner.model.report(EXPERIMENT).arms
        covered = [arm.low <= truth[arm.arm] <= arm.high for arm in arms if arm.arm in truth]
        right = [truth.get(arm.arm) == max(truth.values()) for arm in arms if arm.chance_best > 0.9]
        counts += [len(covered), sum(covered), 1, covered[0], len(right), sum(right)]
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=8, help="for each world")
    parser.add_argument("--runs", type=int, default=500, help="of each test of lift")
    args, lifts, worlds, missed = parser.parse_args(), [], [], False
    with ProcessPoolExecutor() as pool:
        for lift, trials in [(0, 100), (0, 1000), (0, 10_000), (0.1, 10_000)]:
            run = partial(hours_until_significant, lift, trials)
            hours = np.array(list(pool.map(run, range(args.runs), chunksize=20)))
            called = np.isfinite(hours).mean()
            missed |= lift == 0 and called > MOST_FALSE_LIFTS
            median = f"{np.median(hours):.0f}" if called > 0.5 else ""
            lifts.append([f"{lift:.0%}", f"{trials:,}", f"{called:.1%}", median])
        for name, scenario in WORLDS.items():
            counts = sum(pool.map(partial(readings, scenario), range(args.seeds)))
            arms, leaders, calls = counts[1::2] / np.maximum(counts[::2], 1)
            missed |= arms < LEAST_COVERAGE or (counts[4] > 0 and calls < LEAST_RIGHT_CALLS)
            worlds.append(
                [name, f"{arms:.0%}", f"{leaders:.0%}", f"{calls:.0%} of {counts[4]:.0f}"]
            )
    print_table(["true lift", "trials an hour", "ever significant", "median hours"], lifts)
    print_table(["world", "arms covered", "the leader", "calls above 90% that are right"], worlds)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
