"""`reinforce` and `actor-critic`, which differ only in what a step's outcome is taken to be.

Both follow the gradient of a list's log chance, times its advantage: a target less V. The target
is the reward-to-go for `reinforce` (Williams 1992), and r + discount V(s') for `actor-critic`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bandit_worker.offline.listwise.critics import V, squared_error
from bandit_worker.offline.listwise.descent import Descent, descent_from
from bandit_worker.offline.listwise.network import Array, Network
from bandit_worker.offline.listwise.rollouts import Rollout, play
from bandit_worker.offline.listwise.simulator import Simulator


class GradientState(NamedTuple):
    actor: Descent[Network]
    critic: Descent[V]


@dataclass(frozen=True)
class PolicyGradient:
    targets: Callable[[V, Rollout, float], Array]
    critic_steps: int  # on each update's visits
    discount: float = 0.97
    visits: int = 64  # in one update
    updates_a_round: int = 20
    actor_rate: float = 0.004
    critic_rate: float = 0.005
    entropy_bonus: float = 0.03

    def start(self, actor: Network, horizon: int, rng: np.random.Generator) -> GradientState:
        return GradientState(descent_from(actor), descent_from(V.random(rng)))

    def update(
        self, learning: GradientState, simulator: Simulator, key: Array, horizon: int, pace: Array
    ) -> GradientState:
        actor = learning.actor.parameters
        rollout = play(actor, simulator, key, self.visits, horizon, explore=True)
        # Before the critic learns from these visits, or it would be no unbiased baseline for them.
        advantages = self.advantages(learning.critic.parameters, rollout)
        reach = rollout.reach(self.discount)
        # In units of the advantages, so that one bonus suits noisy and quiet targets alike.
        bonus = self.entropy_bonus * jnp.sqrt(jnp.average(advantages**2, weights=reach))
        ascent = jax.grad(surrogate)(actor, rollout, advantages, reach, bonus)
        return GradientState(
            learning.actor.step(ascent, -pace * self.actor_rate),
            self.teach(learning.critic, rollout),
        )

    def advantages(self, critic: V, rollout: Rollout) -> Array:
        return self.targets(critic, rollout, self.discount) - critic(rollout.now)

    def teach(self, critic: Descent[V], rollout: Rollout) -> Descent[V]:
        reach = rollout.reach(self.discount)

        def error(critic: V) -> Array:
            targets = self.targets(critic, rollout, self.discount)
            return squared_error(critic(rollout.now), targets, reach)

        def step(_: int, critic: Descent[V]) -> Descent[V]:
            return critic.step(jax.grad(error)(critic.parameters), self.critic_rate)

        taught: Descent[V] = jax.lax.fori_loop(0, self.critic_steps, step, critic)
        return taught


def surrogate(
    actor: Network, rollout: Rollout, advantages: Array, reach: Array, entropy_bonus: Array = 0
) -> Array:
    """With no bonus, its gradient is an estimate of the gradient of a visit's discounted reward."""
    scores = rollout.offered.scores(actor, rollout.now.features)
    gains = advantages * rollout.lists.log_chance(scores)
    gains += entropy_bonus * rollout.lists.entropy(scores)
    return (reach * gains).sum(axis=0).mean()
