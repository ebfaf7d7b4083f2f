"""`lird`: Zhao et al., "Deep Reinforcement Learning for List-wise Recommendations".

Each slot takes the best remaining arm for the actor's weights, a Q critic judges the list, and
both learn by DDPG, from replayed steps and slowly following target networks.

Taking the best arm has no gradient. Here the critic is shown the arms that were taken, and its
gradient reaches the actor as if each had been a softmax over the remaining ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bandit_worker.offline.listwise.critics import Q, one_step_target, squared_error
from bandit_worker.offline.listwise.descent import Descent, descent_from
from bandit_worker.offline.listwise.network import Array, Network
from bandit_worker.offline.listwise.rollouts import Moment, Offered, Rollout, offer, play
from bandit_worker.offline.listwise.simulator import Simulator
from bandit_worker.offline.listwise.state import ARM_FEATURES, STATE_FEATURES, State


class Transitions(NamedTuple):
    now: Moment
    list_features: Array
    rewards: Array
    stays: Array
    then: Moment
    reach: Array


class ReplayBuffer(NamedTuple):
    """The latest rollouts: arrays of [rollouts, steps, visits, ...], overwritten in turn."""

    transitions: Transitions
    added: Array

    @classmethod
    def empty(cls, shape: tuple[int, int, int], slots: int) -> ReplayBuffer:
        def zeros(*last: int) -> Array:
            return np.zeros((*shape, *last), np.float32)

        moments = Moment(State.fresh(*shape), zeros(STATE_FEATURES), zeros(1))
        blank = Transitions(moments, zeros(slots, ARM_FEATURES), zeros(), zeros(), moments, zeros())
        return cls(blank, np.int32(0))

    def add(self, new: Transitions) -> ReplayBuffer:
        place = self.added % len(self.transitions.rewards)
        kept = jax.tree.map(lambda old, rows: old.at[place].set(rows), self.transitions, new)
        return ReplayBuffer(kept, self.added + 1)

    def sample(self, key: Array, count: int) -> Transitions:
        rollouts, steps, visits = self.transitions.rewards.shape
        filled = jnp.minimum(self.added, rollouts) * steps * visits
        rows = jax.random.randint(key, (count,), 0, filled)
        places = jnp.unravel_index(rows, (rollouts, steps, visits))
        sampled: Transitions = jax.tree.map(lambda column: column[places], self.transitions)
        return sampled


class Networks(NamedTuple):
    actor: Descent[Network]
    critic: Descent[Q]
    target_actor: Network
    target_critic: Q


class LirdState(NamedTuple):
    networks: Networks
    replay: ReplayBuffer

    @property
    def actor(self) -> Descent[Network]:
        return self.networks.actor


@dataclass(frozen=True)
class Lird:
    discount: float = 0.97
    position_discount: float = 0.9
    visits: int = 32  # played in one update
    updates_a_round: int = 10
    replays: int = 8  # gradient steps in one update
    batch: int = 256
    rollouts_kept: int = 50
    actor_rate: float = 0.002
    critic_rate: float = 0.003
    target_rate: float = 0.05
    entropy_bonus: float = 0.01

    def start(self, actor: Network, horizon: int, rng: np.random.Generator) -> LirdState:
        slots = len(actor.output_bias) // ARM_FEATURES
        critic = Q.random(rng, slots)
        return LirdState(
            Networks(descent_from(actor), descent_from(critic), actor, critic),
            ReplayBuffer.empty((self.rollouts_kept, horizon, self.visits), slots),
        )

    def update(
        self, learning: LirdState, simulator: Simulator, key: Array, horizon: int, pace: Array
    ) -> LirdState:
        play_key, replay_key = jax.random.split(key)
        actor = learning.actor.parameters
        rollout = play(actor, simulator, play_key, self.visits, horizon, explore=True)
        replay = learning.replay.add(self._transitions(rollout))
        networks, _ = jax.lax.scan(
            lambda networks, key: (self._learn(networks, replay, simulator, key, pace), None),
            learning.networks,
            jax.random.split(replay_key, self.replays),
        )
        return LirdState(networks, replay)

    def _transitions(self, rollout: Rollout) -> Transitions:
        by_position = self.position_discount ** np.arange(rollout.slot_rewards.shape[-1])
        return Transitions(
            rollout.now,
            rollout.lists.of(rollout.offered.features),
            rollout.slot_rewards @ by_position,
            rollout.stays,
            rollout.then,
            rollout.reach(self.discount),
        )

    def _learn(
        self, old: Networks, replay: ReplayBuffer, simulator: Simulator, key: Array, pace: Array
    ) -> Networks:
        sample_key, now_key, then_key = jax.random.split(key, 3)
        steps = replay.sample(sample_key, self.batch)

        then = offer(simulator, steps.then.state, then_key)
        next_lists = then.best_lists(then.scores(old.target_actor, steps.then.features))
        next_values = old.target_critic(steps.then, next_lists.of(then.features))
        targets = one_step_target(steps.rewards, steps.stays, next_values, self.discount)
        error = jax.grad(
            lambda critic: squared_error(
                critic(steps.now, steps.list_features), targets, steps.reach
            )
        )(old.critic.parameters)
        critic = old.critic.step(error, self.critic_rate)

        offered = offer(simulator, steps.now.state, now_key)
        ascent = jax.grad(self._worth)(old.actor.parameters, critic.parameters, steps, offered)
        actor = old.actor.step(ascent, -pace * self.actor_rate)

        return Networks(
            actor,
            critic,
            optax.incremental_update(actor.parameters, old.target_actor, self.target_rate),
            optax.incremental_update(critic.parameters, old.target_critic, self.target_rate),
        )

    def _worth(self, actor: Network, critic: Q, steps: Transitions, offered: Offered) -> Array:
        scores, candidates = offered.scores(actor, steps.now.features), offered.features
        lists = offered.best_lists(jax.lax.stop_gradient(scores))
        softened = jnp.exp(lists.log_chances(scores)) @ candidates
        taken = lists.of(candidates) + softened - jax.lax.stop_gradient(softened)
        worth = critic(steps.now, taken) + self.entropy_bonus * lists.entropy(scores)
        return jnp.average(worth, weights=steps.reach)
