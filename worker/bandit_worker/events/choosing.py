"""Which messages are events of one kind, by the queries of `[where]`."""

from itertools import repeat

from bandit_worker.events.fields import OUR_NAMES, EventKind, names_read
from bandit_worker.events.messages import MARK
from bandit_worker.queries.columns import Column, Step, all_null, any_present, field, only, truths
from bandit_worker.queries.compiler import compile_query
from bandit_worker.queries.shape import Shape
from bandit_worker.settings.events import Query, WhereSettings


def condition(query: str | None, shape: Shape) -> Step:
    """True or false for each document. One on which the query fails is not chosen."""
    if query is None:
        return lambda documents: [True] * len(documents)
    run = compile_query(query, shape)
    return lambda documents: truths(run(documents))


class Chooser:
    """What `Ranker` builds is marked with its kind, and lacks the fields that the queries read.

    So it is chosen by its mark. `where.all` holds for it once the team has added such a field.
    """

    def __init__(self, where: WhereSettings, kind: EventKind, shape: Shape) -> None:
        self._kind, self._mark = kind, compile_query(MARK, shape)
        self._is_of_kind = condition(getattr(where, kind), shape)
        self._passes = condition(where.all, shape)
        read = names_read(Query(query=where.all)) if where.all else set()
        self._added = [field(name) for name in read - OUR_NAMES[kind]]

    def chosen(self, documents: Column) -> list[bool]:
        of_kind = self._is_of_kind(documents)
        chosen = only(of_kind, self._passes, documents, repeat(False))
        if all_null(marks := self._mark(documents)):
            return chosen
        others = [mark is None and is_chosen for mark, is_chosen in zip(marks, chosen, strict=True)]
        return only([mark == self._kind for mark in marks], self._marked_pass, documents, others)

    def _marked_pass(self, documents: Column) -> list[bool]:
        added = any_present((read(documents) for read in self._added), len(documents))
        return only(added, self._passes, documents, repeat(True))
