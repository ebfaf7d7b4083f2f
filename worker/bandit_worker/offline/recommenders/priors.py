"""Priors for new arms, from what was learned about arms with similar text.

A ridge regression of click rates on TF-IDF vectors weighs each known arm by the words that it
shares with the new one. Arms held out from it decide how far it is trusted, if at all. They also
decide whether segments lean differently toward those words.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaln

from bandit_worker.arrays import Floats, Ints, Table
from bandit_worker.controls import ArmPrior
from bandit_worker.learning.inference.prior import USUAL_CLICK_RATE, pooled_prior
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.reports.report import Report
from bandit_worker.offline.recommenders.leanings import Counts, LeaningTest, Segments
from bandit_worker.offline.recommenders.relational import rates_by_class
from bandit_worker.offline.recommenders.text import Catalogue, text_vectors

FEWEST_ARMS = 10
MOST_ARMS = 50_000  # the catalogue's last are used
_FOLDS = 5
_RIDGES = (30, 10, 3, 1, 0.3, 0.1, 0.03)
_SHAPES = 2 ** np.arange(-3, 7.1, 0.25)  # a prior's worth in clicks
_STANDARD_ERRORS = 2  # by which text must beat the pooled prior


@dataclass(frozen=True)
class KnownArms(Table):
    trials: Floats
    clicks: Floats
    text: csr_array

    def pooled(self) -> ArmPrior:
        return pooled_prior(self.trials, self.clicks, USUAL_CLICK_RATE).prior

    def log_likelihoods(self, mean: Floats, shape: float) -> Floats:
        """Of each arm's counts, under a Beta prior that is worth `shape` clicks."""
        prior = Rates.around(mean, shape / mean)
        after = prior.after(self.trials, self.clicks)
        likelihoods: Floats = betaln(after.alpha, after.beta) - betaln(prior.alpha, prior.beta)
        return likelihoods

    def log_loss(self, mean: Floats) -> float:
        """For a trial of the average arm."""
        rate = self.clicks / self.trials
        return float(-np.mean(rate * np.log(mean) + (1 - rate) * np.log1p(-mean)))


@dataclass(frozen=True)
class Forecast:
    """Held-out arms' predicted click rates, and how well they did."""

    shape: float
    log_likelihoods: Floats
    log_loss: float

    @classmethod
    def judge(cls, arms: KnownArms, mean: Floats) -> Forecast:
        totals = np.array([arms.log_likelihoods(mean, shape).sum() for shape in _SHAPES])
        # The weak end of the 95% likelihood interval: a few lucky arms justify little.
        shape = float(_SHAPES[np.argmax(totals >= totals.max() - 2)])
        return cls(shape, arms.log_likelihoods(mean, shape), arms.log_loss(mean))

    def beats(self, other: Forecast) -> bool:
        gains = self.log_likelihoods - other.log_likelihoods
        clearly = gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
        return bool(clearly) and self.log_loss < other.log_loss


@dataclass(frozen=True)
class TextPriors:
    known_arms: int
    new_arms: int
    text_helps: bool
    text_log_loss: float | None  # on held-out arms; None if there are too few
    pooled_log_loss: float | None
    priors: dict[str, ArmPrior]  # a new arm that is left out keeps the pooled prior
    segments: LeaningTest | None = None  # None unless there are segments to test


def counts_of(report: Report) -> dict[str, tuple[float, float]]:
    """The trials and clicks behind each posterior. Earlier priors are no evidence, and stay out."""
    return {
        arm.arm: (arm.effective_trials, min(arm.effective_clicks, arm.effective_trials))
        for arm in report.arms
        if arm.effective_trials > 0
    }


def text_priors(
    catalogue: Catalogue, counts: Counts, by_segment: Mapping[str, Counts] = {}
) -> TextPriors:
    """Priors for the catalogue's arms that have no `counts` of trials and clicks."""
    names = [arm for arm in catalogue.texts if arm in counts][-MOST_ARMS:]
    new = [arm for arm in catalogue.texts if arm not in counts]
    if len(names) < FEWEST_ARMS:
        return TextPriors(len(names), len(new), False, None, None, {})
    text = text_vectors([catalogue.texts[arm] for arm in names + new])
    trials, clicks = np.array([counts[arm] for arm in names], float).T
    known, new_text = KnownArms(trials, clicks, text[: len(names)]), text[len(names) :]

    folds = [(known[fit], known[held], held) for fit, held in _folds(len(known), catalogue.dated)]
    held_out = known[np.concatenate([rows for *_, rows in folds])]
    means = [np.full(len(held), fit.pooled().mean) for fit, held, _ in folds]
    pooled = Forecast.judge(held_out, np.concatenate(means))
    forecasts = {
        ridge: Forecast.judge(
            held_out, np.concatenate([_predict(fit, held.text, ridge) for fit, held, _ in folds])
        )
        for ridge in _RIDGES
    }
    ridge, best = max(forecasts.items(), key=lambda pair: pair[1].log_likelihoods.sum())

    priors = {}
    if (helps := best.beats(pooled)) and new:
        # Text stranger than that of the held-out arms earns less of the strength that they showed.
        usual = np.concatenate([_familiarity(fit, held.text) for fit, held, _ in folds]).mean()
        trust = (_familiarity(known, new_text) / usual).clip(0, 1)
        shape = 1 / (trust / best.shape + (1 - trust) / pooled.shape)
        mean = _predict(known, new_text, ridge)
        priors = {
            new[row]: ArmPrior(float(mean[row]), float(shape[row] / mean[row]))
            for row in np.flatnonzero(trust)
        }
    test, strength = None, known.pooled().strength
    if segments := Segments.of(by_segment, names, known.text):
        test = segments.test(_folds(len(known), catalogue.dated), strength)
        familiar = np.flatnonzero(_familiarity(known, new_text))
        if test.helps and len(familiar):
            leanings = segments.leanings(new_text[familiar], strength, test.ridge)
            for row, own in zip(familiar, leanings, strict=True):
                priors[new[row]] = priors.get(new[row], known.pooled())._replace(leanings=own)
    return TextPriors(len(names), len(new), helps, best.log_loss, pooled.log_loss, priors, test)


def _folds(count: int, dated: bool) -> Iterator[tuple[Ints, Ints]]:
    """Rows to fit on and rows to hold out. With dates, only the past predicts the future.

    Folds are runs of neighbours, so that variants of one story do not vouch for each other.
    """
    rows = np.arange(count)
    for held in np.array_split(rows[count // 2 :] if dated else rows, _FOLDS):
        yield rows[: held[0]] if dated else np.delete(rows, held), held


def _predict(known: KnownArms, text: csr_array, ridge: float) -> Floats:
    counts = known.trials[:, None], known.clicks[:, None]
    return rates_by_class(*counts, known.text, text, known.pooled().strength, ridge)[:, 0]


def _familiarity(known: KnownArms, text: csr_array) -> Floats:
    """The share of each text's weight that is on terms which known arms have."""
    share: Floats = text.power(2) @ (known.text.sum(axis=0) > 0)
    return share
