"""One whole version of an experiment's ranking, put together from its messages."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter

import msgspec
import numpy as np

from bandit_worker.policies import Policy
from bandit_worker.policies.arms import Arms, RequestTerms, upper_triangle
from bandit_worker.policies.random import Random
from bandit_worker.policies.thompson import Thompson
from bandit_worker.serving.messages import FORMAT, Heading, RankedArm, RankingMessage, UnseenArm

log = logging.getLogger(__name__)

UNSEEN_ROW = 0

_UNFINISHED_VERSIONS = 4  # how many incomplete versions of one experiment are kept
_HEADING = msgspec.json.Decoder(Heading)
_MESSAGE = msgspec.json.Decoder(RankingMessage)


@dataclass(frozen=True)
class RankingVersion:
    arms: Arms  # the unseen arm, then the overall ranking's arms, then those of every segment
    terms: RequestTerms  # as far as the overall ranking's
    rows: dict[str | None, dict[str, int]]  # segment, then name, to a row of `arms`
    policy: Policy = field(default_factory=Random)
    version: int | None = None
    published_ms: int | None = None
    paused: bool = False
    holdout: float = 0.0
    blocked: frozenset[str] = frozenset()
    features: Sequence[str] = ()
    taste_columns: dict[str, dict[str | None, int]] = field(
        default_factory=dict
    )  # by feature, then value
    experiment: str = ""
    sticky: bool = False
    winner: str | None = None
    floors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def blank(cls) -> RankingVersion:
        """What is served where nothing has been published."""
        return cls(_unseen(UnseenArm(), features=0), _terms([UnseenArm()], 0), {None: {}})

    @classmethod
    def of(cls, parts: Sequence[_Part]) -> RankingVersion:
        """Raises `ValueError` if the parts do not fit together."""
        messages = [part.message for part in parts]
        first = messages[0]
        if first.policy is None:
            raise ValueError("it names no policy")
        features = [name for message in messages for name in message.features]
        tables = [_unseen(first.unseen, len(features))]
        rows: dict[str | None, dict[str, int]] = {None: {}}
        start = UNSEEN_ROW + 1
        for part in filter(lambda part: len(part.arms), parts):
            tables.append(part.arms)
            numbers = range(start, start + len(part.arms))
            segment = rows.setdefault(part.message.segment, {})
            segment.update(zip(part.arms.name.tolist(), numbers, strict=True))
            start = numbers.stop
        overall = [part.terms for part in parts if part.message.segment is None]
        return cls(
            Arms.concatenate(tables),
            RequestTerms.concatenate([_terms([first.unseen], len(_values(first))), *overall]),
            rows,
            first.policy,
            first.version,
            first.published_ms,
            first.paused,
            first.holdout,
            frozenset(name for message in messages for name in message.blocked),
            features,
            _taste_columns(first),
            first.experiment,
            first.sticky,
            first.winner,
            {name: share for message in messages for name, share in message.floors},
        )


class Assembly:
    """Collects messages, in any order, and gives each version once it is whole."""

    def __init__(self, versions: dict[str, int] | None = None) -> None:
        self._versions = versions or {}  # the newest whole version of each experiment
        self._drafts: dict[str, dict[int, _Draft]] = {}

    def add(self, values: Iterable[bytes | str | None]) -> dict[str, RankingVersion | None]:
        """The experiments that have a newer version now; None for one that is gone."""
        changed: dict[str, RankingVersion | None] = {}
        # Backwards: in a backlog, the newest version then spares reading the older ones.
        for value in reversed(list(values)):
            try:
                if value is not None:
                    changed |= self._add(value)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                log.warning("Skipped an unreadable ranking message: %.200r", error)
        return changed

    def _add(self, value: bytes | str) -> dict[str, RankingVersion | None]:
        heading = _HEADING.decode(value)
        experiment, version = heading.experiment, heading.version
        if heading.format != FORMAT:
            raise ValueError(f"its format is {heading.format}, and this Ranker reads {FORMAT}")
        if experiment in self._versions and version <= self._versions[experiment]:
            return {}
        message = _MESSAGE.decode(value)
        drafts = self._drafts.setdefault(experiment, {})
        if message.gone:
            if message.segment is not None or message.part > 0:
                return {}  # the version that replaces it says which parts there are
            whole = None
        else:
            draft = drafts.setdefault(version, _Draft())
            draft.add(message)
            if not draft.is_whole():
                if len(drafts) > _UNFINISHED_VERSIONS:
                    del drafts[min(drafts)]
                return {}
            whole = RankingVersion.of(drafts.pop(version).in_order())
        self._versions[experiment] = version
        self._drafts[experiment] = {newer: drafts[newer] for newer in drafts if newer > version}
        return {experiment: whole}


@dataclass(frozen=True)
class _Part:
    message: RankingMessage  # without its arms, which are far smaller as columns
    arms: Arms
    terms: RequestTerms


class _Draft:
    def __init__(self) -> None:
        self._segments: dict[str | None, dict[int, _Part]] = {}
        self._whole: set[str | None] = set()

    def add(self, message: RankingMessage) -> None:
        if message.part >= message.parts:
            raise ValueError(f"it is part {message.part} of {message.parts}")
        terms = _terms(message.arms if message.segment is None else [], len(_values(message)))
        part = _Part(msgspec.structs.replace(message, arms=[]), _columns(message.arms), terms)
        parts = self._segments.setdefault(message.segment, {})
        parts[message.part] = part
        if len(parts) == message.parts and 0 in parts:
            self._whole.add(message.segment)

    def is_whole(self) -> bool:
        return None in self._whole and len(self._whole) > self._segments[None][0].message.segments

    def in_order(self) -> list[_Part]:
        segments = sorted(self._segments.items(), key=lambda item: item[0] is not None)
        return [parts[number] for _, parts in segments for number in sorted(parts)]


def _values(message: RankingMessage) -> Sequence[tuple[str, str]]:
    return message.policy.values if isinstance(message.policy, Thompson) else ()


def _taste_columns(message: RankingMessage) -> dict[str, dict[str | None, int]]:
    columns: dict[str, dict[str | None, int]] = {}
    for column, (feature, value) in enumerate(_values(message)):
        columns.setdefault(feature, {})[value] = column
    return columns


def _columns(arms: Sequence[RankedArm]) -> Arms:
    def column(name: str, kind: type) -> np.ndarray:
        return np.fromiter(map(attrgetter(name), arms), kind, len(arms))

    def matrix(name: str) -> np.ndarray:
        if arms and arms[0].theta:
            return np.array(list(map(attrgetter(name), arms)))
        return np.empty((len(arms), 0))

    return Arms(
        column("arm", object),
        column("impressions", np.int64),
        clicks := column("clicks", np.int64),
        column("earned", float) if arms and arms[0].earned is not None else 1.0 * clicks,
        column("draw_alpha", float),
        column("draw_beta", float),
        matrix("theta"),
        matrix("inverse"),
    )


def _terms(arms: Sequence[RankedArm | UnseenArm], values: int) -> RequestTerms:
    def factors(name: str) -> np.ndarray:
        neutral = (1.0,) * values
        rows = (row or neutral for row in map(attrgetter(name), arms)) if values else ()
        return np.fromiter(chain.from_iterable(rows), np.float32).reshape(len(arms), values)

    return RequestTerms(
        np.array([arm.usual_rank or 0.0 for arm in arms]),
        np.array([arm.usual_relevance or 1.0 for arm in arms]),
        factors("tastes"),
        factors("taste_spreads"),
    )


def _unseen(belief: UnseenArm, features: int) -> Arms:
    return Arms(
        name=np.array([None]),
        impressions=np.zeros(1, np.int64),
        clicks=np.zeros(1, np.int64),
        earned=np.zeros(1),
        draw_alpha=np.array([belief.draw_alpha]),
        draw_beta=np.array([belief.draw_beta]),
        theta=np.zeros((1, features)),
        inverse=upper_triangle(np.eye(features)[None]),
    )
