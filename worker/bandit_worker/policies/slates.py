"""Distributions over slates. A slate is k distinct columns, each standing for a candidate."""

from __future__ import annotations

from collections.abc import Callable
from random import Random
from typing import Protocol

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.policies.lots import Lots

NORMAL_REACH = 3.3  # normal draws are clipped to it

_MOST_SAMPLED_CELLS = 2_500_000  # bounds the work of sampling among many tied candidates


class SlateSource(Protocol):
    @property
    def nbytes(self) -> int: ...

    def draw(self, random: Random) -> tuple[list[int], list[float]]:
        """One slate, and the chance of each of its columns being in its slot."""

    def draw_by(self, lots: Lots) -> tuple[list[int], list[float]]:
        """The same, with the same chances over all viewers, but as one viewer's lots decide."""

    def chances(self) -> Floats:
        """Slots x columns: the chance of each column in each slot."""

    def sample(self, count: int, rng: np.random.Generator) -> Ints:
        """Up to `count` slates, one a row."""


class Pool:
    """A fixed number of slates, so that a propensity is a plain count."""

    def __init__(self, slates: Ints, columns: int, weights: Ints | None = None) -> None:
        """A slate counts as often as its weight; by default, once."""
        self._weights = weights
        self._ends = None if weights is None else np.cumsum(weights)
        self._total = len(slates) if weights is None else int(weights.sum())
        self._by_slot = np.ascontiguousarray(slates.T, np.int32)
        self._columns = columns

    @classmethod
    def of_draws(cls, draws: Floats, k: int, multipliers: Floats | None = None) -> Pool:
        """The `k` highest of each joint draw, given candidates x draws of float32 in [0, 1]."""
        if multipliers is not None:
            draws = draws * multipliers.astype(np.float32)[:, None]
        return cls(_highest(draws, k), len(draws))

    @classmethod
    def of_normals(cls, mean: Floats, deviation: Floats, normal: Floats, k: int) -> Pool:
        """The `k` highest of each joint draw of mean + deviation x normal. None is negative."""
        reach = NORMAL_REACH * deviation
        rivals = np.flatnonzero(mean + reach >= np.partition(mean - reach, -k)[-k])
        draws = normal[rivals] * deviation[rivals, None].astype(np.float32)
        draws += mean[rivals, None].astype(np.float32)
        return cls(rivals[_highest(draws, k)], len(mean))

    @property
    def nbytes(self) -> int:
        return self._by_slot.nbytes + (0 if self._ends is None else 2 * self._ends.nbytes)

    def draw(self, random: Random) -> tuple[list[int], list[float]]:
        pick = random.randrange(self._total)
        return self._served(pick if self._ends is None else self._ends.searchsorted(pick, "right"))

    def draw_by(self, lots: Lots) -> tuple[list[int], list[float]]:
        """Slot by slot, among the slates that begin as this one has so far."""
        rows = np.arange(self._by_slot.shape[1])
        for slot, filled in enumerate(self._by_slot):
            shares = np.bincount(
                filled[rows], None if self._weights is None else self._weights[rows]
            )
            columns = np.flatnonzero(shares)
            rows = rows[
                filled[rows] == columns[(lots.times(slot, columns) / shares[columns]).argmin()]
            ]
            if len(rows) == 1:
                break
        return self._served(rows[0])

    def chances(self) -> Floats:
        counts = [np.bincount(slot, self._weights, self._columns) for slot in self._by_slot]
        return np.array(counts) / self._total

    def sample(self, count: int, rng: np.random.Generator) -> Ints:
        if self._ends is None:
            return self._by_slot.T[:count]
        return self._by_slot.T[
            self._ends.searchsorted(rng.integers(self._total, size=count), "right")
        ]

    def through(self, change: Callable[[Ints], Ints]) -> Pool:
        """Each slate is changed, and keeps its chance."""
        return Pool(change(self._by_slot.T), self._columns, self._weights)

    def _served(self, row: int | np.integer) -> tuple[list[int], list[float]]:
        slate = self._by_slot[:, row]
        matches = self._by_slot == slate[:, None]
        counts = (
            map(np.count_nonzero, matches) if self._weights is None else matches @ self._weights
        )
        return slate.tolist(), [int(count) / self._total for count in counts]


def _highest(draws: Floats, k: int) -> Ints:
    """Draws x k: the candidates with the highest values, highest first.

    Sorting integers is several times faster than `argsort`. Floats that are not negative order
    like their bits, so each carries its candidate's number in the lowest ones.
    """
    candidates, size = draws.shape
    bits = draws.view(np.uint32).T
    keys: Ints
    if candidates <= 256:
        mask = (1 << (candidates - 1).bit_length()) - 1
        keys = bits.copy()
        keys &= ~np.uint32(mask)
    else:  # numbers this long would cost a float32 too much of its precision
        mask = 2**32 - 1
        keys = bits.astype(np.uint64, order="C") << 32
    # Scrambled anew in each draw, so that a tie does not always go to the same candidate.
    scramble = np.arange(size, dtype=keys.dtype)[:, None] & mask
    keys |= np.arange(candidates, dtype=keys.dtype) ^ scramble
    if candidates > 20 * k + 100:
        keys.partition(-k, axis=1)
        keys = keys[:, -k:]
    keys.sort(axis=1)
    highest: Ints = (keys[:, : -k - 1 : -1] & mask) ^ scramble
    return highest


class Ordered:
    """Highest score first, ties in random order.

    With chance `epsilon` the `among` highest, by default all, are shuffled instead.
    """

    def __init__(
        self, scores: Floats, k: int, epsilon: float = 0.0, among: int | None = None
    ) -> None:
        self._k = k
        self._epsilon = epsilon
        self._among = min(among or len(scores), len(scores))
        negated = -scores
        self._order = negated.argsort()
        descending = negated[self._order]
        # The arm at rank r ties with those at the ranks from start[r] up to end[r].
        self._start = descending.searchsorted(descending, "left")
        self._end = descending.searchsorted(descending, "right")

    @classmethod
    def as_given(cls, k: int) -> Ordered:
        return cls(-np.arange(float(k)), k)

    @property
    def nbytes(self) -> int:
        return 3 * self._order.nbytes

    def draw(self, random: Random) -> tuple[list[int], list[float]]:
        k, among, epsilon = self._k, self._among, self._epsilon
        ranks = list(range(k))
        if random.random() < epsilon:
            ranks[:among] = random.sample(range(among), min(k, among))
        slate = []
        ties: dict[int, _Deck] = {}
        for rank in ranks:
            start, end = self._start.item(rank), self._end.item(rank)
            if start not in ties:
                ties[start] = _Deck(end - start)
            slate.append(self._order.item(start + ties[start].deal(random)))
        return slate, self._propensities(ranks)

    def draw_by(self, lots: Lots) -> tuple[list[int], list[float]]:
        is_exploring = lots.own() < self._epsilon
        reach = self._end.item(max(self._k, self._among * is_exploring) - 1)
        columns = self._order[:reach]
        ranks = np.lexsort((lots.times(0, columns), self._start[:reach]))
        if is_exploring:
            explored = ranks[: self._among]
            explored[:] = explored[lots.times(1, columns[explored]).argsort()]
        return columns[ranks[: self._k]].tolist(), self._propensities(ranks[: self._k].tolist())

    def _propensities(self, ranks: list[int]) -> list[float]:
        propensities, among = [], self._among
        for slot, rank in enumerate(ranks):
            start, end = self._start.item(rank), self._end.item(rank)
            greedy = float(start <= slot < end)
            exploring = max(min(end, among) - start, 0) / among if slot < among else greedy
            propensities.append((greedy + self._epsilon * (exploring - greedy)) / (end - start))
        return propensities

    def chances(self) -> Floats:
        start, end, among = self._start, self._end, self._among
        slots = np.arange(self._k)[:, None]
        greedy = ((start <= slots) & (slots < end)).astype(float)
        shuffled = np.maximum(np.minimum(end, among) - start, 0) / among
        exploring = np.where(slots < among, shuffled, greedy)
        chances = np.empty_like(greedy)
        chances[:, self._order] = (greedy + self._epsilon * (exploring - greedy)) / (end - start)
        return chances

    def sample(self, count: int, rng: np.random.Generator) -> Ints:
        k, among = self._k, self._among
        # A tie for the last place that is explored must be settled before the exploring.
        depth = max(k, among) if among < len(self._order) else k
        reach = max(self._end.item(depth - 1), among if self._epsilon else 0)
        count = max(1, min(count, _MOST_SAMPLED_CELLS // reach))
        ranks = _shuffle(
            np.tile(np.arange(reach, dtype=np.int32), (count, 1)), self._end[:depth], rng
        )
        if self._epsilon:
            exploring = rng.random(count) < self._epsilon
            ranks[exploring] = _shuffle(ranks[exploring], np.full(min(k, among), among), rng)
        return self._order[ranks[:, :k]]


def _shuffle(table: Ints, ends: Ints, rng: np.random.Generator) -> Ints:
    """Fisher and Yates in every row at once: column c is filled from those up to `ends[c]`."""
    rows = np.arange(len(table))
    for column, end in enumerate(ends.tolist()):
        if end > column + 1:
            other = rng.integers(column, end, len(table))
            table[rows, column], table[rows, other] = table[rows, other], table[rows, column]
    return table


class _Deck:
    """Deals the numbers below `size` in random order: a shuffle that pays only for those dealt."""

    def __init__(self, size: int) -> None:
        self._left = size
        self._moved: dict[int, int] = {}

    def deal(self, random: Random) -> int:
        place = random.randrange(self._left)
        self._left -= 1
        card = self._moved.get(place, place)
        self._moved[place] = self._moved.get(self._left, self._left)
        return card
