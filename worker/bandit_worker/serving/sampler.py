"""One ranking version at work in one process: its draws, and the slates made from them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.events.context import Context, category, features
from bandit_worker.policies.arms import Arms, RequestTerms
from bandit_worker.policies.lots import text_seed
from bandit_worker.policies.slates import NORMAL_REACH, SlateSource
from bandit_worker.serving.versions import UNSEEN_ROW, RankingVersion

V = TypeVar("V")

DRAW_BYTES = 64 * 2**20
OFFER_BYTES = 8 * 2**20

_LARGEST_FEATURE = 1e100  # its square is still a float


def pool_size(candidates: int) -> int:
    """How many joint draws a list is served from: as many as keep a request quick.

    None is a power of two, at which transposing the draws thrashes the processor's cache.
    """
    if candidates <= 16:
        return 4000
    if candidates <= 128:
        return 500
    return 250 if candidates <= 10_000 else 25


class Memo(Generic[V]):
    """A cache that starts afresh when it is full. Threads share it without a lock."""

    def __init__(self, most_bytes: int) -> None:
        self.entries: dict[Hashable, V] = {}
        self._most_bytes = most_bytes
        self._bytes = 0

    def make_room(self, nbytes: int) -> None:
        if self._bytes + nbytes > self._most_bytes:
            self.entries, self._bytes = {}, 0
        self._bytes += nbytes


class Offer(NamedTuple):
    """What can be served from one list of candidates."""

    names: Sequence[str]
    places: Sequence[int]  # for each column of `slates`, its index in the caller's list
    slates: SlateSource


class Sampler:
    def __init__(self, current: RankingVersion, rng: np.random.Generator) -> None:
        self.current = current
        # Sticky shares must not move by the luck of the draws, between versions or processes.
        self.seed = text_seed(current.experiment) if current.sticky else int(rng.integers(2**63))
        self.rng = np.random.default_rng([self.seed, 1])
        self.empty_caches()

    def empty_caches(self) -> None:
        self.offers: Memo[Offer] = Memo(OFFER_BYTES)
        self.draws: Memo[dict[str, bytes]] = Memo(DRAW_BYTES)
        self.normals: dict[int, Floats] = {}  # by the pool's size


@dataclass(frozen=True)
class SegmentView:
    """A policy's `Knowledge`: the segment's own posteriors, and the overall ones for the rest."""

    sampler: Sampler
    segment: str | None

    def knows_any(self, names: Sequence[str]) -> bool:
        return not self.sampler.current.rows[None].keys().isdisjoint(names)

    def arms(self, names: Sequence[str]) -> Arms:
        current = self.sampler.current
        rows = map(current.rows[None].get, names, repeat(UNSEEN_ROW))
        if self.segment is not None:
            rows = map(current.rows[self.segment].get, names, rows)
        return current.arms[np.fromiter(rows, np.intp, len(names))]

    def terms(self, names: Sequence[str]) -> RequestTerms:
        current = self.sampler.current
        rows = map(current.rows[None].get, names, repeat(UNSEEN_ROW))
        return current.terms[np.fromiter(rows, np.intp, len(names))]

    def feature_values(self, context: Context) -> Floats:
        values = features({name: value for name, value in context.items() if _is_usable(value)})
        return np.array([values.get(name, 0.0) for name in self.sampler.current.features])

    def draws(self, names: Sequence[str]) -> Floats:
        size = pool_size(len(names))
        drawn = self.sampler.draws.entries.get((self.segment, size), {})
        try:
            joined = b"".join(map(drawn.__getitem__, names))
        except KeyError:
            joined = b"".join(map(self._draw_missing(names, size, drawn).__getitem__, names))
        return np.frombuffer(joined, np.float32).reshape(len(names), size)

    def normal_draws(self, names: Sequence[str]) -> Floats:
        count, size = len(names), pool_size(len(names))
        if len(drawn := self.sampler.normals.get(size, ())) < count:
            # From the seed, so that a longer table begins with the shorter one.
            rng = np.random.default_rng([self.sampler.seed, 2, size])
            drawn = rng.standard_normal((max(count, 2 * len(drawn)), size), np.float32)
            self.sampler.normals[size] = drawn.clip(-NORMAL_REACH, NORMAL_REACH, out=drawn)
        return self._dealt(drawn[:count], names)  # type: ignore[arg-type]

    def taste_columns(self, context: Context) -> tuple[int, ...]:
        found = (
            columns.get(category(context.get(feature)))
            for feature, columns in self.sampler.current.taste_columns.items()
        )
        return tuple(column for column in found if column is not None)

    def uniform_draws(self, names: Sequence[str]) -> Floats:
        rng = np.random.default_rng(self.sampler.seed)
        return self._dealt(rng.random((len(names), pool_size(len(names))), np.float32), names)

    def _dealt(self, rows: Floats, names: Sequence[str]) -> Floats:
        """Where arms are sticky, each gets the same row in any order of the candidates."""
        if not self.sampler.current.sticky:
            return rows
        return rows[np.argsort(sorted(range(len(names)), key=names.__getitem__))]

    def _draw_missing(
        self, names: Sequence[str], size: int, drawn: dict[str, bytes]
    ) -> dict[str, bytes]:
        memo = self.sampler.draws
        memo.make_room(sum(name not in drawn for name in names) * (4 * size + 100))
        drawn = memo.entries.setdefault((self.segment, size), {})
        missing = [name for name in names if name not in drawn]
        arms = self.arms(missing)
        alpha, beta = arms.draw_alpha[:, None], arms.draw_beta[:, None]
        if self.sampler.current.sticky:
            own = (np.random.default_rng(text_seed(name, self.sampler.seed)) for name in missing)
            rates = np.array([rng.beta(alpha[n], beta[n], size) for n, rng in enumerate(own)])
        else:
            rates = self.sampler.rng.beta(alpha, beta, (len(missing), size))
        for name, row in zip(missing, rates.astype(np.float32), strict=True):
            drawn.setdefault(name, row.tobytes())  # another thread's draws may be in use by now
        return drawn


def _is_usable(value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value) < _LARGEST_FEATURE
    return isinstance(value, str)
