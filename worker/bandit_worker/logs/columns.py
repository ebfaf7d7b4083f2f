"""The columns that a caller wants, and where they are among a file's own."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bandit_worker.errors import BanditError

Kind = Literal["id", "text", "number", "integer", "time", "flag", "json"]
Form = Literal[
    "plain",
    "categorical",  # for an id with few values
    "hash",  # for an id that is only compared: 64 bits, which mean nothing outside this process
    "unread",  # it may be renamed, so that no other column takes its cells
]

_MOST_NAMES_LISTED = 30


@dataclass(frozen=True)
class Column:
    kind: Kind
    required: bool = True  # the file must have it, with a value in every row
    plural: str | None = None  # the name of a list of these, which must not be passed over
    form: Form = "plain"


@dataclass(frozen=True)
class Wanted:
    path: Path
    columns: Mapping[str, Column]
    renames: Mapping[str, str]

    def __post_init__(self) -> None:
        for ours, theirs in self.renames.items():
            if ours not in self.columns:
                raise BanditError(
                    f"--column {ours}={theirs}: the name before = must be one of "
                    f"{', '.join(self.columns)}"
                )

    @property
    def used(self) -> dict[str, Column]:
        return {ours: column for ours, column in self.columns.items() if column.form != "unread"}

    def count_in(self, header: Sequence[str]) -> int:
        expected = {_plain(self.renames.get(ours, ours)) for ours in self.columns}
        return len(expected & set(map(_plain, header)))

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """Our name to its place in `header`, for each used column that the file has."""
        places = {}
        for ours, theirs in self.renames.items():
            place = self._find(theirs, header, exact_wins=True)
            if place is None:
                raise BanditError(
                    f"--column {ours}={theirs}: {self.path} has no column {theirs!r}. "
                    f"It has {_listed(header)}"
                )
            places[ours] = place
        unclaimed = ["" if place in places.values() else name for place, name in enumerate(header)]
        for ours, column in self.columns.items():
            if ours in places:
                continue
            if (place := self._find(ours, unclaimed)) is not None:
                places[ours] = place
            elif column.plural and self._find(column.plural, unclaimed) is not None:
                raise BanditError(
                    f"{self.path} has {column.plural}, but a row holds one {ours}. Give each its "
                    f"own row, or, if they have that, pass --column {ours}={column.plural}"
                )
            elif column.required:
                raise BanditError(
                    f"{self.path} has no column {ours!r}. If it goes by another name, pass "
                    f"--column {ours}=NAME. It has {_listed(header)}"
                )
        return {ours: places[ours] for ours in self.used if ours in places}

    def _find(self, name: str, header: Sequence[str], exact_wins: bool = False) -> int | None:
        if exact_wins and header.count(name) == 1:
            return header.index(name)
        alike = [place for place, theirs in enumerate(header) if _plain(theirs) == _plain(name)]
        if len(alike) > 1:
            raise BanditError(
                f"{self.path} has {len(alike)} columns that could be {name}: "
                f"{_listed([header[place] for place in alike])}. Keep one"
            )
        return alike[0] if alike else None


def _plain(name: str) -> str:
    """The same for impression_id, "Impression ID" and impressionId."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _listed(header: Sequence[str]) -> str:
    names = [repr(name[:60]) for name in header if name]
    rest = len(names) - _MOST_NAMES_LISTED
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) or "no column names"
    return f"{listed} and {rest} more" if rest > 0 else listed
