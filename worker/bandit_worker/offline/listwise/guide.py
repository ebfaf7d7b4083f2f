"""A small model of clicks and leaving, which finds where a policy would lead."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from bandit_worker.arrays import Floats, Ints
from bandit_worker.offline.listwise.contrasts import Contrasts, Describe
from bandit_worker.offline.listwise.episodes import MAX_HORIZON
from bandit_worker.offline.listwise.logistic import shifts_of_odds
from bandit_worker.offline.listwise.policy import ListPolicy
from bandit_worker.offline.listwise.regression import list_terms
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.state import NO_ARM, TOPIC_SHOWN, State

_VISITS_PLAYED = 200


class _Turn(NamedTuple):
    """One list of each visit that is played."""

    reach: Floats  # the visit's weight, times its chance of getting this far
    state: State
    lists: Ints
    rivals: Ints  # a few logged lists for each


class Played(NamedTuple):
    turns: list[_Turn]
    clicks: float  # per visit

    @property
    def lists(self) -> float:
        """Per visit."""
        return float(sum(turn.reach.sum() for turn in self.turns))

    def difference(self, describe: Describe) -> Floats:
        """How its lists differ from logged ones, summed over a visit."""
        total = 0
        for reach, state, lists, rivals in self.turns:
            usual = np.mean([describe(state, rival) for rival in rivals], axis=0)
            total += reach @ (describe(state, lists) - usual)
        return np.asarray(total)


@dataclass(frozen=True)
class Guide:
    card: Scorecard
    shortlists: Ints
    leave_rates: Floats  # by depth
    leave_weights: Floats

    @classmethod
    def fit(cls, card: Scorecard, shortlists: Ints, lists: Contrasts) -> Guide:
        state, arms, _, _, left, could_stay = lists.steps
        depth = lists.depth
        lists_at = np.bincount(depth, minlength=MAX_HORIZON).clip(1)
        rates = np.bincount(depth, left, MAX_HORIZON) / lists_at
        features = _leave_features(card, state, arms)[could_stay]
        weights = shifts_of_odds(features, left[could_stay], rates[depth[could_stay]])
        return cls(card, shortlists, rates, weights)

    def leave_chance(self, state: State, lists: Ints, depth: int = 0) -> Floats:
        odds = logit(self.leave_rates[depth].clip(1e-6, 0.99))
        return expit(odds + _leave_features(self.card, state, lists) @ self.leave_weights)  # type: ignore[no-any-return]

    def play(self, policy: ListPolicy | None, logged: Contrasts) -> Played:
        """Visits under the policy, or with the logged lists."""
        rng, card = np.random.default_rng(0), self.card  # the same luck for every policy
        state, reach = State.fresh(_VISITS_PLAYED), np.full(_VISITS_PLAYED, 1 / _VISITS_PLAYED)
        turns, clicks = [], 0.0
        for depth in np.unique(logged.depth):
            shortlists = rng.choice(self.shortlists, _VISITS_PLAYED)
            rivals = rng.choice(logged.steps.arms[logged.depth == depth], (4, _VISITS_PLAYED))
            lists = policy.best_lists(state, shortlists) if policy else rivals[0]
            lists = lists * (rivals[0] != NO_ARM)  # or it would gain by merely being longer
            turns.append(_Turn(reach, state, lists, rivals))
            chances = card.chances(state, lists, card.familiarity(state, lists), card.attention)
            clicks += float(reach @ chances.sum(axis=-1))
            reach = reach * (1 - self.leave_chance(state, lists, depth))
            state = state.after(lists, rng.random(lists.shape) < chances)
        return Played(turns, clicks)


def _leave_features(card: Scorecard, state: State, lists: Ints) -> Floats:
    aftermath = card.aftermath[lists] @ card.attention
    after = state.after(lists, np.zeros(lists.shape, bool))
    monotony = card.familiarity(after, lists)[..., TOPIC_SHOWN].max(axis=-1) ** 2
    terms, levels = list_terms(card, state, lists), state.levels(card.appeal)
    return np.column_stack([terms, aftermath, monotony, levels])
