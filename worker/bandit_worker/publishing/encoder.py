"""Beliefs and controls to the messages of the ranking topic."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.clock import now_us
from bandit_worker.controls import Controls, Standing, controls_in_force
from bandit_worker.events.context import INTERCEPT
from bandit_worker.learning.beliefs import Beliefs, Posterior, RequestBeliefs, SegmentBeliefs
from bandit_worker.learning.model import Model
from bandit_worker.policies import POLICIES, Policy
from bandit_worker.policies.arms import Arms, RequestTerms, upper_triangle
from bandit_worker.policies.policy import ExperimentState
from bandit_worker.serving.messages import (
    FORMAT,
    RankedArm,
    RankingMessage,
    UnseenArm,
    decode_key,
    encode_key,
)
from bandit_worker.settings import Settings

PART_BYTES = 400_000  # a part ends with the entry that passes this; Kafka's default limit is 1 MB
SEGMENT_ENTRIES = 200_000  # the most arms listed by one experiment's segments together

_DIGITS, _FACTOR_DIGITS = 7, 3
_WINNING_MARGIN = 1.001  # of a winner's score over all others, for those who sort by it
_ENCODER = msgspec.json.Encoder()


Keys = dict[str, frozenset[bytes]]  # by experiment


class Update(NamedTuple):
    messages: list[tuple[bytes, bytes | None]]
    keys: Keys  # that are in use afterwards
    sizes: dict[str, int]  # of each new version, in bytes
    beliefs: dict[str, Beliefs]
    verdicts: dict[str, Standing]  # of the experiments that these messages finish


def version_after(last: int) -> int:
    """At least the time in milliseconds, so that it grows even past a restored backup."""
    return max(last + 1, now_us() // 1000)


def is_published(name: str, model: Model, controls: Mapping[str, Controls]) -> bool:
    return name in model.live or (name in controls and controls[name].must_be_published(now_us()))


def published_experiments(model: Model, controls: Mapping[str, Controls]) -> list[str]:
    names = dict.fromkeys([*model.experiments(), *controls])
    return [name for name in names if is_published(name, model, controls)]


class RankingEncoder:
    def __init__(self, settings: Settings, seed: int | None = None) -> None:
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._policies: dict[str, Policy] = {}

    def update(
        self,
        model: Model,
        controls: Mapping[str, Controls],
        old_keys: Keys,
        version: int,
        hurried: Collection[str] = (),
    ) -> Update:
        """A version of each experiment in `old_keys`. What is no longer listed is withdrawn."""
        update = Update([], {}, {}, {}, {})
        for name, before in old_keys.items():
            own = []
            if is_published(name, model, controls):
                in_force = controls_in_force(name, controls, self._settings)
                model.note_ranking(name)
                beliefs, verdict = model.conclusions(name, in_force, name in hurried)
                if verdict:
                    update.verdicts[name], in_force = verdict, replace(in_force, winner=verdict.arm)
                update.beliefs[name], own = beliefs, self.messages(beliefs, in_force, version)
            update.messages.extend(own)
            update.keys[name] = frozenset(key for key, _ in own)
            update.sizes[name] = sum(len(value) for _, value in own)
            for key in sorted(before - update.keys[name]):
                # Rankers read the gone message, and the tombstone lets Kafka drop the key.
                update.messages.extend([(key, self.gone_message(key, version)), (key, None)])
        return update

    def messages(
        self, beliefs: Beliefs, controls: Controls, version: int
    ) -> list[tuple[bytes, bytes]]:
        """The key and value of each message. A Ranker needs all of them to use the version."""
        features, arms = _arms_of(beliefs)
        allowed = np.flatnonzero([name not in controls.blocked for name in beliefs.arms])
        settings = self._settings.experiment(beliefs.experiment)
        # Retired arms take their impressions with them, but there was a trial in every decision.
        trials = max(int(beliefs.impressions.sum()), int(beliefs.decisions))
        previous = self._policies.get(beliefs.experiment)
        state = ExperimentState(settings, arms[allowed], trials, int(beliefs.decisions), previous)
        if request := beliefs.request:
            weights = np.array([request.order_weight, request.relevance_weight])
            order_weight, relevance_weight = (_round(weights, _FACTOR_DIGITS) + 0.0).tolist()
            state = state._replace(advice_weights=(order_weight, relevance_weight))
        policy = self._policies[beliefs.experiment] = POLICIES[settings.policy].at(state)
        segments = beliefs.segments if policy.reads_segments else {}
        heading = RankingMessage(
            format=FORMAT,
            experiment=beliefs.experiment,
            segment=None,
            version=version,
            published_ms=now_us() // 1000,
            part=0,
            parts=1,
            segments=len(segments),
            policy=policy,
            goal=settings.goal,
            scale=beliefs.goal.scale if beliefs.goal and settings.is_default_policy else 1.0,
            paused=controls.paused,
            holdout=settings.holdout if controls.holdout is None else controls.holdout,
            sticky=settings.sticky,
            winner=controls.winner,
            unseen=_unseen(beliefs.unseen),
            arms=[],
        )

        scores = np.full(len(arms), -np.inf)
        scores[allowed] = self._scores(heading, policy, state.arms)
        shuffled = self._rng.permutation(allowed)  # so that ties fall differently each time
        order = shuffled[np.argsort(-scores[shuffled])]
        overall, own_terms = heading, None
        if request:  # said once, since it holds in every segment
            terms = _terms_of(request)
            told = msgspec.structs.replace(policy, values=request.values)
            own_terms, last = terms[order], [column[0] for column in _term_columns(terms[-1:])]
            unseen = UnseenArm(*msgspec.structs.astuple(heading.unseen)[:4], *last)
            overall = msgspec.structs.replace(heading, policy=told, unseen=unseen)
        ranked = _ranked(arms[order], beliefs.overall[order], scores[order], own_terms)
        if beliefs.goal and beliefs.goal.worth is not None:
            totals, worths = arms.earned[order].tolist(), _round(beliefs.goal.worth[order]).tolist()
            for arm, earned, worth in zip(ranked, totals, worths, strict=True):
                arm.earned, arm.worth = earned, worth
        blocked, floors = sorted(controls.blocked), sorted(controls.floors.items())
        messages = list(
            _parts(overall, arms=ranked, blocked=blocked, floors=floors, features=features)
        )

        leaders = order[: max(1, SEGMENT_ENTRIES // max(1, len(segments)))]
        for name, segment in segments.items():
            ranked = self._rank_segment(
                heading, policy, arms, beliefs.overall, scores, leaders, segment
            )
            messages += _parts(msgspec.structs.replace(heading, segment=name), arms=ranked)
        return messages

    def gone_message(self, key: bytes, version: int) -> bytes:
        """The value which says that a key's experiment, segment or part is gone."""
        experiment, segment, part = decode_key(key)
        if segment is None and part == 0:
            self._policies.pop(experiment, None)
        message = RankingMessage(
            format=FORMAT,
            experiment=experiment,
            segment=segment,
            version=version,
            published_ms=now_us() // 1000,
            part=part,
            parts=0,
            gone=True,
            arms=[],
        )
        return _ENCODER.encode(message)

    def _scores(self, heading: RankingMessage, policy: Policy, arms: Arms) -> Floats:
        scores = heading.scale * policy.scores(arms, self._rng)
        if heading.winner is not None:
            best = scores.max(initial=0)
            scores[arms.name == heading.winner] = max(_WINNING_MARGIN * best, 1e-9)
        return scores

    def _rank_segment(
        self,
        heading: RankingMessage,
        policy: Policy,
        arms: Arms,
        overall: Posterior,
        overall_scores: Floats,
        leaders: Ints,
        segment: SegmentBeliefs,
    ) -> list[RankedArm]:
        """As many arms as there are overall `leaders`, which is all if the budget allows."""
        allowed = np.isfinite(overall_scores[segment.rows])
        own = segment.rows[allowed]
        others = np.setdiff1d(leaders, own, assume_unique=True)
        rows = np.concatenate([own, others])
        posterior = Posterior.concatenate([segment.posterior[allowed], overall[others]])
        listed = replace(arms[rows], draw_alpha=posterior.draw_alpha, draw_beta=posterior.draw_beta)
        scores = self._scores(heading, policy, listed)
        # An unlisted arm is served by its overall posterior, so an overall leader that this
        # segment dislikes must be listed as surely as one that only this segment likes.
        kept = np.argsort(-np.maximum(scores, overall_scores[rows]))[: len(leaders)]
        order = kept[np.argsort(-scores[kept])]
        return _ranked(listed[order], posterior[order], scores[order])


def _terms_of(request: RequestBeliefs) -> RequestTerms:
    tables = (*request.usual.T, request.tastes, request.taste_spreads)
    return RequestTerms(*(_round(table, _FACTOR_DIGITS) for table in tables))


def _arms_of(beliefs: Beliefs) -> tuple[list[str], Arms]:
    """The features' names, the intercept first, and the arms."""
    features: list[str] = []
    theta: Floats = np.empty((len(beliefs.arms), 0))
    inverse = theta
    if linear := beliefs.linear:
        order = np.argsort([name != INTERCEPT for name in linear.features], kind="stable")
        features = [linear.features[column] for column in order]
        theta = linear.theta[:, order]
        inverse = upper_triangle(linear.inverse[:, order[:, None], order])
    return features, Arms(
        np.array(beliefs.arms, object),
        beliefs.impressions,
        beliefs.clicks,
        _earned(beliefs),
        beliefs.overall.draw_alpha,
        beliefs.overall.draw_beta,
        theta,
        inverse,
    )


def _earned(beliefs: Beliefs) -> Floats:
    """Until something is, clicks stand in, as they do for the default policy."""
    goal = beliefs.goal
    return goal.earned if goal and goal.worth is not None else 1.0 * beliefs.clicks


def _unseen(posterior: Posterior) -> UnseenArm:
    return UnseenArm(*_round(np.concatenate([*posterior.columns().values()])).tolist())


def _ranked(
    arms: Arms, posterior: Posterior, scores: Floats, terms: RequestTerms | None = None
) -> list[RankedArm]:
    rounded = _round(np.array([scores, *posterior.columns().values()]))
    columns = [column.tolist() for column in (arms.name, *rounded, arms.impressions, arms.clicks)]
    # Unrounded: x' inverse x cancels most digits.
    linear = [table.tolist() if table.size else repeat(()) for table in (arms.theta, arms.inverse)]
    return list(map(RankedArm, *columns, *linear, *_term_columns(terms)))


def _term_columns(terms: RequestTerms | None) -> list[list[Any]]:
    """With the message's defaults, which are not sent, for what changes nothing."""
    if terms is None:
        return []
    tastes: list[Any] = [()] * len(terms)
    spreads = tastes.copy()
    for row in np.flatnonzero((terms.tastes != 1).any(axis=1)).tolist():
        tastes[row], spreads[row] = terms.tastes[row].tolist(), terms.taste_spreads[row].tolist()
    ranks = [rank or None for rank in terms.usual_rank.tolist()]
    relevances = [None if own == 1 else own for own in terms.usual_relevance.tolist()]
    return [ranks, relevances, tastes, spreads]


def _round(values: Floats, digits: int = _DIGITS) -> Floats:
    """To significant digits, which halves their length in JSON."""
    magnitude = np.floor(np.log10(np.maximum(np.abs(values), 1e-300)))
    scale = 10.0 ** np.clip(digits - 1 - magnitude, 0, 300)
    rounded: Floats = np.rint(values * scale) / scale
    return rounded


def _parts(heading: RankingMessage, **lists: Sequence[Any]) -> Iterator[tuple[bytes, bytes]]:
    """Spreads the lists over as many messages as their encoded size asks for."""
    parts: list[dict[str, Any]] = [{}]
    room = PART_BYTES
    for field, entries in lists.items():
        # One entry a line, so that each is encoded once and can still be cut from the next.
        lines = _ENCODER.encode_lines(entries)
        start = 0
        while start < len(lines):
            if room <= 0:
                parts.append({})
                room = PART_BYTES
            end = lines.index(b"\n", min(start + room, len(lines)) - 1)
            parts[-1][field] = msgspec.Raw(b"[%b]" % lines[start:end].replace(b"\n", b","))
            room -= end + 1 - start
            start = end + 1
    for part, fields in enumerate(parts):
        message = msgspec.structs.replace(heading, part=part, parts=len(parts), **fields)
        yield encode_key(heading.experiment, heading.segment, part), _ENCODER.encode(message)
