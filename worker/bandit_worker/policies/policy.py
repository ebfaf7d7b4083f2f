"""What every policy does, and what it is given."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

import msgspec
import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.events.context import Context
from bandit_worker.policies.arms import Arms, RequestTerms
from bandit_worker.policies.slates import Ordered, Pool, SlateSource
from bandit_worker.settings import ExperimentSettings

UNTRIED_SCORE = 1e9  # above any confidence bound, yet finite, as JSON needs


class ExperimentState(NamedTuple):
    """An experiment at the moment of publishing."""

    settings: ExperimentSettings
    arms: Arms  # those that may be served
    trials: int
    decisions: int
    previous: Policy | None  # as last published
    advice_weights: tuple[float, float] | None = None  # of order and relevance, where learned


class Knowledge(Protocol):
    """One published version, as one segment sees it."""

    def knows_any(self, names: Sequence[str]) -> bool: ...

    def arms(self, names: Sequence[str]) -> Arms: ...

    def terms(self, names: Sequence[str]) -> RequestTerms: ...

    def feature_values(self, context: Context) -> Floats:
        """The context as a vector, in the order of `Arms.theta`."""

    def draws(self, names: Sequence[str]) -> Floats:
        """Arms x draws of their click rates, the same at every call."""

    def normal_draws(self, names: Sequence[str]) -> Floats:
        """Arms x standard normal draws, the same at every call."""

    def taste_columns(self, context: Context) -> tuple[int, ...]:
        """The columns of `RequestTerms.tastes` that hold for this viewer."""

    def uniform_draws(self, names: Sequence[str]) -> Floats:
        """Arms x draws between 0 and 1, the same at every call."""


class Request(NamedTuple):
    knowledge: Knowledge
    names: Sequence[str]  # distinct, and at least `k`
    k: int
    multipliers: Floats | None
    context: Context
    relevance: Floats | None = None  # against the candidates' median


class Policy(msgspec.Struct, frozen=True, tag_field="name"):
    """A policy's fields are all that it needs besides the arms. They travel in the ranking."""

    reads_segments: ClassVar[bool] = False

    @classmethod
    def name(cls) -> str:
        return str(cls.__struct_config__.tag)

    @classmethod
    def at(cls, state: ExperimentState) -> Self:
        """The policy to publish now."""
        return cls()

    def viewer_key(self, knowledge: Knowledge, context: Context) -> Hashable | None:
        """The same for contexts that get the same lists. None if no two are likely to."""
        return ()

    def scores(self, arms: Arms, rng: np.random.Generator) -> Floats:
        """Numbers whose descending order is one list that this policy would serve."""
        raise NotImplementedError

    def slates(self, request: Request) -> SlateSource:
        """Every list that this policy would serve, each with its chance."""
        raise NotImplementedError


def uniformly(request: Request) -> SlateSource:
    """Every order alike. Multipliers need a draw to act on, so they get a uniform one."""
    count = len(request.names)
    if request.multipliers is None:
        return Ordered(np.zeros(count), request.k)
    return Pool.of_draws(
        request.knowledge.uniform_draws(request.names), request.k, request.multipliers
    )


def best_first(
    scores: Floats, request: Request, epsilon: float = 0.0, among: int | None = None
) -> SlateSource:
    if request.multipliers is not None:
        # A negative score would be made worse by a larger multiplier.
        scores = np.maximum(scores, 1e-12) * request.multipliers
    return Ordered(scores, request.k, epsilon, among)
