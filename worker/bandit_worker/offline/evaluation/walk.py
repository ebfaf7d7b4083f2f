"""What a policy would have chosen at each logged trial, asked of the real Learner and Ranker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from bandit_worker.arrays import Floats, Hashes, Ints, Labels, Rows, groups
from bandit_worker.errors import BanditError
from bandit_worker.events.context import category
from bandit_worker.events.evidence import Converted, Evidence, Trials, viewers
from bandit_worker.files.labels import labels_of
from bandit_worker.learner import Learner
from bandit_worker.offline.evaluation.advice import codes_of_advice, usual_offer
from bandit_worker.offline.evaluation.contenders import Contender
from bandit_worker.offline.evaluation.traffic import Traffic
from bandit_worker.policies import AnyPolicy
from bandit_worker.policies.thompson import Thompson
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings

_UNDATED_US = 0
_ROWS_IN_CACHE = 32_768


class _PolicyAlone(msgspec.Struct):
    policy: AnyPolicy | None


class Choice(NamedTuple):
    """The chances, slots x arms, with which a policy would have served some rows."""

    rows: Rows
    chances: Floats


@dataclass(frozen=True)
class WalkOptions:
    refreshes: int = 200  # how often a learning policy publishes during the log
    seed: int = 0
    advance: Callable[[float], None] = lambda rows: None


def fixed_choices(traffic: Traffic, contender: Contender) -> Iterator[Choice]:
    if contender.order:
        _check_length(traffic, len(contender.order), f"--policy {contender.name} names")
        chances: Floats = np.zeros((traffic.slots, len(traffic.arm.names)))
        for slot, arm in enumerate(contender.order[: traffic.slots]):
            chances[slot, traffic.arm.names.index(arm)] = 1
    else:
        chances = _Server(traffic, seed=0).chances()  # a Ranker with no ranking serves at random
    # Each choice also costs the reward model segments x slots x arms, so it gets as many rows.
    step = max(_ROWS_IN_CACHE, chances.size * len(traffic.segment.names))
    for start in range(0, len(traffic), step):
        yield Choice(slice(start, start + step), chances)


class Walk:
    """Takes a learning policy through the log in time order.

    The policy learns from a trial only as far as it would have shown that arm there itself, or
    it would have the log's exploration for nothing. So a trial is passed on with the policy's
    chance over the log's. In a `replay` (Li et al. 2011), it is with just the policy's chance.
    """

    def __init__(
        self, traffic: Traffic, settings: Settings, options: WalkOptions, replay: bool
    ) -> None:
        self._traffic = traffic
        self._options = options
        self._replay = replay
        self._learner = Learner(settings, seed=options.seed)
        self._server = _Server(traffic, options.seed)
        self._context = Labels.blank(len(traffic))
        if traffic.context is not None and settings.experiment(traffic.experiment).reads_context:
            self._context = labels_of(traffic.context)
        self._features: set[str] | None = set()  # that the policy tells viewers by; None for all
        self.learned_from = 0

    def choices(self) -> Iterator[Choice]:
        traffic = self._traffic
        # A stream of its own: a simulated log may have drawn its arms from the plain seed's.
        rng = np.random.default_rng([self._options.seed, *b"lottery"])
        begins, ends = _impression_spans(traffic)
        chance = np.zeros(len(traffic))
        waiting = np.empty(0, np.intp)
        for rows in _steps(traffic, begins, self._options.refreshes):
            is_past = ends[waiting] < begins[rows[0]]
            self._learn(waiting[is_past])
            for choice in self._choose(rows):
                served = choice.rows
                chance[served] = choice.chances[traffic.slot[served], traffic.arm.codes[served]]
                yield choice
            lottery = rng.random(len(rows)) * (1 if self._replay else traffic.propensity[rows])
            waiting = np.concatenate([waiting[~is_past], rows[lottery < chance[rows]]])
            self._options.advance(len(rows))

    def _choose(self, rows: Ints) -> Iterator[Choice]:
        segment, context = self._traffic.segment, self._telling(self._context[rows])
        for viewer, among in groups(
            segment.codes[rows].astype(int) * len(context.names) + context.codes
        ):
            segment_code, context_code = divmod(viewer, len(context.names))
            chances = self._server.chances(segment.names[segment_code], context.names[context_code])
            yield Choice(rows[among], chances)

    def _telling(self, context: Labels) -> Labels:
        """One context stands for all that the policy treats alike, and spares asking for each."""
        if self._features is None:
            return context
        if not self._features:
            return Labels.blank(len(context))
        context, firsts = context.trimmed(), dict[tuple[str | None, ...], str]()
        texts = [
            firsts.setdefault(tuple(category(values.get(name)) for name in self._features), text)
            for text in context.names
            for values in [msgspec.json.decode(text or "{}")]
        ]
        return Labels.of(texts)[context.codes]

    def _learn(self, rows: Ints) -> None:
        if len(rows) == 0:
            return
        traffic = self._traffic
        rank, relevance = codes_of_advice(traffic, rows)
        user = (
            np.zeros(len(rows), np.uint64)
            if traffic.user is None
            else _hashes(traffic.user.gather(rows))
        )
        shown = Trials(
            experiment=Labels([traffic.experiment], np.zeros(len(rows), np.int32)),
            arm=traffic.arm[rows].trimmed(),
            segment=traffic.segment[rows].trimmed(),
            context=self._context[rows].trimmed(),
            position=traffic.slot[rows].astype(np.int16),
            ts_us=np.full(len(rows), _UNDATED_US) if traffic.ts_us is None else traffic.ts_us[rows],
            cohort=np.zeros(len(rows), np.uint8),
            viewer=viewers(user),
            rank=rank,
            relevance=relevance,
        )
        clicked = shown[traffic.click[rows]]
        no_delays = np.zeros(len(clicked), np.int64)
        converted = _converted(traffic, rows, shown)
        self._learner.absorb(
            Evidence(shown, clicked, no_delays, int(shown.ts_us.max()), True, converted=converted)
        )
        self._server.ranker.apply(messages := self._learner.publish())
        self._features = _telling_features(messages[0])
        self.learned_from += len(rows)


class _Server:
    """A Ranker that is always offered the same candidates."""

    def __init__(self, traffic: Traffic, seed: int) -> None:
        _check_length(traffic, len(traffic.candidates), "the candidates are")
        self.ranker = Ranker(seed)
        self._traffic = traffic
        self._slots = traffic.slots
        self._order, self._relevance = usual_offer(traffic)
        self._candidates = Labels(traffic.arm.names, self._order).tolist()

    def chances(self, segment: str = "", context: str = "") -> Floats:
        chances = np.zeros((self._slots, len(self._traffic.arm.names)))
        chances[:, self._order] = self.ranker.chances(
            self._traffic.experiment,
            self._candidates,
            self._slots,
            segment=segment or None,
            context=msgspec.json.decode(context) if context else None,
            relevance=self._relevance,
        )
        return chances


def _converted(traffic: Traffic, rows: Ints, shown: Trials) -> Converted | None:
    if traffic.conversions is None or traffic.value is None:
        return None
    count, value = (
        own.gather(rows).fill_null(0).to_numpy() for own in (traffic.conversions, traffic.value)
    )
    return Converted.at_once(shown, count, value)


def _telling_features(message: bytes) -> set[str] | None:
    policy = msgspec.json.decode(message, type=_PolicyAlone).policy
    return {feature for feature, _ in policy.values} if isinstance(policy, Thompson) else None


def _hashes(ids: pl.Series) -> Hashes:
    """0 where there is no id."""
    return ids.hash().set(ids.is_null(), 0).to_numpy()


def _check_length(traffic: Traffic, arms: int, subject: str) -> None:
    if arms < traffic.slots:
        raise BanditError(
            f"experiment {traffic.experiment!r} has {traffic.slots} slots to fill, "
            f"and {subject} only {arms}"
        )


def _impression_spans(traffic: Traffic) -> tuple[Ints, Ints]:
    """For each row, the first and the last moment of its impression."""
    moment = np.arange(len(traffic)) if traffic.ts_us is None else traffic.ts_us
    first = np.full(len(traffic.impressions), moment.max())
    last = np.full(len(first), moment.min())
    np.minimum.at(first, traffic.impression, moment)
    np.maximum.at(last, traffic.impression, moment)
    return first[traffic.impression], last[traffic.impression]


def _steps(traffic: Traffic, begins: Ints, refreshes: int) -> list[Ints]:
    """The rows in time order, cut between moments: finely at first, when each trial tells most."""
    order = np.lexsort((traffic.slot, traffic.impressions.lot[traffic.impression], begins))
    in_order = begins[order]
    shares = np.linspace(0, 1, min(refreshes, len(order)), endpoint=False) ** 2
    cuts = (shares * len(order)).astype(int)
    ends = np.unique(np.searchsorted(in_order, in_order[cuts], "right"))
    return np.split(order, ends[ends < len(order)])
