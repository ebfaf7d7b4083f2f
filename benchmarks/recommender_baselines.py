"""Four recommenders against their baselines, on MovieLens.

    python benchmarks/recommender_baselines.py ml-latest-small

`maxent` must find each viewer's last like. The others must judge a fifth of the films, which
nobody has rated yet, by their titles and genres.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from bandit_worker.cli.output import print_table
from bandit_worker.learning.inference.prior import USUAL_CLICK_RATE, pooled_prior
from bandit_worker.offline.recommenders.comparison import Exam
from bandit_worker.offline.recommenders.models.clusters import Clusters
from bandit_worker.offline.recommenders.reading import read_dataset
from bandit_worker.offline.recommenders.relational import rates_by_class

COLUMNS = {"user": "userId", "item": "movieId", "ts": "timestamp"}
RIDGE = 3.0


def show(exam, names):
    rows = []
    for name in names:
        raw, served = (exam.grade(name, raw=raw) for raw in (True, False))
        recalls = (f"{each.recall:.3f} ± {each.recall_margin:.3f}" for each in (raw, served))
        rows.append([name, *recalls, f"{raw.ranking_score:.3f}", f"{served.ranking_score:.3f}"])
    print_table(["model", "recall@10", "as served", "ranking score", "as served"], rows)


def log_losses(exam):
    """Of a rating of the average new film being a like. The viewers' classes are their clusters."""
    known = exam.training
    viewer_class = Clusters.fit(known).membership(known.likes).argmax(axis=1)
    trials, clicks = np.zeros((2, len(known.items), viewer_class.max() + 1))
    np.add.at(trials, (known.rows.item, viewer_class[known.rows.user]), 1)
    np.add.at(clicks, (known.rows.item, viewer_class[known.rows.user]), known.rows.liked)
    overall = trials.sum(axis=1, keepdims=True), clicks.sum(axis=1, keepdims=True)
    pooled = pooled_prior(*(count[:, 0] for count in overall), USUAL_CLICK_RATE).prior
    by_text = rates_by_class(*overall, known.text, known.text, pooled.strength, RIDGE)
    rates = {
        "pooled": np.full(trials.shape, pooled.mean),
        "by class": rates_by_class(
            trials, clicks, known.text, 0 * known.text, pooled.strength, 1e6
        ),
        "by attribute": np.broadcast_to(by_text, trials.shape),
        "relational": rates_by_class(
            trials, clicks, known.text, known.text, pooled.strength, RIDGE
        ),
    }
    new = type(known.rows).concatenate([episode.after for episode in exam.episodes])
    weights = 1 / np.bincount(new.item)[new.item]
    for name, table in rates.items():
        chance = table[new.item, viewer_class[new.user]]
        losses = -np.log(np.where(new.liked, chance, 1 - chance))
        yield name, f"{np.average(losses, weights=weights):.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with ratings.csv and movies.csv")
    folder = parser.parse_args().folder
    data, _ = read_dataset(
        folder / "ratings.csv", COLUMNS, catalogue=folder / "movies.csv", liked_from=4
    )
    likes = replace(data[data.rows.liked], kind="likes")
    show(Exam.split(likes, "viewer", 1e-9), ["popularity", "mdp", "maxent"])
    new_items = Exam.split(data, "item", 0.2).of_returning_viewers()
    show(new_items, ["popularity", "tfidf", "text-ease", "text-factors"])
    print_table(["prior", "log loss"], log_losses(new_items))


if __name__ == "__main__":
    main()
