"""What Model's calls cost in CPU time, beside a plain NumPy sort of as many numbers.

    python benchmarks/learning.py [--hours 48]

Exits with 1 if a refit takes over a second.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from time import process_time

import numpy as np

from bandit_worker.arrays import Labels
from bandit_worker.cli.output import print_table
from bandit_worker.clock import SECOND_US
from bandit_worker.events.advice import rank_codes, relevance_codes
from bandit_worker.events.evidence import Evidence, Trials
from bandit_worker.learning.model import Model
from bandit_worker.settings import Settings

BATCH = 99_990
BATCHES = 60
LONGEST_REFIT_S = 1.0
SHAPES = [  # arms, slots, segments, and the values of each of three features
    (20, 3, 1, 0),
    (1000, 1, 1, 0),
    (1000, 10, 1, 0),
    (1000, 10, 20, 0),
    (1000, 10, 1, 10),
    (10_000, 10, 1, 0),
    (100_000, 1, 1, 0),
    (100_000, 10, 1, 0),
]


def batch(
    number: int, batch_us: int, arms: list[str], slots: int, segments: int, values: int
) -> Evidence:
    """Every cell is as likely as any other, which is the costliest traffic."""
    rng, zeros = np.random.default_rng(number), np.zeros(BATCH, np.int32)
    names = [f"segment-{n}" for n in range(segments)] if segments > 1 else [""]
    ts_us = 1_750_000_000 * SECOND_US + number * batch_us + np.arange(BATCH) * batch_us // BATCH
    viewers = list(product(range(values), repeat=3))
    contexts = [f'{{"a":"{a}","b":"{b}","c":"{c}"}}' for a, b, c in viewers] or [""]
    shown = Trials(
        experiment=Labels(["home"], zeros),
        arm=Labels(arms, rng.integers(len(arms), size=BATCH)),
        segment=Labels(names, rng.integers(segments, size=BATCH)),
        context=Labels(contexts, rng.integers(len(contexts), size=BATCH // slots).repeat(slots)),
        position=(np.arange(BATCH) % slots).astype(np.int16),
        ts_us=ts_us,
        cohort=rng.integers(64, size=BATCH, dtype=np.uint8),
        viewer=rng.integers(1, 10**6, BATCH // slots, np.uint32).repeat(slots),
        rank=rank_codes(1.0 * rng.integers(100, size=BATCH)),
        relevance=relevance_codes(rng.lognormal(0, 0.5, BATCH)),
    )
    taste = 1.0
    for feature in np.array(viewers).T:  # each matters, so that none can be left out
        taste = taste * (1 + (feature[shown.context.codes] + shown.arm.codes) % 2)
    clicked = shown[rng.random(BATCH) < 0.04 * taste / (1 + shown.position)]
    delay_us = rng.integers(5 * SECOND_US, size=len(clicked))
    return Evidence(shown, clicked, delay_us, int(ts_us[-500]))


def seconds(work: Callable[[], object]) -> float:
    began = process_time()
    work()
    return process_time() - began


def measure(hours: float, arms: int, slots: int, segments: int, values: int) -> list[float]:
    model, names = Model(Settings(), seed=0), [f"arm-{n}" for n in range(arms)]
    absorbing, sorting, believing, summarizing = [], [], [], []
    for number in range(BATCHES):
        evidence = batch(
            number, int(hours * 3600 * SECOND_US / BATCHES), names, slots, segments, values
        )
        absorbing.append(seconds(partial(model.absorb, evidence)))
        sorting.append(seconds(np.random.default_rng(number).random(BATCH).argsort))
        if number >= BATCHES - 5:
            believing.append(seconds(partial(model.beliefs, "home")))
            summarizing.append(seconds(partial(model.summary, "home")))
    return [
        np.mean(absorbing) / BATCH * 1e6,
        sum(absorbing) / sum(sorting),
        np.mean(believing) * 1e3,
        np.mean(summarizing) * 1e3,
        sum(map(len, model.dump().values())) / 1e6,
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hours", type=float, default=48, help="of event time")
    hours = parser.parse_args().hours
    figures = {shape: measure(hours, *shape) for shape in SHAPES}
    headers = ["arms x slots x segments x values", "absorb, µs a trial", "against a sort"]
    headers += ["refit, ms", "summary, ms", "stored, MB"]
    rows = [
        [
            f"{arms:,} x {slots} x {segments} x {3 * values}",
            *(f"{figure:,.{2 * (figure < 10)}f}" for figure in own),
        ]
        for (arms, slots, segments, values), own in figures.items()
    ]
    print_table(headers, rows)
    return int(max(own[2] for own in figures.values()) > LONGEST_REFIT_S * 1e3)


if __name__ == "__main__":
    sys.exit(main())
