"""A batch of chosen events, from which checked columns are cut."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bandit_worker.arrays import Floats, Hashes, Ints, Labels, Mask, Rows
from bandit_worker.events.codecs.scalars import not_finite_as
from bandit_worker.events.columns import Decoded, Events
from bandit_worker.events.fields import LISTED, EventKind
from bandit_worker.events.ids import id_faults
from bandit_worker.events.keys import hash_bytes
from bandit_worker.events.parser import Parsed, Parser
from bandit_worker.events.records import Reason, Records, Refusal
from bandit_worker.events.times import TIME_FORMS, event_times
from bandit_worker.queries.columns import Column, Failure, all_null


class EventBatch:
    """Each check notes what it refuses, and leaves the rows in place."""

    def __init__(
        self, parser: Parser, kind: EventKind, parsed: Parsed, records: Records, id_bytes: int
    ) -> None:
        self._codec, self._fields = parser.codec, parser.fields[kind]
        self.label = self._fields.label
        self.parsed, self.records, self._id_bytes = parsed, records, id_bytes
        self.columns, self.refusals = self.parsed.columns, self.parsed.refusals
        self.record: Ints = np.flatnonzero(self.parsed.chosen)

    def __len__(self) -> int:
        return len(self.record)

    def refuse(self, events: Mask | Ints, reason: Reason, detail: str) -> None:
        self.refusals.add(self.record[events], reason, detail)

    def decoded(self, events: Events, event: Rows = slice(None)) -> Decoded[Events]:
        """`event` is that of each row, where an event may have several."""
        usable = events.only(self.refusals.spares(self.record)[event])
        return Decoded(usable, self.refusals, self.record, np.flatnonzero(self.parsed.skipped))

    def origin(self) -> tuple[Ints, Ints]:
        """Each event's partition and offset."""
        partition, offset = self.records.partition, self.records.offset
        return partition[self.record].astype(np.uint16), offset[self.record]

    def has(self, field: str) -> Mask:
        if field in LISTED:
            return self.parsed.sizes(field) > 0
        if (absent := all_null(column := self.columns[field])) or all(column):
            return np.full(len(self), not absent)
        return np.array([value is not None for value in column])

    def require(self, field: str, unless: Mask | bool = False, why: str = "") -> None:
        lacking = self.record[~(self.has(field) | unless)].tolist()
        values = [self.records.values[record] or b"" for record in lacking]
        documents = self._codec.decode(values)[0] if values else []
        for record, value, document in zip(lacking, values, documents, strict=True):
            if not value:
                refusal = Refusal(Reason.UNREADABLE, "the message is empty")
            elif document is None or isinstance(document, list | str | int | float):
                refusal = Refusal(Reason.INVALID, "the message is not an object")
            else:
                refusal = Refusal(Reason.INVALID, f"{self.label(field)} is missing{why}")
            self.refusals.setdefault(record, refusal)

    def require_finite(self, field: str, events: Ints) -> None:
        """Looks again at events in which the field seems absent, since NaN and infinity do too."""
        if records := np.unique(self.record[events]).tolist():
            with not_finite_as("NaN"):
                documents = self._codec.decode([self.records.values[n] or b"" for n in records])[0]
            for record, found in zip(records, self._fields.read(documents)[field], strict=True):
                if isinstance(found, Failure):
                    self.refusals.setdefault(record, Refusal(Reason.INVALID, found.cause))

    def arms(self) -> Labels:
        """Every event's items, end to end, with "" for one that has no arm."""
        return spelled(list(self.parsed.arm_codes))[self.parsed.items("arms")]

    def numbers(self, field: str, sizes: Ints | None = None) -> Floats:
        """One for each item of `arms`, or `sizes` of them. NaN unless the event lists as many."""
        stated = self.parsed.sizes(field)
        sizes = self.parsed.sizes("arms") if sizes is None else sizes
        numbers, usable = np.full(sizes.sum(), np.nan), stated == sizes
        numbers[usable.repeat(sizes)] = self.parsed.items(field)[usable.repeat(stated)]
        return numbers

    def times(self) -> tuple[Ints, Mask]:
        ts_us, dated, impossible = event_times(self.columns["ts"], self.records.ts_us[self.record])
        detail = f"{self.label('ts')} is not between 1970 and 9999{TIME_FORMS}"
        self.refuse(impossible, Reason.INVALID, detail)
        return ts_us, dated

    def hashes(self, field: str, checked: bool = True) -> Hashes:
        """0 where the id is absent."""
        if all_null(ids := self.columns[field]):
            return np.zeros(len(ids), np.uint64)
        try:
            encoded, has = list(map(str.encode, ids)), np.ones(len(ids), bool)
        except TypeError:  # some are integers, or absent
            encoded, has = _encode(ids), self.has(field)
        faults = id_faults(encoded, self._id_bytes) if checked else ()
        for faulty, reason, complaint in faults:
            self.refuse(faulty & has, reason, f"{self.label(field)} {complaint}")
        return hash_bytes(encoded) * has

    def labels(self, field: str, absent: str = "") -> Labels:
        labels = spelled(self.columns[field], absent)
        self.check_labels(field, labels)
        return labels

    def check_labels(self, field: str, labels: Labels, sizes: Ints | int = 1) -> None:
        """`sizes` says how many rows each event has."""
        for faulty, reason, complaint in id_faults(_encode(labels.names), self._id_bytes):
            event = np.arange(len(self)).repeat(sizes)
            self.refuse(event[faulty[labels.codes]], reason, f"{self.label(field)} {complaint}")


def spelled(ids: Column, absent: str = "") -> Labels:
    """Ids as text. 42 and "42" are one label."""
    labels = Labels.of(ids)
    if set(map(type, labels.names)) == {str}:
        return labels
    return Labels.of([absent if name is None else str(name) for name in labels.names])[labels.codes]


def _encode(ids: Sequence[Any]) -> list[bytes]:
    return list(map(str.encode, map(str, ids)))
