"""Message values to columns. A message is used whole, refused whole, or skipped."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from bandit_worker.arrays import Floats, Ints, Labels, spread
from bandit_worker.events.advice import no_advice, rank_codes, relevance_codes
from bandit_worker.events.batch import EventBatch, spelled
from bandit_worker.events.checking import Errors
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.columns import NO_POSITION, Clicks, Conversions, Decoded, Impressions
from bandit_worker.events.context import coarsen_numbers, context_labels
from bandit_worker.events.conversions import decode_conversions, wanted_of_conversions
from bandit_worker.events.evidence import cohorts, viewers
from bandit_worker.events.fields import OUR_NAMES, EventKind
from bandit_worker.events.keys import shards_of
from bandit_worker.events.messages import DEFAULT_EXPERIMENT, MARK
from bandit_worker.events.parser import Parser, WantedFields
from bandit_worker.events.records import Reason, Records, Role
from bandit_worker.queries.columns import all_null
from bandit_worker.settings import Settings
from bandit_worker.settings.events import ClickField

_IMPRESSION = (
    "impression_id", "arms", "experiment", "ts", "positions", "propensities", "segment", "user",
    "session", "policy", "version", "candidate_ranks", "relevances", MARK,
)  # fmt: skip
# Most events count without these, so nothing that they hold refuses one.
_NEVER_REFUSED: dict[EventKind, Sequence[str]] = {
    "impression": ("candidate_ranks", "candidate_rank", "relevances", "relevance", "model"),
    "click": ("position", "user", "experiment"),
    "conversion": (),
}
KINDS: dict[Role, EventKind] = {
    "impressions": "impression",
    "clicks": "click",
    "conversions": "conversion",
}
_BY_USER = ', and join.by = "user" needs it'


class Decoder:
    def __init__(
        self, settings: Settings, *, for_export: bool = False, schemas: Schemas | None = None
    ) -> None:
        """`for_export` reads `model`, and every `context`, whether a policy will or not."""
        self._settings, self._limits, self._schemas = settings, settings.limits, schemas
        self._by_user, self._converts = settings.join.by == "user", bool(settings.kafka.conversions)
        fields = settings.fields
        # A tracker's own `context` holds addresses and the like, which nobody asked us to keep.
        self._contexts_are_meant = not fields.impression or "context" in fields.impression
        with_contexts = self._contexts_are_meant or any(s.is_linear for s in settings.sections)
        further = ["context", "model"] if for_export else ["context"] * with_contexts
        wanted = {
            "impression": self._wanted("impression", [*_IMPRESSION, *further]),
            "click": self._wanted("click", get_args(ClickField)),
            "conversion": self._wanted("conversion", wanted_of_conversions(settings)),
        }
        self._parsers: dict[EventKind, Parser] = {}
        for topic in set(settings.kafka.inputs.values()):
            kinds = {KINDS[role]: wanted[KINDS[role]] for role in settings.kafka.roles_in(topic)}
            self._parsers |= dict.fromkeys(kinds, Parser(settings, kinds, schemas))

    def impressions(self, records: Records) -> Decoded[Impressions]:
        return self._impressions(*self.parse(records, "impression"))

    def clicks(self, records: Records) -> Decoded[Clicks]:
        return self._clicks(*self.parse(records, "click"))

    def conversions(self, records: Records) -> Decoded[Conversions]:
        return self._conversions(*self.parse(records, "conversion"))

    def decode(self, records: Records, *roles: Role) -> dict[Role, Decoded[Any]]:
        """Several roles must share their topic, which is then decoded once."""
        batches = self.parse(records, *(KINDS[role] for role in roles))
        steps: dict[Role, Callable[[EventBatch], Decoded[Any]]] = {
            "impressions": self._impressions,
            "clicks": self._clicks,
            "conversions": self._conversions,
        }
        return {role: steps[role](batch) for role, batch in zip(roles, batches, strict=True)}

    def parse(self, records: Records, *kinds: EventKind) -> list[EventBatch]:
        parser, id_bytes = self._parsers[kinds[0]], self._limits.id_bytes
        parsed = parser.parse(records, *kinds)
        return [EventBatch(parser, kind, parsed[kind], records, id_bytes) for kind in kinds]

    def _wanted(self, kind: EventKind, names: Sequence[str]) -> WantedFields:
        is_mapped = any(mapping for _, mapping in self._settings.fields)
        theirs: dict[str, Errors] = dict.fromkeys(
            OUR_NAMES[kind] if is_mapped else (), (TypeError,)
        )
        return WantedFields(
            names, theirs | dict.fromkeys(_NEVER_REFUSED[kind], (TypeError, ValueError))
        )

    @cached_property
    def _context_parser(self) -> Parser:
        wanted = self._wanted("impression", ["context"])
        return Parser(self._settings, {"impression": wanted}, self._schemas)

    def _conversions(self, batch: EventBatch) -> Decoded[Conversions]:
        return decode_conversions(batch, self._limits.arms_per_impression)

    def _clicks(self, batch: EventBatch) -> Decoded[Clicks]:
        if self._by_user:
            batch.require("user", why=_BY_USER)
        else:
            batch.require("impression_id")
        has_id, has_arm = batch.has("impression_id"), batch.has("arm")
        batch.require("arm", unless=has_id & batch.has("position"))
        position = np.full(len(batch), NO_POSITION, np.int16)
        if not has_arm.all():
            stated = np.nan_to_num(np.array(batch.columns["position"], float), nan=NO_POSITION)
            position[~has_arm] = stated[~has_arm]
        ts_us, dated = batch.times()
        subject = key = batch.hashes("impression_id")
        user = np.zeros_like(key)
        if self._by_user or self._converts:
            user = batch.hashes("user", checked=False)
        if self._by_user:
            subject, key = np.where(has_id, subject, user), user
        partition, offset = batch.origin()
        clicks = Clicks(
            subject=subject,
            by_user=~has_id,
            arm=batch.hashes("arm"),
            position=position,
            experiment=batch.hashes("experiment", checked=False),
            user=user,
            ts_us=ts_us,
            partition=partition,
            shard=shards_of(key),
            offset=offset,
            dated=dated,
        )
        return batch.decoded(clicks)

    def _impressions(self, batch: EventBatch) -> Decoded[Impressions]:
        batch.require("impression_id")
        batch.require("arms", why=", or names no arm")
        if self._by_user:
            batch.require("user", why=_BY_USER)
        arm, sizes = batch.arms(), batch.parsed.sizes("arms")
        detail = f"more than {self._limits.arms_per_impression} arms (limits.arms_per_impression)"
        batch.refuse(sizes > self._limits.arms_per_impression, Reason.OVER_LIMIT, detail)
        batch.check_labels("arms", arm, sizes)
        _require_one_for_each_arm(batch, "propensities", batch.parsed.sizes("propensities"), sizes)
        impression, user = batch.hashes("impression_id"), batch.hashes("user", checked=False)
        experiment = batch.labels("experiment", DEFAULT_EXPERIMENT)
        ts_us, dated = batch.times()
        cohort = cohorts(np.where(user, user, impression), spelled(batch.columns["policy"]))
        partition, offset = batch.origin()
        listed = Impressions(
            size=sizes,
            experiment=experiment,
            segment=batch.labels("segment"),
            context=self._contexts(batch, experiment),
            ts_us=ts_us,
            cohort=cohort,
            viewer=viewers(user),
            arm=arm,
            position=_positions(batch, sizes),
            rank=_advice(batch, "candidate_ranks", rank_codes, len(arm)),
            relevance=_advice(batch, "relevances", relevance_codes, len(arm)),
            impression=impression,
            partition=partition,
            user=user if self._by_user or self._converts else np.zeros_like(user),
            shard=shards_of(user if self._by_user else impression),
            offset=offset,
            dated=dated,
        )
        decoded = batch.decoded(listed)
        # Only now, since a refused message may list more arms than the narrow type holds.
        usable = replace(decoded.events, size=decoded.events.size.astype(np.int16))
        if "" in arm.names:  # items without an arm, which leave their slots empty
            usable = usable.only_trials(~usable.arm.equals("")).trimmed()
        return replace(decoded, events=usable)

    def _contexts(self, batch: EventBatch, experiment: Labels) -> Labels:
        sections = list(map(self._settings.experiment, experiment.names))
        wanted = np.array([section.reads_context for section in sections], bool)[experiment.codes]
        is_linear = np.array([section.is_linear for section in sections], bool)[experiment.codes]
        if not self._contexts_are_meant:
            wanted &= is_linear | batch.has(MARK)
        if not wanted.any():
            return Labels.blank(len(batch))
        # Decoding a team's contexts along with ours would slow a topic that has none of ours.
        if not (contexts := batch.columns["context"]):
            parsed = self._context_parser.parse(batch.records, "impression")
            contexts = parsed["impression"].columns["context"]
        if all_null(contexts):
            return Labels.blank(len(batch))
        if not wanted.all():
            contexts = [c if w else None for c, w in zip(contexts, wanted.tolist(), strict=True)]
        if not is_linear.any():
            coarsen_numbers(contexts)
        return context_labels(contexts, self._limits.context_bytes)


def _advice(batch: EventBatch, field: str, codes: Callable[[Floats], Ints], trials: int) -> Ints:
    return codes(batch.numbers(field)) if batch.has(field).any() else no_advice(trials)


def _positions(batch: EventBatch, sizes: Ints) -> Ints:
    stated, stated_sizes = batch.parsed.items("positions"), batch.parsed.sizes("positions")
    if np.array_equal(stated_sizes, sizes) and not np.isnan(stated).any():
        return np.asarray(stated, np.int16)
    # Proto3 cannot tell 0 from unset, so a lone 0 beside several arms says nothing.
    unset = (stated_sizes == 1) & (np.append(stated, 0)[np.cumsum(stated_sizes) - 1] == 0)
    _require_one_for_each_arm(batch, "positions", stated_sizes * ~unset, sizes)
    position = spread(np.zeros_like(sizes), sizes)
    if (usable := stated_sizes == sizes).any():
        rows, stated = usable.repeat(sizes), stated[usable.repeat(stated_sizes)]
        position[rows] = np.where(np.isnan(stated), position[rows], stated)
    return position.astype(np.int16)


def _require_one_for_each_arm(batch: EventBatch, field: str, stated: Ints, sizes: Ints) -> None:
    detail = f"{batch.label(field)} and {batch.label('arms')} differ in length"
    batch.refuse((stated > 0) & (stated != sizes), Reason.INVALID, detail)
