"""Plays batches of visits in a simulator, under Plackett-Luce lists.

No simulated viewer actually leaves. Each step is weighted by the chance that they are still
there, and earns its expected clicks. That has the same mean as drawing both, with far less noise.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bandit_worker.offline.listwise.actor import slot_scores
from bandit_worker.offline.listwise.network import Array, Network
from bandit_worker.offline.listwise.simulator import Simulator
from bandit_worker.offline.listwise.state import State


class Offered(NamedTuple):
    """A shortlist for each state, with what the policy that training starts from makes of it."""

    arms: Array
    features: Array
    start_scores: Array  # [..., slots, candidates]
    crowding: Array  # [..., 1]
    topics: Array

    def scores(self, actor: Network, features: Array) -> Array:
        return self.start_scores + slot_scores(actor, features, self.features)

    def best_lists(self, scores: Array) -> Lists:
        """Each slot takes its best remaining candidate. Gumbel noise makes that Plackett-Luce."""

        def fill(handicaps: Array, scores: Array) -> tuple[Array, Lists]:
            pick = (scores - handicaps).argmax(axis=-1, keepdims=True)
            alike = self.topics == jnp.take_along_axis(self.topics, pick, axis=-1)
            taken = jnp.arange(scores.shape[-1]) == pick
            return handicaps + self.crowding * alike + 1e9 * taken, Lists(pick[..., 0], handicaps)

        by_slot = jnp.moveaxis(scores, -2, 0)
        picks, handicaps = jax.lax.scan(fill, jnp.zeros(by_slot.shape[1:]), by_slot)[1]
        return Lists(jnp.moveaxis(picks, 0, -1), jnp.moveaxis(handicaps, 0, -2))


class Lists(NamedTuple):
    picks: Array  # [..., slots], indexes into the candidates
    handicaps: Array  # [..., slots, candidates]: what the slots above take off each one's score

    def log_chances(self, scores: Array) -> Array:
        """[..., slots, candidates]: each slot's choice, given the slots above it."""
        return jax.nn.log_softmax(scores - self.handicaps)

    def log_chance(self, scores: Array) -> Array:
        """Of the whole list."""
        chosen = jax.nn.one_hot(self.picks, scores.shape[-1])
        return (self.log_chances(scores) * chosen).sum(axis=(-2, -1))

    def entropy(self, scores: Array) -> Array:
        """The mean over slots."""
        log_chances = self.log_chances(scores)
        return -(jnp.exp(log_chances) * log_chances).sum(axis=-1).mean(axis=-1)

    def of(self, candidate_features: Array) -> Array:
        return jnp.take_along_axis(candidate_features, self.picks[..., None], axis=-2)


class Moment(NamedTuple):
    """A point in a visit."""

    state: State
    features: Array
    progress: Array  # [..., 1]: the share of the horizon that is gone


class Rollout(NamedTuple):
    """Arrays of [steps, visits, ...]."""

    now: Moment
    offered: Offered
    lists: Lists
    slot_rewards: Array
    stays: Array  # the chance that the visit goes on; 0 at its end
    then: Moment

    @property
    def rewards(self) -> Array:
        return self.slot_rewards.sum(axis=-1)

    def reach(self, discount: float) -> Array:
        """The discounted chance of getting to each step."""
        earlier = jnp.concat([jnp.ones_like(self.stays[:1]), discount * self.stays[:-1]])
        return jnp.cumprod(earlier, axis=0)


def offer(simulator: Simulator, state: State, key: Array) -> Offered:
    draws = jax.random.randint(key, state.shown.shape[:-1], 0, len(simulator.shortlists))
    arms, card, sharpness = simulator.shortlists[draws], simulator.start, simulator.sharpness
    features = state.arm_features(arms, simulator.embeddings)
    ones = jnp.ones((*arms.shape[:-1], 1))
    if card is None:
        return Offered(arms, features, 0 * ones[..., None], 0 * ones, arms)
    scores = sharpness * card.slot_scores(state, arms)
    return Offered(arms, features, scores, sharpness * card.crowding * ones, card.topics[arms])


def play(
    actor: Network, simulator: Simulator, key: Array, visits: int, horizon: int, explore: bool
) -> Rollout:
    def step(now: Moment, inputs: tuple[Array, Array]) -> tuple[Moment, Rollout]:
        number, (offer_key, noise_key, click_key) = inputs
        offered = offer(simulator, now.state, offer_key)
        scores = offered.scores(actor, now.features)
        if explore:
            scores += jax.random.gumbel(noise_key, scores.shape)
        lists = offered.best_lists(scores)
        arms = jnp.take_along_axis(offered.arms, lists.picks, axis=-1)
        luck = jax.random.uniform(click_key, arms.shape)
        response = simulator.respond(now.state, now.features, arms, luck)
        then = Moment(response.state, response.features, now.progress + 1 / horizon)
        rewards = response.click_chances / simulator.clicks_a_visit
        stays = (1 - response.leave_chance) * (number < horizon - 1)
        return then, Rollout(now, offered, lists, rewards, stays, then)

    fresh = State.fresh(visits)
    start = Moment(fresh, fresh.features(simulator.embeddings), jnp.zeros((visits, 1)))
    return jax.lax.scan(step, start, (jnp.arange(horizon), jax.random.split(key, (horizon, 3))))[1]
