"""Trains a list policy further, in a fitted simulator."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bandit_worker.errors import BanditError
from bandit_worker.offline.listwise.actor import Planner
from bandit_worker.offline.listwise.critics import monte_carlo_targets, temporal_difference_targets
from bandit_worker.offline.listwise.fitting import Fit
from bandit_worker.offline.listwise.lird import Lird
from bandit_worker.offline.listwise.network import Array, Network
from bandit_worker.offline.listwise.policy import ListPolicy
from bandit_worker.offline.listwise.policy_gradient import PolicyGradient
from bandit_worker.offline.listwise.rollouts import play
from bandit_worker.offline.listwise.selection import Lineup
from bandit_worker.offline.listwise.simulator import Simulator
from bandit_worker.offline.listwise.state import ARM_FEATURES, STATE_FEATURES
from bandit_worker.serving.stamps import Stamp

Method = PolicyGradient | Lird

METHODS: dict[str, Method] = {
    "reinforce": PolicyGradient(monte_carlo_targets, critic_steps=1),
    "actor-critic": PolicyGradient(temporal_difference_targets, critic_steps=3),
    "lird": Lird(),
}

_VISITS_SCORED = 256
_SHARPNESS = 4  # of the starting policy's scores: its own lists are likeliest, yet it explores


class Training(NamedTuple):
    policy: ListPolicy
    curve: list[float]  # simulated clicks a visit: before the first round, and after each


def train_policy(
    fit: Fit,
    method: str = "reinforce",
    rounds: int = 12,
    seed: int = 0,
    start: ListPolicy | None = None,
) -> Training:
    """Learns what to add to the scores of `start`, by default the best that needs no simulator."""
    if method not in METHODS:
        raise BanditError(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    if not fit.check.passed:
        raise BanditError(
            f"the viewer model is not clearly better than guessing ({fit.check}), so a policy would"
            " learn only its errors; log more visits, or more varied lists"
        )
    if start is None:
        lineup = Lineup.of(fit.episodes, fit.simulator.shortlists.shape[1], seed)
        start = lineup.entrants[lineup.leader()].policy
    simulator = fit.simulator._replace(start=start.card, sharpness=_SHARPNESS / start.unit)
    simulator, horizon, rng = jax.device_put(simulator), fit.horizon, np.random.default_rng(seed)
    actor = Network.random(rng, STATE_FEATURES, fit.episodes.slots * ARM_FEATURES).times(0)
    learning = METHODS[method].start(actor, horizon, rng)
    scoring_key, warming_key, *keys = jax.random.split(jax.random.key(seed), 2 + rounds)
    curve = [float(_clicks_a_visit(actor, simulator, scoring_key, horizon))]
    if rounds:  # an actor that followed an untaught critic would lose its good start
        learning = _round(METHODS[method], learning, simulator, warming_key, horizon, 0.0)
    for done, key in enumerate(keys):
        pace = 1 - done / rounds  # slowing down lets the actor settle
        learning = _round(METHODS[method], learning, simulator, key, horizon, pace)
        actor = jax.device_get(learning.actor.parameters)
        curve.append(float(_clicks_a_visit(actor, simulator, scoring_key, horizon)))
    planner = Planner(fit.simulator.embeddings, actor.times(1 / _SHARPNESS))
    return Training(replace(start, planner=planner, stamp=Stamp.new(method)), curve)


@partial(jax.jit, static_argnames=("method", "horizon"))
def _round(
    method: Method, learning: Any, simulator: Simulator, key: Array, horizon: int, pace: Array
) -> Any:
    return jax.lax.scan(
        lambda learning, key: (method.update(learning, simulator, key, horizon, pace), None),
        learning,
        jax.random.split(key, method.updates_a_round),
    )[0]


@partial(jax.jit, static_argnames="horizon")
def _clicks_a_visit(actor: Network, simulator: Simulator, key: Array, horizon: int) -> Array:
    rollout = play(actor, simulator, key, _VISITS_SCORED, horizon, explore=False)
    rewards = (rollout.reach(discount=1) * rollout.rewards).sum(axis=0)
    return rewards.mean() * simulator.clicks_a_visit
