"""What showing an arm is worth now and later, by a few weights. It runs on NumPy and on JAX."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bandit_worker.offline.listwise.network import Array, side_by_side, sigmoid
from bandit_worker.offline.listwise.state import FAMILIARITIES, IN_LAST_LIST, LEVELS, NO_ARM, State

TERMS = 2 + 2 * FAMILIARITIES
CLICK_ON_LAST_TOPIC = 2 + IN_LAST_LIST  # its place among them


class Scorecard(NamedTuple):
    """The rules and the regression differ only in these numbers. Worth is in clicks."""

    topics: Array  # by code; NO_ARM has one to itself
    appeal: Array  # by code: its clicks, over those of an average arm in the same slots
    attention: Array  # by slot: the click rate
    click_weights: Array  # on the log odds of a click, for each familiarity and level
    later_weights: Array  # on later clicks, for each of `terms`
    aftermath: Array  # by code: what else the arm does to later clicks, per unit of attention
    crowding: Array  # the cost of each arm of the same topic that is higher in the list

    @classmethod
    def by_click_rate(cls, topics: Array, appeal: Array, attention: Array) -> Scorecard:
        weights = np.zeros(FAMILIARITIES + LEVELS), np.zeros(TERMS), np.zeros(len(topics))
        return cls(topics, appeal, attention, *weights, np.zeros(()))

    def familiarity(self, state: State, arms: Array) -> Array:
        return state.familiarity(arms, self.topics, self.appeal, len(self.attention))

    def chances(self, state: State, arms: Array, familiarity: Array, attention: Array) -> Array:
        """Of a click on each arm, given the attention that it gets."""
        usual = (attention * self.appeal[arms]).clip(1e-6, 0.99)
        shift = familiarity @ self.click_weights[:FAMILIARITIES]
        shift += (state.levels(self.appeal) @ self.click_weights[FAMILIARITIES:])[..., None]
        odds = usual.__array_namespace__().log(usual / (1 - usual))
        return sigmoid(odds + shift) * (arms != NO_ARM)

    def terms(self, chances: Array, familiarity: Array) -> Array:
        """[..., arms, TERMS]: what a showing and a click may each do to later clicks."""
        heat = chances[..., None] / self.attention.mean()
        return side_by_side(heat, heat**2 / 3, heat * familiarity, familiarity)

    def later(self, arms: Array, chances: Array, familiarity: Array, attention: Array) -> Array:
        return (
            self.terms(chances, familiarity) @ self.later_weights + attention * self.aftermath[arms]
        )

    def slot_scores(self, state: State, arms: Array) -> Array:
        """[..., slots, arms], before crowding."""
        familiarity, scores = self.familiarity(state, arms), []
        for attention in self.attention:
            chances = self.chances(state, arms, familiarity, attention)
            scores.append(chances + self.later(arms, chances, familiarity, attention))
        return arms.__array_namespace__().stack(scores, axis=-2)

    def crowds(self, lists: Array) -> Array:
        """For each list, how many pairs of its arms share a topic."""
        topics = self.topics[lists]
        alike = (topics[..., None] == topics[..., None, :]) & (lists != NO_ARM)[..., None]
        return np.tril(alike, -1).sum(axis=(-2, -1))
