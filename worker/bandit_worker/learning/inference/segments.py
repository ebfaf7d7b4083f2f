"""Each segment's click rates, shrunk toward what the other segments say about the arm.

A rate is the segment's level x the arm's general rate x the segment's taste for the arm. Tastes
vary around 1, by an amount that is fitted: where segments agree, they share everything.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bandit_worker.arrays import Floats, Ints, Mask, Table, distinct, run_starts, sum_by
from bandit_worker.learning.inference.exploration import Outlook
from bandit_worker.learning.inference.prior import chances
from bandit_worker.learning.inference.rates import Rates
from bandit_worker.learning.state.cells import Places

_TASTE_SPREADS = np.array([0.02, 0.07, 0.12, 0.2, 0.3, 0.45, 0.7, 1.1, 2.0])
SEGMENT_ODDS = np.array([4, 2, 2, 2, 2, 1, 1, 0.5, 0.25])  # of each, before any count
_ROUNDS = 4
_PAIRS_FITTED = 2000
_LEVEL_CLICKS = 3.0  # what the belief that a segment clicks as much as the others is worth


@dataclass(frozen=True)
class Pairs(Table):
    """Corrected counts for each segment and arm, in that order. No segment is a segment too."""

    segment: Ints
    arm: Ints
    trials: Floats
    clicks: Floats
    pending: Floats

    @classmethod
    def of(cls, places: Places, trials: Floats, clicks: Floats, pending: Floats) -> Pairs:
        starts = np.flatnonzero(_pair_starts(places))
        counts = (np.add.reduceat(column, starts) for column in (trials, clicks, pending))
        return cls(places.segment[starts], places.arm[starts], *counts)

    def including(self, arms: Ints) -> Pairs:
        """With a row, empty if need be, for each of `arms` in every segment."""
        width = int(max(self.arm.max(), arms.max(initial=0))) + 1
        segments, _ = distinct(self.segment + 1)
        added = (segments[:, None] * width + arms).ravel()
        keys, row = distinct(np.concatenate([(self.segment + 1) * width + self.arm, added]))
        own = row[: len(self)]
        counts = (sum_by(own, c, len(keys)) for c in (self.trials, self.clicks, self.pending))
        return Pairs(keys // width - 1, keys % width, *counts)


@dataclass(frozen=True)
class Tastes:
    pairs: Pairs
    level: Floats  # for each pair: how much its segment clicks, against all viewers
    variance: float  # of tastes
    leaning: Floats | float = 1.0  # for each pair: the taste that a prior expects

    @classmethod
    def fit(cls, pairs: Pairs, prior: Rates, spread_odds: Floats = SEGMENT_ODDS) -> Tastes:
        chance = chances(_spread_evidence(pairs, prior) + np.log(spread_odds))
        variance, segment = float(chance @ _TASTE_SPREADS**2), pairs.segment + 1
        level, rate, _ = _two_way(segment, pairs.arm, pairs.trials, pairs.clicks, prior, variance)
        # Levels must average 1, or arms with counts would move against those with only a prior.
        weight = pairs.trials * rate[pairs.arm] + 1e-100
        return cls(pairs, level[segment] * weight.sum() / (weight @ level[segment]), variance)

    @cached_property
    def share(self) -> Floats:
        """For each pair, its segment's share of the traffic."""
        segment = self.pairs.segment + 1
        traffic = sum_by(segment, self.pairs.trials + self.pairs.pending) + 1
        return (traffic / traffic.sum())[segment]  # type: ignore[no-any-return]

    @property
    def own_variance(self) -> Floats:
        """The taste of a segment with nearly all traffic is already in the prior's spread."""
        return self.variance * (1 - self.share**2)

    def rates(self, prior: Rates) -> Rates:
        """For each pair, as if its segment clicked as much as all viewers do."""
        trials, clicks = self.pairs.trials * self.level, self.pairs.clicks
        mean, alpha = _from_the_others(
            self.pairs.arm, trials * self.leaning, clicks, prior, self.variance
        )
        # A leaning may be wrong by half, so that counts overcome it even where tastes agree.
        mean, variance = mean * self.leaning, self.own_variance + np.log(self.leaning) ** 2 / 4
        shape = 1 / (1 / alpha + variance * (1 + 1 / alpha))
        return Rates.around(mean, shape / mean).after(trials, clicks)

    def factors(self, prior: Rates) -> Floats:
        """Each pair's rate over its arm's, so that they average 1 over the arm's trials."""
        pairs, rate = self.pairs, self.rates(prior).mean * self.level
        trials = pairs.trials + 1e-9
        mean = sum_by(pairs.arm, trials * rate, len(prior))[pairs.arm]
        return rate * np.bincount(pairs.arm, trials)[pairs.arm] / mean

    def outlook(self, rates: Rates, overall: Outlook) -> Outlook:
        """For each pair. Other segments' trials count only for the doubt that they share."""
        pairs, overall = self.pairs, overall[self.pairs.arm]
        shared = np.clip(1 - self.own_variance * rates.alpha, 0, 1)
        reach = self.share + (1 - self.share) * shared
        pending = pairs.pending + shared * (overall.pending - pairs.pending)
        return Outlook(pending, overall.batch * reach, overall.horizon * reach)


def pair_of_cells(places: Places) -> Ints:
    """Each cell's row in `Pairs.of`."""
    return np.cumsum(_pair_starts(places)) - 1


def _pair_starts(places: Places) -> Mask:
    return run_starts(places.segment) | run_starts(places.arm)


def _two_way(
    segment: Ints, arm: Ints, trials: Floats, clicks: Floats, prior: Rates, variance: Floats | float
) -> tuple[Floats, Floats, Floats]:
    """Each segment's level and each arm's rate, and how far each pair's counts speak for those.

    However large a pair is, it shows only one taste. Or the leading arm's would pass for levels.
    """
    level, rate = np.ones(segment.max() + 1), prior.mean
    for _ in range(_ROUNDS):
        vote = 1 / (1 + variance * trials * level[segment] * rate[arm])
        own = (sum_by(arm, vote * count, len(prior)) for count in (trials * level[segment], clicks))
        rate = prior.after(*own).mean
        expected = np.bincount(segment, vote * trials * rate[arm]) + _LEVEL_CLICKS
        level = (np.bincount(segment, vote * clicks) + _LEVEL_CLICKS) / expected
    return level, rate, vote


def _from_the_others(
    arm: Ints, trials: Floats, clicks: Floats, prior: Rates, variance: float
) -> tuple[Floats, Floats]:
    """For each pair, the mean and Gamma shape of its arm's rate, from the other segments."""
    arms = len(prior)
    rate = prior.after(sum_by(arm, trials, arms), sum_by(arm, clicks, arms)).mean[arm]
    # However large one segment is, it shows only its own taste.
    vote = 1 / (1 + variance * rate * trials)
    alpha, strength = (
        start[arm] + np.maximum(sum_by(arm, counts, arms)[arm] - counts, 0)
        for start, counts in ((prior.alpha, vote * clicks), (prior.strength, vote * trials))
    )
    return alpha / strength, alpha


def _spread_evidence(pairs: Pairs, prior: Rates) -> Floats:
    """The log likelihood of each spread, with levels and arms integrated out after Laplace."""
    tried = pairs.trials > 1e-6
    pairs = pairs[tried & (np.bincount(pairs.arm, tried)[pairs.arm] > 1)]
    if len(pairs) == 0:
        return np.zeros(len(_TASTE_SPREADS))
    (arms, arm), every = distinct(pairs.arm), -(-len(pairs) // _PAIRS_FITTED)
    pairs, arm, arms = pairs[arm % every == 0], arm[arm % every == 0] // every, arms[::every]
    segments, segment = distinct(pairs.segment + 1)

    # All spreads are fitted at once, each on a copy of its own.
    copies = len(_TASTE_SPREADS)
    copy = np.arange(copies)[:, None]
    segment, arm = (segment + copy * len(segments)).ravel(), (arm + copy * len(arms)).ravel()
    trials, clicks = np.tile(pairs.trials, copies), np.tile(pairs.clicks, copies)
    prior, variance = prior[np.tile(arms, copies)], _TASTE_SPREADS.repeat(len(pairs)) ** 2
    level, rate, vote = _two_way(segment, arm, trials, clicks, prior, variance)

    expected, shape = trials * level[segment] * rate[arm], 1 / variance
    negative_binomial = (
        gammaln(shape + clicks)
        - gammaln(shape)
        + clicks * np.log(expected * variance)
        - (shape + clicks) * np.log1p(expected * variance)
    )
    terms = [negative_binomial]
    for factor, worth, own in (
        (level, _LEVEL_CLICKS, segment),
        (rate / prior.mean, prior.alpha, arm),
    ):
        precision = worth + np.bincount(own, vote * expected)
        terms.append(worth * (np.log(factor) - factor) - np.log(precision) / 2)
    return np.sum([term.reshape(copies, -1).sum(axis=1) for term in terms], axis=0)  # type: ignore[no-any-return]
