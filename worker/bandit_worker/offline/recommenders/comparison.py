"""Scores a model on feedback that it was not fitted on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask
from bandit_worker.errors import BanditError
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.interface import Rater
from bandit_worker.offline.recommenders.models import model_named
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.offline.recommenders.sparse import row_sizes
from bandit_worker.offline.recommenders.validation import Episode

Split = Literal["time", "viewer", "item", "random"]

_VIEWERS_THAT_CHOOSE = 3000


@dataclass(frozen=True)
class Figures:
    """A margin is half a 95% interval, between viewers; None with only one."""

    mae: float | None
    rmse: float | None
    precision: float
    recall: float
    ranking_score: float
    gain: float  # popularity's ranking score, less this one
    precision_margin: float | None
    recall_margin: float | None
    ranking_score_margin: float | None
    gain_margin: float | None


@dataclass(frozen=True)
class Exam:
    """The data to fit on, and for each viewer with held-out rows, what is known and what is not."""

    training: Dataset
    episodes: list[Episode]
    offered: Mask | None = None  # the items that compete; by default all

    @classmethod
    def split(cls, data: Dataset, by: Split, test_share: float, seed: int = 0) -> Exam:
        if not 0 < test_share < 1:
            raise BanditError(f"--test-share must be above 0 and below 1, not {test_share}")
        random, offered = np.random.default_rng(seed), None
        held_out = _last(np.arange(len(data.rows)), len(data.rows), test_share)
        if by == "random":
            random.shuffle(held_out)
        elif by == "viewer":
            order, sizes = np.argsort(data.rows.user, kind="stable"), np.bincount(data.rows.user)
            place = np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)
            held_out[order] = _last(place, sizes.repeat(sizes), test_share)
            # Or a table of short histories would have nothing held out.
            held_out[order[sizes.cumsum()[sizes > 1] - 1]] = True
        elif by == "item":
            offered = _last(random.permutation(len(data.items)), len(data.items), test_share)
            held_out = offered[data.rows.item]
        training = data[~held_out]
        if not training.rows.liked.any():
            raise BanditError("no like is left to learn from; lower --test-share or --liked-from")
        known, nothing = training.pairs.by_user(), data.rows[:0]
        later = data.rows[held_out].by_user()
        episodes = [Episode(known.get(user, nothing), later[user]) for user in later]
        return cls(training, episodes, offered)

    def of_returning_viewers(self) -> Exam:
        return replace(self, episodes=[each for each in self.episodes if each.before.liked.any()])

    def grade(self, name: str, top: int = 10, *, raw: bool = False, seed: int = 0) -> Figures:
        """As served, the model's multipliers weigh popularity, which stands in for the bandit.

        `raw` ranks by its own scores of the whole history.
        """
        if not any(len(episode.new_likes) for episode in self.episodes):
            raise BanditError(
                "the held-out rows have no new like to find; try --split random, "
                "a larger --test-share or a lower --liked-from"
            )
        popularity = row_sizes(self.training.fans) + 1.0
        served = None if raw else Recommender.fit(name, self.training, seed)
        model = served.model if served else model_named(name).fit(self.training)

        def scores(viewer: Feedback) -> Floats:
            if not viewer.liked.any():
                return popularity
            if served is None:
                return model.scores(viewer)
            return popularity * served.multipliers(viewer.likes, np.arange(len(popularity)))

        mae = rmse = None
        if self.training.rated and isinstance(model, Rater):
            errors = self._rating_errors(model)
            mae, rmse = float(np.abs(errors).mean()), float(np.sqrt(np.square(errors).mean()))
        hits, slots, ranks, likes = self._tallies(scores, popularity, top)
        usual_ranks = self._tallies(lambda _: popularity, popularity, top)[2]
        ratios = (hits, slots), (hits, likes), (ranks, likes), (usual_ranks - ranks, likes)
        means, margins = zip(*(_ratio(*pair) for pair in ratios), strict=True)
        return Figures(mae, rmse, *means, *margins)

    def _rating_errors(self, model: Rater) -> Floats:
        scale = self.training.rows.rating.min(), self.training.rows.rating.max()
        return np.concatenate(
            [
                model.ratings(before, after.item).clip(*scale) - after.rating
                for before, after in self.episodes
            ]
        )

    def _tallies(
        self, scores: Callable[[Feedback], Floats], popularity: Floats, top: int
    ) -> Floats:
        """For each viewer: hits, slots, the sum of their likes' relative ranks, and those likes."""
        tallies = []
        for episode in self.episodes:
            viewer, wanted = episode.before, episode.new_likes
            if len(wanted) == 0:
                continue
            rivals = np.ones(len(popularity), bool) if self.offered is None else self.offered.copy()
            rivals[viewer.likes] = False
            # Complex numbers sort by their real part, and then by the imaginary one.
            better, tied = _standing(scores(viewer) + 1j * popularity, rivals, wanted)
            # Items that still tie share their places, so the order of the file favours no model.
            hits = ((top - better) / tied).clip(0, 1).sum()
            ranks = (better + (tied + 1) / 2) / rivals.sum()
            tallies.append((hits, min(top, rivals.sum()), ranks.sum(), len(wanted)))
        return np.array(tallies).T


def best_model(
    data: Dataset, names: Sequence[str], seed: int = 0, on_model: Callable[[], None] = lambda: None
) -> tuple[str, Figures]:
    """The one with the best ranking score as served, on each viewer's last fifth."""
    exam = Exam.split(data, "viewer", 0.2).of_returning_viewers()
    episodes = [episode for episode in exam.episodes if len(episode.new_likes)]
    if not episodes:
        raise BanditError("no viewer has a new like in their last fifth, so name a --model")
    sample = np.random.default_rng(seed).permutation(len(episodes))[:_VIEWERS_THAT_CHOOSE]
    exam, graded = replace(exam, episodes=[episodes[row] for row in sample]), {}
    for name in names:
        graded[name] = exam.grade(name, seed=seed)
        on_model()
    return min(graded.items(), key=lambda pair: pair[1].ranking_score)


def _last(place: Ints, count: Ints | int, share: float) -> Mask:
    return place >= np.maximum(np.round(count * (1 - share)), 1)  # type: ignore[no-any-return]


def _standing(scores: np.ndarray, rivals: Mask, wanted: Ints) -> tuple[Ints, Ints]:
    """How many of the rivals beat each wanted item, and how many equal it."""
    ladder = np.sort(scores[rivals])
    below, up_to = (np.searchsorted(ladder, scores[wanted], side) for side in ("left", "right"))
    return len(ladder) - up_to, up_to - below


def _ratio(above: Floats, below: Floats) -> tuple[float, float | None]:
    ratio = float(above.sum() / below.sum())
    if len(above) == 1:
        return ratio, None
    return ratio, float(
        1.96 * (above - ratio * below).std(ddof=1) * len(above) ** 0.5 / below.sum()
    )
