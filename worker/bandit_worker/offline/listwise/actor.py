"""The actor that is trained in a simulator: one weight vector per slot, dotted with each arm."""

from typing import NamedTuple

from bandit_worker.offline.listwise.network import Array, Network
from bandit_worker.offline.listwise.state import ARM_FEATURES, State


def slot_scores(actor: Network, features: Array, arm_features: Array) -> Array:
    """[..., slots, arms]"""
    weights = actor(features).reshape(*features.shape[:-1], -1, ARM_FEATURES)
    return weights @ arm_features.mT


class Planner(NamedTuple):
    """An actor, with the embeddings that it was trained on."""

    embeddings: Array
    actor: Network

    def slot_scores(self, state: State, arms: Array) -> Array:
        return slot_scores(
            self.actor, state.features(self.embeddings), state.arm_features(arms, self.embeddings)
        )
