"""Do priors from headlines predict the clicks of arms that were never shown?

    python benchmarks/text_priors.py upworthy.csv.gz

The file is the Upworthy Research Archive, an arm a row. A fifth of the tests are held out whole:
the latest, or any. The shuffled runs deal the headlines to the wrong arms, and should fall back.
"""

import argparse

import numpy as np
import polars as pl
from scipy.stats import betabinom

from bandit_worker.cli.output import print_table
from bandit_worker.learning.inference.prior import USUAL_CLICK_RATE, pooled_prior
from bandit_worker.offline.recommenders.priors import text_priors
from bandit_worker.offline.recommenders.text import Catalogue


def measure(arms, held_out_tests, dated):
    is_new = pl.col("clickability_test_id").is_in(held_out_tests.implode())
    known, new = arms.filter(~is_new), arms.filter(is_new)
    counts = {arm: (n, c) for arm, n, c in known.select("arm", "impressions", "clicks").iter_rows()}
    found = text_priors(Catalogue(dict(arms.select("arm", "headline").iter_rows()), dated), counts)
    pooled = pooled_prior(*np.array(list(counts.values()), float).T, USUAL_CLICK_RATE).prior
    trials, clicks = new["impressions"].to_numpy(), new["clicks"].to_numpy()

    def figures(priors):
        mean, strength = np.array([prior[:2] for prior in priors]).T
        loss = -(clicks @ np.log(mean) + (trials - clicks) @ np.log1p(-mean)) / trials.sum()
        counts = betabinom(trials, mean * strength, (1 - mean) * strength)
        covered = np.abs(counts.cdf(clicks) - counts.pmf(clicks) / 2 - 0.5) < 0.45
        return [
            f"{loss:.6f}",
            f"{-counts.logpmf(clicks).mean():.3f}",
            f"{covered.mean():.1%}",
            f"{np.median(strength):.0f}",
        ]

    given = [found.priors.get(arm, pooled) for arm in new["arm"]]
    yield ["pooled", *figures([pooled] * len(new))]
    yield ["text" if found.text_helps else "fell back", *figures(given)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upworthy")
    arms = pl.read_csv(parser.parse_args().upworthy).sort("test_week", "clickability_test_id")
    arms = arms.with_columns(arm=pl.int_range(pl.len()).cast(pl.String))
    tests = arms["clickability_test_id"].unique(maintain_order=True)
    latest, any_fifth = tests.tail(len(tests) // 5), tests.sample(len(tests) // 5, seed=0)
    shuffled = arms.with_columns(pl.col("headline").shuffle(seed=0))
    runs = {
        "by time": (arms, latest, True),
        "by test": (arms, any_fifth, False),
        "by time, shuffled": (shuffled, latest, True),
        "by test, shuffled": (shuffled, any_fifth, False),
    }
    print_table(
        ["split", "prior", "log-loss a trial", "log-loss an arm", "in 90% interval", "strength"],
        ([split, *row] for split, run in runs.items() for row in measure(*run)),
        text_columns=2,
    )


if __name__ == "__main__":
    main()
