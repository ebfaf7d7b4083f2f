"""Orders a service's candidates by the latest ranking, without I/O."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from types import EllipsisType
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from bandit_worker.arrays import Floats
from bandit_worker.clock import SECOND_US, now_us
from bandit_worker.errors import BanditError
from bandit_worker.events.context import Context
from bandit_worker.events.evidence import HOLDOUT_POLICY, PAUSED_POLICY
from bandit_worker.policies.lots import Lots, text_seed
from bandit_worker.serving.ids import (
    Id,
    candidate_names,
    known_names,
    listed,
    optional_id,
    required_id,
    segment_id,
)
from bandit_worker.serving.offers import Offers, Personalization
from bandit_worker.serving.personal import AffinityModel, SlotScorer, read_relevance
from bandit_worker.serving.pins import Pins
from bandit_worker.serving.quotas import AtMost, Quotas
from bandit_worker.serving.ranking import ArmId, Ranking, as_logged
from bandit_worker.serving.sampler import Sampler
from bandit_worker.serving.versions import Assembly, RankingVersion
from bandit_worker.settings import Settings

if TYPE_CHECKING:
    from bandit_worker.serving.follower import Follower

_MOST_CACHED_EXPERIMENTS = 2000


class Ranker:
    """Samples a list for each request. One Ranker serves all experiments and all threads."""

    def __init__(
        self,
        seed: int | None = None,
        *,
        recommender: AffinityModel | None = None,
        list_policy: SlotScorer | None = None,
    ) -> None:
        self._offers = Offers(recommender, list_policy)
        self._assembly = Assembly()
        self._samplers: dict[str, Sampler] = {}
        self._follower: Follower | None = None
        self._settings: Settings | None = None
        self._cached: set[str] = set()  # the experiments whose samplers may hold draws
        self._start_sampling(seed)
        _RANKERS.add(self)

    @classmethod
    def follow(
        cls,
        source: Settings | str,
        *,
        wait: float = 10.0,
        seed: int | None = None,
        recommender: AffinityModel | None = None,
        list_policy: SlotScorer | None = None,
    ) -> Self:
        """A Ranker that reads the ranking topic in a thread of its own.

        `source` is the worker's settings, or just Kafka's bootstrap address. It returns once the
        topic is read, so that blocks hold from the first request, or else after `wait` seconds.
        """
        from bandit_worker.serving.follower import Follower  # only this needs librdkafka

        ranker = cls(seed, recommender=recommender, list_policy=list_policy)
        ranker._settings = None if isinstance(source, str) else source
        ranker._follower = Follower(source, ranker.apply)
        if wait != 0:
            ranker._follower.wait_for_start(wait)
        return ranker

    def apply(self, values: Iterable[bytes | str | None]) -> None:
        """Takes in values from the ranking topic, in any order."""
        with self._applying:
            changed = self._assembly.add(values)
            samplers = dict(self._samplers)
            for experiment, current in changed.items():
                if current is None:
                    samplers.pop(experiment, None)
                else:
                    samplers[experiment] = Sampler(current, self._rng)
            self._samplers = samplers  # replaced whole, so that requests need no lock

    def use(
        self,
        *,
        recommender: AffinityModel | EllipsisType | None = ...,
        list_policy: SlotScorer | EllipsisType | None = ...,
    ) -> None:
        """Serves with these from the next request on. One left out stays, and None removes it."""
        with self._applying:
            self._offers = Offers(
                self._offers.recommender if recommender is ... else recommender,
                self._offers.list_policy if list_policy is ... else list_policy,
                self._offers,
            )

    def rank(
        self,
        experiment: str,
        candidates: Iterable[ArmId],
        k: int | None = None,
        *,
        segment: Id | None = None,
        user: Id | None = None,
        session: Id | None = None,
        context: Context | None = None,
        scores: ArrayLike | None = None,
        relevance: ArrayLike | None = None,
        history: Iterable[Id] = (),
        shown: Iterable[Id] = (),
        pinned: Mapping[int, ArmId] | None = None,
        categories: Iterable[Id | None] | None = None,
        at_most: AtMost | None = None,
    ) -> Ranking[ArmId]:
        """Up to `k` distinct candidates in the order to show them, each with its propensity."""
        experiment, user = _name(experiment), optional_id(user, "user")
        session = optional_id(session, "session")
        offered = _offered(candidates, k)
        viewer = _viewer(segment, context, scores, relevance, history, shown, len(offered))
        offers, sampler = self._offers, self._sampler(experiment)
        viewer = offers.segmented(viewer)
        current = sampler.current
        pins = None if pinned is None else Pins(pinned, k, current.blocked)
        holder = _holder(current, user, session)
        policy = _own_order_policy(current, experiment, holder)
        if holder is None and not policy and current.holdout > self._random.random():
            policy = HOLDOUT_POLICY
        columns: list[int] = []
        places: list[int] = []
        propensities: list[float] = []
        taken = tuple(pins.names) if pins else ()
        quotas = Quotas.read(categories, at_most, offered, taken)
        if offer := offers.make(sampler, offered, k, None if policy else viewer, taken, quotas):
            if current.sticky and holder is not None:
                columns, propensities = offer.slates.draw_by(Lots(experiment, holder, offer.names))
            else:
                columns, propensities = offer.slates.draw(self._random)
            places = [offer.places[column] for column in columns]
        arms = [offered[place] for place in places]
        ranks: Sequence[int | None] = columns
        relevances = None if viewer.relevance is None else viewer.relevance[places].tolist()
        if pins:
            arms = pins.among(arms, pins.arms)
            propensities = pins.among(propensities, [1.0] * len(taken))
            ranks = pins.among(ranks, [None] * len(taken))
            relevances = relevances and pins.among(relevances, [None] * len(taken))
        return Ranking(
            arms,
            propensities,
            experiment,
            policy or current.policy.name(),
            current.version,
            viewer.segment,
            user,
            session,
            context,
            None if policy else offers.model,
            _ranks=ranks,
            _relevances=relevances or None,
        )

    def chances(
        self,
        experiment: str,
        candidates: Iterable[Id],
        k: int | None = None,
        *,
        segment: Id | None = None,
        user: Id | None = None,
        session: Id | None = None,
        context: Context | None = None,
        scores: ArrayLike | None = None,
        relevance: ArrayLike | None = None,
        history: Iterable[Id] = (),
        shown: Iterable[Id] = (),
        pinned: Mapping[int, Id] | None = None,
        categories: Iterable[Id | None] | None = None,
        at_most: AtMost | None = None,
    ) -> Floats:
        """Slots x candidates: the propensity that `rank` would report for each in each slot.

        A blocked candidate, a repeat and a slot that cannot be filled all have zeros.
        """
        experiment, user = _name(experiment), optional_id(user, "user")
        offered = _offered(candidates, k)
        viewer = _viewer(segment, context, scores, relevance, history, shown, len(offered))
        offers, sampler = self._offers, self._sampler(experiment)
        holder = _holder(sampler.current, user, optional_id(session, "session"))
        pins = Pins({} if pinned is None else pinned, k, sampler.current.blocked)
        own_order, taken = _own_order_policy(sampler.current, experiment, holder), tuple(pins.names)
        quotas, viewer = Quotas.read(categories, at_most, offered, taken), offers.segmented(viewer)
        offer = offers.make(sampler, offered, k, None if own_order else viewer, taken, quotas)
        filled = offer.slates.chances() if offer else np.zeros((0, 0))
        slots = pins.among(range(len(filled)), [-1] * len(taken))
        chances = np.zeros((max(len(offered), len(slots)) if k is None else k, len(offered)))
        is_free = np.array(slots, int) >= 0
        if offer:
            chances[np.flatnonzero(is_free)[:, None], np.asarray(offer.places)] = filled
        names = candidate_names(offered) if taken else []
        for slot, name in zip(np.flatnonzero(~is_free), taken, strict=True):
            if name in names:
                chances[slot, names.index(name)] = 1
        return chances

    def version(self, experiment: str) -> int | None:
        """The version in use; None if there is none."""
        return self._samplers.get(_name(experiment), self._blank).current.version

    def age(self, experiment: str | None = None) -> float:
        """Seconds since the version in use was published; infinite if there is none.

        Without an experiment, it is the age of the newest version of any.
        """
        times = [
            sampler.current.published_ms or 0
            for name, sampler in self._samplers.items()
            if experiment is None or name == _name(experiment)
        ]
        return max(0, now_us() - 1000 * max(times)) / SECOND_US if times else math.inf

    def model_ages(self) -> dict[str, float]:
        """Seconds since the `recommender` and the `list_policy` in use were fitted."""
        return {role: stamp.age() for role, stamp in self._offers.stamps.items()}

    def wait_until_ready(self, timeout: float | None = None) -> bool:
        """Whether the ranking topic was read to its end within `timeout` seconds."""
        return self._follower is None or self._follower.wait_until_caught_up(timeout)

    def close(self) -> None:
        """Stops following. The Ranker goes on answering from what it has."""
        if self._follower:
            self._follower.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _sampler(self, experiment: str) -> Sampler:
        if (sampler := self._samplers.get(experiment)) is None:
            # A test's first viewers come before its first ranking.
            is_sticky = self._settings and self._settings.experiment(experiment).sticky
            return self._sticky_blank if is_sticky else self._blank
        self._cached.add(experiment)
        if len(self._cached) > _MOST_CACHED_EXPERIMENTS:
            self._cached = set()
            for each in self._samplers.values():
                each.empty_caches()
        return sampler

    def _start_sampling(self, seed: int | None) -> None:
        self._applying = threading.Lock()
        self._rng = np.random.default_rng(seed)
        self._random = Random(self._rng.bytes(32))
        self._blank = Sampler(RankingVersion.blank(), self._rng)
        self._sticky_blank = Sampler(replace(RankingVersion.blank(), sticky=True), self._rng)
        self._samplers = {
            experiment: Sampler(sampler.current, self._rng)
            for experiment, sampler in self._samplers.items()
        }

    def _after_fork(self) -> None:
        """A child must not repeat its parent's draws, and inherits none of its threads."""
        self._start_sampling(None)
        # The fork may have caught the parent's follower halfway through a message.
        self._assembly = Assembly({name: self.version(name) or 0 for name in self._samplers})
        if self._follower:
            self._follower.resume_after_fork()


def _name(experiment: str) -> str:
    return str(required_id(experiment, "experiment"))


def _viewer(
    segment: Id | None,
    context: Context | None,
    scores: ArrayLike | None,
    relevance: ArrayLike | None,
    history: Iterable[Id],
    shown: Iterable[Id],
    candidates: int,
) -> Personalization:
    """Reads the ids even where nothing will use them, so that a mistake shows at once."""
    past = known_names(history, "history"), known_names(shown, "shown")
    relative = None if relevance is None else read_relevance(relevance, candidates)
    context = None if context is None else as_logged(context)
    return Personalization(segment_id(segment), context, scores, relative, *past)


def _offered(candidates: Iterable[ArmId], k: int | None) -> tuple[ArmId, ...]:
    if k is not None and not (isinstance(k, int | np.integer) and k >= 0):
        raise BanditError(f"k must be a whole number that is not negative, or None, not {k!r}")
    return listed(candidates, "candidates")


def _holder(current: RankingVersion, user: Id | None, session: Id | None) -> Id | None:
    """Whose lots decide the holdout, and a sticky arm."""
    return session if user is None and current.sticky else user


def _own_order_policy(current: RankingVersion, experiment: str, user: Id | None) -> str | None:
    """The name under which this user is sure to get the caller's own order, if there is one."""
    if current.paused:
        return PAUSED_POLICY
    if current.holdout == 1:
        return HOLDOUT_POLICY
    if current.holdout and user is not None:
        lot = text_seed(f"{experiment}\0{user}")
        if lot < current.holdout * 2**64:
            return HOLDOUT_POLICY
    return None


def _revive_rankers() -> None:
    for ranker in list(_RANKERS):
        ranker._after_fork()


_RANKERS: weakref.WeakSet[Ranker] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_revive_rankers)
