"""Collaborative factors, predicted from text where an item has few fans (Gantner et al. 2010).

So a new item lies where items with its words are liked, and not merely beside those words.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.sparse import row_sizes

FACTORS = 16
RIDGE = 3.0
TEXT_WORTH = 5.0  # in fans


@dataclass(frozen=True)
class TextFactors:
    factors: Floats  # items x factors

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        from sklearn.linear_model import Ridge
        from sklearn.utils.extmath import randomized_svd

        text, fans = data.required_text(), row_sizes(data.fans)
        count = min(FACTORS, max(1, min(data.fans.shape) // 4))
        own, _, _ = randomized_svd(data.fans, count, random_state=0)
        liked = fans > 0
        regression = Ridge(RIDGE).fit(text[liked], own[liked])
        guessed = regression.predict(text).reshape(own.shape)
        trust = (fans / (fans + TEXT_WORTH))[:, None]
        return cls((trust * own + (1 - trust) * guessed).astype(np.float32))

    def scores(self, viewer: Feedback) -> Floats:
        scores: Floats = self.factors @ self.factors[viewer.likes].sum(axis=0)
        return scores
