"""Finds our fields in a team's events, by the paths and queries of `[fields]`.

A topic may hold both the team's events and ones in our names, such as `Ranker` builds.
"""

from collections.abc import Collection, Mapping
from itertools import compress
from operator import not_
from typing import Literal

from bandit_worker.events import values
from bandit_worker.events.checking import Errors, FieldCheck
from bandit_worker.events.messages import MARK
from bandit_worker.queries.columns import Column, all_null, any_present, field, is_full, merged
from bandit_worker.queries.compiler import compile_query
from bandit_worker.queries.paths import Paths
from bandit_worker.queries.ragged import Ragged
from bandit_worker.queries.shape import Shape
from bandit_worker.settings.events import Query

Source = str | Query
Plan = list[tuple[Source, FieldCheck]]  # where a field is looked for, in turn

EventKind = Literal["impression", "click", "conversion"]

_TRIAL_KINDS = {
    **dict.fromkeys(["impression_id", "arm", "experiment"], values.ID),
    **dict.fromkeys(["segment", "user", "session", "version"], values.ID),
    "arms": values.IDS,
    "position": values.POSITION,
    "positions": values.POSITIONS,
    "propensity": values.CHANCE,
    "propensities": values.NUMBERS,
    **dict.fromkeys(["candidate_rank", "relevance"], values.NUMBER),
    **dict.fromkeys(["candidate_ranks", "relevances"], values.NUMBERS),
    "ts": values.TIME,
    "context": values.OBJECT,
    **dict.fromkeys(["policy", "model", MARK], values.TEXT),
}
_CONVERSION_KINDS = {
    **{name: _TRIAL_KINDS[name] for name in ("user", "impression_id", "arm", "arms", "ts", MARK)},
    "conversion_id": values.ID,
    **dict.fromkeys(["value", "quantity"], values.AMOUNT),
    **dict.fromkeys(["values", "quantities"], values.AMOUNTS),
}
_KINDS = _TRIAL_KINDS | _CONVERSION_KINDS
OUR_NAMES: dict[EventKind, frozenset[str]] = {
    "impression": frozenset(_TRIAL_KINDS),
    "click": frozenset(_TRIAL_KINDS),
    "conversion": frozenset(_CONVERSION_KINDS),
}
LISTED = {  # to the singular
    "arms": "arm",
    "positions": "position",
    "propensities": "propensity",
    "candidate_ranks": "candidate_rank",
    "relevances": "relevance",
    "values": "value",
    "quantities": "quantity",
}


def names_read(source: Source) -> set[str]:
    """The event's outermost fields that a path or a query reads."""
    if isinstance(source, str):
        return {source, source.partition(".")[0]}
    compile_query(source.query, shape := Shape())
    return set(shape.fields)


class _Plans:
    def __init__(self, plans: Mapping[str, Plan], shape: Shape) -> None:
        self._plans = plans
        sources = {source for plan in plans.values() for source, _ in plan}
        self._paths = Paths([source for source in sources if isinstance(source, str)], shape)
        self._queries = {q: compile_query(q.query, shape) for q in sources if isinstance(q, Query)}

    def follow(self, documents: Column) -> dict[str, Column | Ragged]:
        found: dict[Source, Column | Ragged] = {
            q: run(documents) for q, run in self._queries.items()
        }
        found.update(self._paths.find(documents).items())
        absent: Column | Ragged = [None] * len(documents)
        fields = dict.fromkeys(self._plans, absent)
        for name, plan in self._plans.items():
            for source, check in plan:
                if not (is_full(fields[name]) or all_null(found[source])):
                    checked = check(found[source])
                    fields[name] = (
                        checked if fields[name] is absent else merged(fields[name], checked)
                    )
        return fields


class FieldReader:
    def __init__(
        self,
        kind: EventKind,
        wanted: Collection[str],
        mapped: Mapping[str, Source],
        passes_over: Mapping[str, Errors],
        shape: Shape,
    ) -> None:
        """`passes_over` has the errors that only make a field absent, where it is not mapped.

        A wanted list, such as `arms`, also stands for its singular.
        """
        self._mapped, self._passes_over, self._ours = mapped, passes_over, OUR_NAMES[kind]
        read = {name for source in mapped.values() for name in names_read(source)}
        self._foreign = [field(name) for name in read if name.partition(".")[0] not in self._ours]
        self._in_their_event = _Plans({name: self._plan_for_theirs(name) for name in wanted}, shape)
        self._in_our_event = _Plans({name: self._plan_for_ours(name) for name in wanted}, shape)
        self._signs = Paths(
            [MARK, "conversion_id" if kind == "conversion" else "impression_id"], shape
        )

    def read(self, documents: Column) -> dict[str, Column | Ragged]:
        """Each field's values: null where it is absent, and a `Failure` where it is unusable."""
        ours = self._in_our_names(documents) if self._mapped else []
        if not any(ours):
            return self._in_their_event.follow(documents)
        if all(ours):
            return self._in_our_event.follow(documents)
        own = self._in_our_event.follow(list(compress(documents, ours)))
        other = self._in_their_event.follow(list(compress(documents, map(not_, ours))))
        rows = {name: (iter(other[name]), iter(own[name])) for name in own}
        return {name: [next(either[is_ours]) for is_ours in ours] for name, either in rows.items()}

    def label(self, name: str) -> str:
        """A field's name for an error, with where it was read from."""
        sources = [self._mapped[n] for n in _spellings(name) if n in self._mapped]
        return f"`{name}` (read from `{sources[0]}`)" if sources else f"`{name}`"

    def _in_our_names(self, documents: Column) -> list[bool]:
        """Those that are marked, or have an id by our name and none of the team's own fields."""
        marks, ids = self._signs.find(documents).values()
        if not self._foreign or all_null(ids):
            return [] if all_null(marks) else [mark is not None for mark in marks]
        foreign = any_present((read(documents) for read in self._foreign), len(documents))
        return [
            mark is not None or (id_ is not None and not has)
            for mark, id_, has in zip(marks, ids, foreign, strict=True)
        ]

    def _plan_for_theirs(self, name: str) -> Plan:
        """One of our names means something else in their events once either side is mapped."""
        names = _spellings(name)
        mapped = [n for n in names if n in self._mapped]
        if not mapped:
            own = [n for n in names if n not in map(str, self._mapped.values())]
        else:  # where no field tells their events from ours, ours must still count
            own = names if not self._foreign and any(map(self._reaches_into_ours, mapped)) else []
        return [*(self._theirs(n, name) for n in mapped), *(self._own(n, name) for n in own)]

    def _plan_for_ours(self, name: str) -> Plan:
        """A path such as `context.country` fits either kind of event, so it is followed in both."""
        names = _spellings(name)
        mapped = [n for n in names if n in self._mapped and str(self._mapped[n]) not in self._ours]
        theirs = [self._theirs(n, name, passes_over=(TypeError, ValueError)) for n in mapped]
        return [*(self._own(n, name) for n in names), *theirs]

    def _reaches_into_ours(self, name: str) -> bool:
        return bool(names_read(self._mapped[name])) and str(self._mapped[name]) not in self._ours

    def _theirs(
        self, name: str, wanted: str, passes_over: Errors = ()
    ) -> tuple[Source, FieldCheck]:
        return self._mapped[name], FieldCheck(
            _KINDS[name], self.label(name), passes_over, name != wanted
        )

    def _own(self, name: str, wanted: str) -> tuple[Source, FieldCheck]:
        passes_over = self._passes_over.get(name, ())
        return name, FieldCheck(_KINDS[name], f"`{name}`", passes_over, name != wanted)


def _spellings(name: str) -> list[str]:
    return [name, LISTED[name]] if name in LISTED else [name]
