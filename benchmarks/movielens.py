"""Recommenders on MovieLens 100K, against reference figures.

    python benchmarks/movielens.py ml-100k.inter

Ranking follows Zhou et al. 2007: ratings of 3 and more are links, and a tenth of them are held
out at random. Ratings are scored on random fifths. Exits with 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from bandit_worker.cli.output import print_table
from bandit_worker.offline.recommenders.comparison import Exam
from bandit_worker.offline.recommenders.reading import read_dataset

COLUMNS = {
    "user": "user_id:token",
    "item": "item_id:token",
    "rating": "rating:float",
    "ts": "timestamp:float",
}
REFERENCE_RANKING_SCORES = {"popularity": 0.139, "bipartite": 0.106}
TOLERANCE = 0.005
RATERS = ["biases", "user-knn", "item-knn", "linear", "hybrid"]
TARGET_RMSE = 0.94
SPLITS = 5


def means(data, name, test_share, figures):
    exams = (Exam.split(data, "random", test_share, seed) for seed in range(SPLITS))
    grades = [exam.grade(name, raw=True) for exam in exams]
    return [np.mean([getattr(grade, figure) for grade in grades]) for figure in figures]


def show(headers, results):
    print_table(headers, ([name, *(f"{x:.4f}" for x in row)] for name, row in results.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings", type=Path)
    data, _ = read_dataset(parser.parse_args().ratings, COLUMNS, liked_from=3)
    links = data[data.rows.liked]
    ranks = {
        name: [*means(links, name, 0.1, ["ranking_score", "recall"]), reference]
        for name, reference in REFERENCE_RANKING_SCORES.items()
    }
    show(["model", "ranking score", "recall@10", "reference"], ranks)
    errors = {name: means(data, name, 0.2, ["rmse", "mae"]) for name in RATERS}
    show(["model", "RMSE", "MAE"], errors)
    agrees = all(abs(ours - reference) <= TOLERANCE for ours, _, reference in ranks.values())
    return 0 if agrees and min(rmse for rmse, _ in errors.values()) <= TARGET_RMSE else 1


if __name__ == "__main__":
    sys.exit(main())
