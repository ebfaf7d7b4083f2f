"""Tries the methods on a log, and picks the one that held-out visits speak for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Ints, Mask
from bandit_worker.offline.listwise.contrasts import Contrasts
from bandit_worker.offline.listwise.episodes import Episodes
from bandit_worker.offline.listwise.evidence import Gain, HeldOutGain, estimates
from bandit_worker.offline.listwise.guide import Guide
from bandit_worker.offline.listwise.policy import ListPolicy
from bandit_worker.offline.listwise.regression import scorecards
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.vetting import Suitability, follow_the_viewer, shows_topics
from bandit_worker.serving.stamps import Stamp

FOLDS = 5
# A simulated method seeks out what models get wrong, and the judge's are among them.
_DISTRUST = 2.0  # times the usual margin


class Entrant(NamedTuple):
    policy: ListPolicy
    gain: Gain  # over the logged policy
    hurdle: float = 0.0  # by how much it must gain more than a simpler one

    @property
    def merit(self) -> tuple[bool, float]:
        return self.gain.least > 0, self.gain.mean - self.hurdle


@dataclass(frozen=True)
class Lineup:
    episodes: Episodes
    shortlists: Ints
    entrants: dict[str, Entrant]
    is_confounded: bool  # the logged lists depend on the viewer, so no gain can be trusted
    knows_topics: bool

    @classmethod
    def of(cls, episodes: Episodes, shortlist: int = 30, seed: int = 0) -> Lineup:
        """The methods that need no simulator. Each fifth of the visits judges fits on the rest."""
        episodes.refuse_what_cannot_teach(shortlist)
        rng = np.random.default_rng(seed)
        shortlists = episodes.shortlists(shortlist, rng)
        knows_topics = shows_topics(episodes, shortlists[0], np.random.default_rng([seed, 1]))
        fold_of, by_fold = rng.permutation(episodes.visits) % FOLDS, defaultdict(list)
        suitability = []
        for fold in range(FOLDS):
            policies, guide = _fitted(episodes, fold_of != fold, shortlists, rng)
            held_out = Contrasts.among(episodes, fold_of == fold, rng)
            suitability.append(Suitability.of(guide.card, held_out))
            for name, estimate in estimates(policies, guide, held_out, knows_topics).items():
                by_fold[name].append(estimate)
        everyone = np.ones(episodes.visits, bool)
        cards = scorecards(episodes, everyone, Contrasts.among(episodes, everyone, rng))
        policies = _policies(episodes, cards, shortlists)
        entrants = {name: Entrant(policies[name], _mean(by_fold[name]).gain) for name in policies}
        return cls(episodes, shortlists, entrants, follow_the_viewer(suitability), knows_topics)

    def joined_by(self, planners: dict[str, ListPolicy], held_out: Mask) -> Lineup:
        """Policies that were trained from the leader, in a simulator that never saw `held_out`.

        Each is judged against its start, and leads only if it is clearly better.
        """
        rng, start = np.random.default_rng(0), self.entrants[self.leader()]
        _, guide = _fitted(self.episodes, ~held_out, self.shortlists, rng)
        lists, entrants = Contrasts.among(self.episodes, held_out, rng), dict(self.entrants)
        for name, policy in planners.items():
            pair = {"start": start.policy, name: policy}
            before, after = estimates(pair, guide, lists, self.knows_topics).values()
            step = after.less(before).gain
            hurdle = _DISTRUST * step.margin
            gain = Gain(start.gain.mean + step.mean, start.gain.margin + hurdle)
            entrants[name] = Entrant(policy, gain, hurdle)
        return replace(self, entrants=entrants)

    def leader(self, among: Collection[str] | None = None) -> str:
        """The one that gains most, of those that surely gain if any does."""
        return max(among or self.entrants, key=lambda name: self.entrants[name].merit)

    def doubt(self, name: str) -> str | None:
        """Why it is not shown to beat the logged policy; None if it is."""
        if self.is_confounded:
            return (
                "the logged lists depend on the viewer, so what they did cannot be told from who "
                "saw them; log some visits with random lists"
            )
        if (gain := self.entrants[name].gain).least > 0:
            return None
        return (
            f"held-out visits do not show {name} to beat the logged policy: it gains "
            f"{gain.mean:+.3g} clicks per visit, give or take {gain.margin:.3g}; keep what you "
            "serve, or log more visits, with random lists of few enough arms that some repeat"
        )


def _fitted(
    episodes: Episodes, visits: Mask, shortlists: Ints, rng: np.random.Generator
) -> tuple[dict[str, ListPolicy], Guide]:
    lists = Contrasts.among(episodes, visits, rng)
    cards = scorecards(episodes, visits, lists)
    return _policies(episodes, cards, shortlists), Guide.fit(cards["regression"], shortlists, lists)


def _policies(
    episodes: Episodes, cards: dict[str, Scorecard], shortlists: Ints
) -> dict[str, ListPolicy]:
    return {
        name: ListPolicy(episodes.arms, shortlists[0], card, stamp=Stamp.new(name))
        for name, card in cards.items()
    }


def _mean(by_fold: list[HeldOutGain]) -> HeldOutGain:
    means, errors, in_the_guide, distances = zip(*by_fold, strict=True)
    joined = np.concatenate(errors) / len(by_fold)
    return HeldOutGain(fmean(means), joined, fmean(in_the_guide), fmean(distances))
