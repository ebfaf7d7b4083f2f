"""What recommenders learn from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from bandit_worker.arrays import Floats, Ints, Mask, Rows, Table, groups
from bandit_worker.errors import BanditError

# "likes" has only what people chose. "trials" also has what they were shown and passed over.
Kind = Literal["likes", "ratings", "trials"]


@dataclass(frozen=True)
class Feedback(Table):
    """Who met which item and what they thought of it, oldest first."""

    user: Ints
    item: Ints
    rating: Floats  # a click is 1 and its absence 0
    liked: Mask

    @classmethod
    def of_likes(cls, items: Ints) -> Feedback:
        """One viewer's history, when all that is known is what they clicked."""
        return cls(np.zeros_like(items), items, np.ones(len(items)), np.ones(len(items), bool))

    @property
    def likes(self) -> Ints:
        return self.item[self.liked]

    def by_user(self) -> dict[int, Feedback]:
        return {user: self[rows] for user, rows in groups(self.user)}

    def merged(self) -> Feedback:
        """One row for each user and item: the mean rating, and liked if it ever was."""
        _, pair = np.unique(self.user.astype(np.int64) << 32 | self.item, return_inverse=True)
        repeats = np.bincount(pair)
        if len(repeats) == len(self):
            return self
        # A pair takes the place of its latest like, or of its latest row if it has none.
        latest = np.zeros(len(repeats), np.int64)
        np.maximum.at(latest, pair, np.arange(len(self)) + len(self) * self.liked)
        rows = np.sort(latest % len(self))
        return replace(self[rows], rating=(np.bincount(pair, self.rating) / repeats)[pair[rows]])


@dataclass(frozen=True)
class Dataset:
    items: list[str]
    rows: Feedback
    kind: Kind
    text: csr_array | None = None  # items x terms, from the catalogue

    def __getitem__(self, rows: Rows) -> Dataset:
        return replace(self, rows=self.rows[rows])

    @property
    def rated(self) -> bool:
        return self.kind != "likes"

    @cached_property
    def pairs(self) -> Feedback:
        return self.rows.merged()

    @cached_property
    def likes(self) -> csr_array:
        """Users x items: 1 where the user liked the item."""
        return self.matrix(self.pairs.liked)

    @cached_property
    def clicks(self) -> csr_array:
        """Users x items: `likes`, with their repeats."""
        liked = self.rows[self.rows.liked]
        return csr_array((np.ones(len(liked)), (liked.user, liked.item)), shape=self.likes.shape)

    @cached_property
    def fans(self) -> csr_array:
        """Items x users: `likes`, transposed."""
        return self.likes.T.tocsr()

    def likes_in_order(self) -> Feedback:
        """By user, and each one's oldest first."""
        likes = self.pairs[self.pairs.liked]
        return likes[np.argsort(likes.user, kind="stable")]

    def matrix(self, values: Floats | Mask) -> csr_array:
        """Users x items, from a value for each of `pairs`."""
        shape = (int(self.rows.user.max(initial=0)) + 1, len(self.items))
        cells = (self.pairs.user.astype(np.int32), self.pairs.item.astype(np.int32))
        matrix = csr_array((values.astype(np.float32), cells), shape=shape)
        matrix.eliminate_zeros()
        return matrix

    def required_text(self) -> csr_array:
        if self.text is None:
            raise BanditError("a model that reads the items' text needs --catalogue")
        return self.text
