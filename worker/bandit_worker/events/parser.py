"""Messages to the fields of their events. Only what the queries and fields need is decoded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress, count
from typing import Any, NamedTuple, cast

import numpy as np

from bandit_worker.arrays import Ints, Mask, codes_of, integers
from bandit_worker.events.checking import Errors
from bandit_worker.events.choosing import Chooser
from bandit_worker.events.codecs.framing import AnyFormat
from bandit_worker.events.codecs.schemas import Schemas
from bandit_worker.events.fields import LISTED, EventKind, FieldReader
from bandit_worker.events.records import Reason, Records, Refusal, Refusals
from bandit_worker.queries.columns import Column, Failure, all_null, is_full
from bandit_worker.queries.ragged import Ragged
from bandit_worker.queries.shape import Shape
from bandit_worker.settings import Settings

# A part's objects are read and freed while the processor's cache still holds them.
_PART_BYTES, _PART_MESSAGES = 1_500_000, 2500
_MEASURED = 16


class WantedFields(NamedTuple):
    names: Sequence[str]
    passes_over: Mapping[str, Errors]  # the errors that only make an unmapped field absent


class Parsed:
    """The fields of a batch's chosen records. Listed items become numbers as soon as they come."""

    def __init__(self, records: Records) -> None:
        self.refusals = Refusals()
        self.chosen, self.skipped = np.zeros((2, len(records)), bool)
        self.columns: dict[str, Column] = defaultdict(list)
        self.arm_codes: dict[str | int | None, int] = defaultdict(count().__next__)
        self._sizes: dict[str, list[Ints]] = defaultdict(list)
        self._items: dict[str, list[Any]] = defaultdict(list)

    def add(self, name: str, column: Column | Ragged, record: Ints) -> None:
        column = self._without_failures(column, record)
        if name not in LISTED:
            self.columns[name] += column
        elif all_null(column):
            self._sizes[name].append(np.zeros(len(column), np.int64))
        else:
            lists = Ragged.of(column)
            self._sizes[name].append(integers(lists.sizes))
            self._items[name].append(self._numbers(name, lists.items))

    def sizes(self, name: str) -> Ints:
        """How many items each event lists."""
        return np.concatenate(self._sizes[name])

    def items(self, name: str) -> Any:
        """End to end. Arms are codes of `arm_codes`, and a number that is missing is NaN."""
        return np.concatenate(self._items[name] or [np.empty(0, np.int32)])

    def _numbers(self, name: str, items: Column) -> Any:
        if name == "arms":
            return codes_of(items, self.arm_codes)
        try:
            return integers(items)
        except (TypeError, OverflowError):
            return np.array(items, float)

    def _without_failures(self, column: Column | Ragged, record: Ints) -> Column | Ragged:
        if isinstance(column, Ragged) or all_null(column) or is_full(column):
            return column  # a failure is not true
        if Failure not in set(map(type, column)):
            return column
        for place, value in zip(record.tolist(), column, strict=True):
            if isinstance(value, Failure):
                self.refusals.setdefault(place, Refusal(Reason.INVALID, value.cause))
        return [None if isinstance(value, Failure) else value for value in column]


class Parser:
    """For one topic. A message is decoded once, however many kinds of event the topic holds."""

    def __init__(
        self, settings: Settings, kinds: Mapping[EventKind, WantedFields], schemas: Schemas | None
    ) -> None:
        shape, where = Shape(), settings.where
        self.fields = {
            kind: FieldReader(kind, names, getattr(settings.fields, kind), passes_over, shape)
            for kind, (names, passes_over) in kinds.items()
        }
        self._choosers = {
            kind: Chooser(where, kind, shape) if where.all or getattr(where, kind) else None
            for kind in kinds
        }
        self.codec = AnyFormat(shape, schemas)

    def parse(self, records: Records, *kinds: EventKind) -> dict[EventKind, Parsed]:
        parsed = {kind: Parsed(records) for kind in kinds}
        values = cast(Sequence[bytes], records.values)
        longest = max(map(len, filter(None, values[:_MEASURED])), default=1)
        step = min(max(_PART_BYTES // longest, _MEASURED), _PART_MESSAGES)
        for first in range(0, len(values) or 1, step):
            self._parse_part(values[first : first + step], first, parsed)
        return parsed

    def _parse_part(
        self, values: Sequence[bytes], first: int, kinds: Mapping[EventKind, Parsed]
    ) -> None:
        documents, unreadable = self.codec.decode(values)
        rows = slice(first, first + len(values))
        readable = np.ones(len(values), bool)
        readable[list(unreadable)] = False
        chosen = {
            k: _narrowed(readable, chooser, documents) for k, chooser in self._choosers.items()
        }
        # What is of no kind is reported once, with the topic's first.
        if reporting := kinds.get(next(iter(chosen))):
            reporting.refusals.update({first + row: why for row, why in unreadable.items()})
            reporting.skipped[rows] = readable & ~np.any(list(chosen.values()), axis=0)
        for kind, parsed in kinds.items():
            parsed.chosen[rows], record = chosen[kind], first + np.flatnonzero(chosen[kind])
            for name, column in self.fields[kind].read(_among(documents, chosen[kind])).items():
                parsed.add(name, column, record)


def _narrowed(rows: Mask, chooser: Chooser | None, documents: Column) -> Mask:
    chosen = rows.copy()
    if chooser:
        chosen[rows] = chooser.chosen(_among(documents, rows))
    return chosen


def _among(documents: Column, rows: Mask) -> Column:
    return documents if rows.all() else list(compress(documents, rows.tolist()))
