"""What a log can be trusted for."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bandit_worker.arrays import Floats, Ints, sum_by
from bandit_worker.offline.listwise.contrasts import Contrasts
from bandit_worker.offline.listwise.episodes import Episodes
from bandit_worker.offline.listwise.regression import by_click_rate
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.state import OF_TOPIC

_STANDARD_ERRORS = 3.5
_MOST_IMBALANCE = 0.02  # in standard deviations
_LEAST_AGREEMENT = 0.5


class Suitability(NamedTuple):
    """For each logged list, how much better than its rivals it fits the viewer who got it."""

    visit: Ints
    to_keenness: Floats
    to_topics: Floats  # [lists, ways of being familiar with a topic]

    @classmethod
    def of(cls, card: Scorecard, lists: Contrasts) -> Self:
        """The card must not have seen these lists, or its topics would echo their viewers."""
        suited = lists.of(
            lambda state, arms: card.attention @ card.familiarity(state, arms)[..., OF_TOPIC]
        )
        appeal = lists.of(lambda _, arms: card.appeal[arms] @ card.attention)
        earlier = lists.episodes.earlier_clicks
        keenness = earlier[lists.impressions] - lists.usual_at_depth(earlier)
        return cls(lists.episodes.visit_of[lists.impressions], appeal * keenness, suited)


def follow_the_viewer(by_fold: Sequence[Suitability]) -> bool:
    """Whether logged lists suit their own visits' topics, or go to keener viewers when better."""
    visit, to_keenness, to_topics = map(np.concatenate, zip(*by_fold, strict=True))

    def leans(values: Floats, tolerated: float) -> bool:
        luck = _STANDARD_ERRORS * np.linalg.norm(sum_by(visit, values - values.mean()))
        return bool((abs(values.sum()) - luck) / len(values) > tolerated * values.std() + 1e-9)

    return leans(to_keenness, 0) or any(leans(each, _MOST_IMBALANCE) for each in to_topics.T)


def shows_topics(episodes: Episodes, leaders: Ints, rng: np.random.Generator) -> bool:
    """Whether two halves of the visits put mostly the same leading arms together."""
    half = rng.random(episodes.visits) < 0.5
    topics = (by_click_rate(episodes, visits).topics[leaders] for visits in (half, ~half))
    one, other = (np.tril(topic[:, None] == topic, -1) for topic in topics)
    return bool(2 * (one & other).sum() > _LEAST_AGREEMENT * (one.sum() + other.sum()))
