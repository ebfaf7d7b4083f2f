"""How a viewer's own history enters a ranking."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from bandit_worker.arrays import Floats, Ints
from bandit_worker.errors import BanditError

LIST_POLICY_DRAWS = 500
_WIDEST_LOG_RELEVANCE = 20.0


class AffinityModel(Protocol):
    def affinity(self, history: Sequence[str], candidates: Sequence[str], /) -> Floats:
        """A multiplier on the bandit's draw for each candidate; 1 is no opinion."""


class SlotScorer(Protocol):
    @property
    def shortlist(self) -> int:
        """How many of the bandit's leading candidates it chooses among."""

    def slot_scores(
        self, history: Sequence[str], shown: Sequence[str], candidates: Sequence[str], k: int, /
    ) -> Floats:
        """Slots x candidates: how much each slot wants each candidate, on a log scale."""


class Crowding(NamedTuple):
    """What a slot scorer's `crowding(history, shown, candidates)` gives, if it has that method."""

    topics: Ints  # one for each candidate
    cost: float  # in slot score, for each arm of the same topic that is higher in the list


def _read_numbers(values: ArrayLike, count: int, source: str) -> Floats:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError, OverflowError):
        raise BanditError(f"{source} must be a list of numbers") from None
    if numbers.shape != (count,):
        raise BanditError(f"{source} must hold one number for each of the {count} candidates")
    return numbers


def read_multipliers(values: ArrayLike, count: int, source: str) -> Floats:
    multipliers = _read_numbers(values, count, source)
    if not np.all(np.isfinite(multipliers) & (multipliers >= 0)):
        raise BanditError(f"{source} must be finite and not negative")
    # -0.0 has its highest bit set, and draws are sorted by their bits.
    return np.where(multipliers > 0, multipliers, 0.0)


def read_relevance(values: ArrayLike, count: int) -> Floats:
    """Against their median, so that a scale which differs from request to request does no harm."""
    relevance = _read_numbers(values, count, "relevance")
    if not (usable := np.isfinite(relevance) & (relevance > 0)).all():
        raise BanditError(
            f"relevance must be finite and above 0, and [{usable.argmin()}] is not. Give an "
            "unscored candidate a typical score, and pass exp(score) for signed ones"
        )
    if count == 0:
        return relevance
    logs = np.log(relevance)
    logs -= np.partition(logs, count // 2)[count // 2]
    return np.exp(logs.clip(-_WIDEST_LOG_RELEVANCE, _WIDEST_LOG_RELEVANCE))  # type: ignore[no-any-return]


def at_most_one(multipliers: Floats) -> Floats:
    """Only their ratios matter, and at this scale no product overflows."""
    return multipliers / (multipliers.max() or 1.0)


def tilted(slot_scores: Floats, multipliers: Floats | None) -> Floats:
    """Finite slot scores. They are logarithms of weights, so a multiplier's logarithm is added."""
    scores: Floats = np.nan_to_num(slot_scores.astype(float))
    if multipliers is None:
        return scores
    with np.errstate(divide="ignore"):
        return np.maximum(scores + np.log(multipliers), np.finfo(float).min)


def fill_slots(
    leaders: Ints, slot_scores: Floats, shortlist: int, crowding: Crowding | None = None
) -> Ints:
    """Gives each slot the best candidate left among the first `shortlist` of each row.

    A tie goes to the bandit's choice, and slots past the shortlist keep the bandit's order.
    """
    slates = leaders.copy()
    shortlists = leaders[:, :shortlist].astype(np.intp)
    draws = np.arange(len(leaders))
    taken = np.zeros(shortlists.shape)
    topics = crowding.topics[shortlists] if crowding else shortlists
    for slot, scores in enumerate(slot_scores):
        best = np.argmax(scores[shortlists] + taken, axis=1)
        slates[:, slot] = shortlists[draws, best]
        taken[draws, best] = -np.inf
        if crowding:
            taken -= crowding.cost * (topics == topics[draws, best, None])
    return slates
