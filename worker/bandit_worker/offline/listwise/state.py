"""What is remembered of a visit, and how it and the arms become numbers.

Arms are codes that index a table of embeddings. Any leading axes are a batch of visits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bandit_worker.offline.listwise.network import Array, side_by_side

NO_ARM = 0  # the code of an empty place, and of an arm that has no embedding
CLICKS_REMEMBERED = 10
VIEWS_REMEMBERED = 20

DIMENSIONS = 8  # of an embedding: the arm's appeal, then its kind
SUMMARIES = 4  # of the clicked arms and the shown ones, each at a slow and a fast pace
STATE_FEATURES = SUMMARIES * (DIMENSIONS + 1)  # a sum of embeddings, and a count
ARM_FEATURES = DIMENSIONS + 2  # and how lately the arm itself was clicked, and shown

# For the arm, then its topic: how lately it was clicked and shown, each at both paces. Then
# whether the last list had its topic.
FAMILIARITIES = 9
ARM_SHOWN, OF_TOPIC, TOPIC_SHOWN, IN_LAST_LIST = 2, slice(4, None), 6, 8
LEVELS = 5


def _recency(places: int, decays: tuple[float, float]) -> Array:
    """A slow and a fast row of weights, of unit length, with the newest place weighing most."""
    weights = np.power.outer(decays, np.arange(places)[::-1])
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


_CLICK_RECENCY = _recency(CLICKS_REMEMBERED, (0.95, 0.6))
_VIEW_RECENCY = _recency(VIEWS_REMEMBERED, (0.92, 0.75))


class State(NamedTuple):
    """The arms that a viewer last clicked and was last shown, oldest first."""

    clicked: Array
    shown: Array

    @classmethod
    def fresh(cls, *batch: int) -> State:
        return cls(
            np.full((*batch, CLICKS_REMEMBERED), NO_ARM, np.int32),
            np.full((*batch, VIEWS_REMEMBERED), NO_ARM, np.int32),
        )

    def after(self, arms: Array, clicks: Array) -> State:
        """The state once a list has been shown and some of it clicked."""
        xp = arms.__array_namespace__()
        clicked = self.clicked
        for slot in range(arms.shape[-1]):
            with_it = side_by_side(clicked[..., 1:], arms[..., slot, None])
            clicked = xp.where(clicks[..., slot, None], with_it, clicked)
        return State(clicked, side_by_side(self.shown, arms)[..., -VIEWS_REMEMBERED:])

    def features(self, embeddings: Array) -> Array:
        """[..., STATE_FEATURES]"""
        return side_by_side(
            _summary(self.clicked, _CLICK_RECENCY, embeddings),
            _summary(self.shown, _VIEW_RECENCY, embeddings),
        )

    def arm_features(self, arms: Array, embeddings: Array) -> Array:
        """[..., arms, ARM_FEATURES]"""
        described = side_by_side(
            embeddings[arms],
            _repeats(arms, self.clicked, _CLICK_RECENCY[0]),
            _repeats(arms, self.shown, _VIEW_RECENCY[0]),
        )
        return described * (arms != NO_ARM)[..., None]

    def familiarity(self, arms: Array, topics: Array, appeal: Array, slots: int) -> Array:
        """[..., arms, FAMILIARITIES]. A showing counts by its appeal, as usual clicks do."""
        topic, shown_topics = topics[arms][..., None], topics[self.shown][..., None, :]
        described = side_by_side(
            (arms[..., None] == self.clicked[..., None, :]) @ _CLICK_RECENCY.T,
            (arms[..., None] == self.shown[..., None, :]) @ _VIEW_RECENCY.T,
            (topic == topics[self.clicked][..., None, :]) @ _CLICK_RECENCY.T,
            ((topic == shown_topics) * appeal[self.shown][..., None, :]) @ _VIEW_RECENCY.T,
            (topic == shown_topics[..., -slots:]).any(axis=-1, keepdims=True),
        )
        return described * (arms != NO_ARM)[..., None]

    def levels(self, appeal: Array) -> Array:
        """[..., LEVELS]: how much was clicked and shown, at both paces; and 1."""
        clicked = (self.clicked != NO_ARM) @ _CLICK_RECENCY.T
        shown = ((self.shown != NO_ARM) * appeal[self.shown]) @ _VIEW_RECENCY.T
        return side_by_side(clicked, shown, clicked[..., :1] ** 0)


def _summary(window: Array, recency: Array, embeddings: Array) -> Array:
    filled = (window != NO_ARM)[..., None]
    described = side_by_side(embeddings[window] * filled, filled * np.float32(0.3))
    sums = [(described * pace[:, None]).sum(axis=-2) for pace in recency]
    return side_by_side(*sums)


def _repeats(arms: Array, window: Array, recency: Array) -> Array:
    return ((arms[..., None] == window[..., None, :]) * recency).sum(axis=-1, keepdims=True)
