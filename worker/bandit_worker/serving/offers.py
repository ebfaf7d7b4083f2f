"""A request's candidates to the slates that can be served from them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bandit_worker.arrays import Floats
from bandit_worker.errors import BanditError
from bandit_worker.events.context import Context
from bandit_worker.policies.floors import with_floors
from bandit_worker.policies.policy import Request
from bandit_worker.policies.slates import Ordered, Pool, SlateSource
from bandit_worker.serving.ids import Id, candidate_names, segment_id
from bandit_worker.serving.personal import (
    LIST_POLICY_DRAWS,
    AffinityModel,
    SlotScorer,
    at_most_one,
    fill_slots,
    read_multipliers,
    tilted,
)
from bandit_worker.serving.quotas import Quotas
from bandit_worker.serving.sampler import Offer, Sampler, SegmentView, pool_size
from bandit_worker.serving.stamps import Stamp
from bandit_worker.serving.versions import RankingVersion


class Personalization(NamedTuple):
    """All that makes one request's answer differ from another's with the same candidates."""

    segment: Id | None
    context: Context | None
    scores: ArrayLike | None
    relevance: Floats | None  # for each candidate, against their median
    history: list[str]
    shown: list[str]


class Offers:
    def __init__(
        self,
        recommender: AffinityModel | None,
        list_policy: SlotScorer | None,
        earlier: Self | None = None,
    ) -> None:
        self.recommender, self.list_policy = recommender, list_policy
        self.stamps: dict[str, Stamp] = {}  # by the Ranker's argument
        for role, method in (("recommender", "affinity"), ("list_policy", "slot_scores")):
            if (model := getattr(self, role)) is None:
                continue
            if not callable(getattr(model, method, None)):
                raise BanditError(
                    f"{role} must be a loaded model with `{method}`, not {model!r:.80}"
                )
            is_kept = earlier and getattr(earlier, role) is model
            self.stamps[role] = earlier.stamps[role] if earlier and is_kept else Stamp.of(model)
        self.model = "+".join(stamp.id for stamp in self.stamps.values()) or None

    def segmented(self, viewer: Personalization) -> Personalization:
        """A recommender that has `segment(history)` gives one to a viewer who has none."""
        segment = getattr(self.recommender, "segment", None)
        if viewer.segment is None and callable(segment):
            return viewer._replace(segment=segment_id(segment(viewer.history)))
        return viewer

    def make(
        self,
        sampler: Sampler,
        offered: tuple[Id, ...],
        k: int | None,
        viewer: Personalization | None,
        pinned: tuple[str, ...],
        quotas: Quotas | None,
    ) -> Offer | None:
        """None if there is nothing to serve. Without a viewer, it is the caller's own order.

        The `pinned` arms take their slots out of `k`, and are left out here.
        """
        current = sampler.current
        k = None if k is None else k - len(pinned)
        left_out = current.blocked.union(pinned) if pinned else current.blocked
        if viewer is None:
            return _in_own_order(*_eligible(offered, left_out, quotas), k, quotas)

        segment = None if viewer.segment is None else str(viewer.segment)
        if segment not in current.rows:
            segment = None
        view, context = SegmentView(sampler, segment), viewer.context or {}
        viewer_key = current.policy.viewer_key(view, context)
        # With the types, since equal values need not be the same id: True == 1.
        key = (segment, offered, tuple(map(type, offered)), k, viewer_key, pinned, quotas)
        alike_for_all = (
            viewer.scores is None
            and self.recommender is None
            and self.list_policy is None
            and viewer.relevance is None
            and viewer_key is not None
        )
        try:
            if alike_for_all and (offer := sampler.offers.entries.get(key)):
                return offer
        except TypeError as error:
            raise BanditError(f"candidates must be a flat list of ids: {error}") from None

        names, places = _eligible(offered, left_out, quotas)
        if not (slots := _slots(k, names)):
            return None
        multipliers = self._multipliers(viewer.scores, viewer.history, names, places, len(offered))
        relevance = None if viewer.relevance is None else viewer.relevance[places]
        if relevance is not None and current.version is None:
            # Nothing has been published, and a plain shuffle would undo the caller's recommender.
            multipliers = at_most_one(relevance) * (1 if multipliers is None else multipliers)
        depth = len(names) if quotas else slots  # any arm may have to stand in for one too many
        request = Request(view, names, depth, multipliers, context, relevance)
        if self.list_policy is None:
            slates = current.policy.slates(request)
        else:
            slates = _listwise(self.list_policy, sampler, request, viewer)
        if (floors := _floors(current, names)) or quotas:
            drawn = slates.sample(pool_size(len(names)), np.random.default_rng(sampler.seed))
            pool = with_floors(drawn, len(names), floors) if floors else Pool(drawn, len(names))
            slates = pool.through(lambda all_: quotas.cut(all_, places, slots)) if quotas else pool
        offer = Offer(names, places, slates)
        if alike_for_all:
            sampler.offers.make_room(offer.slates.nbytes + 100 * len(offered) + 500)
            sampler.offers.entries[key] = offer
        return offer

    def _multipliers(
        self,
        scores: ArrayLike | None,
        history: list[str],
        names: list[str],
        places: Sequence[int],
        offered: int,
    ) -> Floats | None:
        factors = []
        if scores is not None:
            factors.append(read_multipliers(scores, offered, "scores")[places])
        if self.recommender is not None:
            affinity = self.recommender.affinity(history, names)
            factors.append(read_multipliers(affinity, len(names), "the recommender's affinity"))
        opinions = [at_most_one(factor) for factor in factors if factor.min() < factor.max()]
        return np.prod(opinions, axis=0) if opinions else None


def _in_own_order(
    names: list[str], places: Sequence[int], k: int | None, quotas: Quotas | None
) -> Offer | None:
    if not (slots := _slots(k, names)):
        return None
    if quotas is None:
        return Offer(names[:slots], places[:slots], Ordered.as_given(slots))
    slate = quotas.cut(np.arange(len(names))[None], places, slots)
    return Offer(names, places, Pool(slate, len(names)))


def _eligible(
    offered: Sequence[Id], left_out: frozenset[str], quotas: Quotas | None
) -> tuple[list[str], Sequence[int]]:
    """The distinct names that are not left out, and where each first stands in `offered`."""
    names = candidate_names(offered)
    distinct = set(names)
    if quotas is None and len(distinct) == len(names) and distinct.isdisjoint(left_out):
        return names, range(len(names))
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if name not in left_out:
            places.setdefault(name, place)
    if quotas:
        places = {name: place for name, place in places.items() if quotas.has_room(place)}
    return list(places), list(places.values())


def _floors(current: RankingVersion, names: Sequence[str]) -> dict[int, float]:
    """By column. They are of all traffic, holdout included, and a winner takes what they leave."""
    if not current.floors and current.winner is None:
        return {}
    floors = {n: current.floors[name] for n, name in enumerate(names) if name in current.floors}
    ranked = max(1 - current.holdout, sum(floors.values()), 1e-9)
    floors = {column: share / ranked for column, share in floors.items()}
    if current.winner in names:
        floors.pop(winner := names.index(current.winner), None)
        floors[winner] = max(1 - sum(floors.values()), 0)
    return floors


def _slots(k: int | None, names: Sequence[str]) -> int:
    return len(names) if k is None else min(int(k), len(names))


def _listwise(
    list_policy: SlotScorer, sampler: Sampler, request: Request, viewer: Personalization
) -> SlateSource:
    """The list policy reorders every joint draw, so that propensities remain plain counts."""
    count, k = len(request.names), request.k
    shortlist = min(list_policy.shortlist, count)
    bandit = sampler.current.policy.slates(request._replace(k=max(k, shortlist)))
    leaders = bandit.sample(LIST_POLICY_DRAWS, np.random.default_rng(sampler.seed))
    slots = min(k, shortlist)
    scores = np.asarray(list_policy.slot_scores(viewer.history, viewer.shown, request.names, slots))
    if scores.shape != (slots, count):
        raise BanditError(f"the list policy's scores are {scores.shape}, not {(slots, count)}")
    minds_crowds = getattr(list_policy, "crowding", None)
    crowding = None
    if callable(minds_crowds):
        crowding = minds_crowds(viewer.history, viewer.shown, request.names)
    slates = fill_slots(leaders, tilted(scores, request.multipliers), shortlist, crowding)
    return Pool(slates[:, :k], count)
