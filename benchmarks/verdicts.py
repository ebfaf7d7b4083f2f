"""Headline tests under `winner_at`: how many end, how many wrongly, and the clicks that they cost.

    python -m benchmarks.verdicts [--upworthy FILE]

FILE is a CSV from the Upworthy Research Archive. Each test runs through `Learner` and `Ranker`, and
its verdict is checked at every refresh.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from tests.experiments.headlines import run_tests


def upworthy_rates(path: Path, tests: int, seed: int) -> list[np.ndarray]:
    arms = pl.read_csv(path, columns=["clickability_test_id", "impressions", "clicks"])
    rates = arms.group_by("clickability_test_id", maintain_order=True).agg(
        rates=pl.col("clicks") / pl.col("impressions")
    )["rates"]
    usable = rates.filter((rates.list.len() > 1) & (rates.list.max() > 0))
    return [own.to_numpy() for own in usable.sample(tests, seed=seed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upworthy", type=Path, metavar="FILE")
    parser.add_argument("--tests", type=int, default=200)
    parser.add_argument("--impressions", type=int, nargs="+", default=[20_000, 100_000])
    parser.add_argument("--refreshes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    # The hardest case: every other arm is only just too far below the best.
    worlds = {"all 6% below the best": [np.array([0.0141, 0.015, 0.0141, 0.0141])] * args.tests}
    if args.upworthy:
        worlds = {"upworthy": upworthy_rates(args.upworthy, args.tests, args.seed)} | worlds
    for name, rates in worlds.items():
        for impressions in args.impressions:
            for policy in ("thompson", "random"):
                ended = run_tests(rates, impressions, args.refreshes, args.seed, policy=policy)
                print(
                    f"{name}, {impressions:,} impressions, {policy}: {ended.decided} decided, "
                    f"{ended.wrong} wrongly; {ended.lost / len(rates):.1f} clicks lost per test",
                    flush=True,
                )


if __name__ == "__main__":
    main()
