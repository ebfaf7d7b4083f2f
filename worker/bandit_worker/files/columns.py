"""The columns that a caller wants, and where they are among a file's own."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bandit_worker.errors import BanditError

Kind = Literal["id", "text", "number", "integer", "time", "flag", "json"]
Form = Literal[
    "plain",
    "categorical",  # for an id with few values
    "hash",  # for an id that is only compared: 64 bits, which mean nothing outside this process
    "unread",  # it may be renamed, so that no other column takes its cells
    "any_json",  # JSON that is not checked, for a caller that passes over what it cannot read
    "raw",  # unchecked, and not to be renamed: for a caller that only glances at it
]

_MOST_NAMES_LISTED = 30


@dataclass(frozen=True)
class Column:
    kind: Kind
    required: bool = True  # the file must have it, with a value in every row
    plural: str | None = None  # the name of a list of these, which must not be passed over
    form: Form = "plain"
    names: tuple[str, ...] = ()  # in place of ours, what a file may call it; the first found wins


@dataclass(frozen=True)
class Wanted:
    path: Path
    columns: Mapping[str, Column]
    renames: Mapping[str, str]
    in_path: Mapping[str, str | None] = field(default_factory=dict)  # from its folders' names

    def __post_init__(self) -> None:
        known = [ours for ours, column in self.columns.items() if column.form != "raw"]
        for ours, theirs in self.renames.items():
            if ours not in known:
                raise BanditError(
                    f"--column {ours}={theirs}: the name before = must be one of {', '.join(known)}"
                )

    @property
    def used(self) -> dict[str, Column]:
        return {ours: column for ours, column in self.columns.items() if column.form != "unread"}

    def count_in(self, header: Sequence[str]) -> int:
        expected = {_plain(name) for ours in self.columns for name in self._names_of(ours)}
        return len(expected & set(map(_plain, header)))

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """Our name to its place in `header`, for each used column that the file itself has."""
        own = set(map(_plain, header))
        places = self._places([*header, *(key for key in self.in_path if _plain(key) not in own)])
        places = {ours: place for ours, place in places.items() if place < len(header)}
        if not places:
            raise BanditError(f"{self.path} has no column that is wanted. It has {listed(header)}")
        return places

    def from_path(self) -> dict[str, str | None]:
        """Our name to its value in every row, for each used column that a folder is named after."""
        values = {_plain(key): value for key, value in self.in_path.items()}
        claimed = set(map(_plain, self.renames.values()))
        return {
            ours: values[name]
            for ours in self.used
            for name in map(_plain, reversed(self._names_of(ours)))
            if name in values and (ours in self.renames or name not in claimed)
        }

    def _names_of(self, ours: str) -> tuple[str, ...]:
        if ours in self.renames:
            return (self.renames[ours],)
        return self.columns[ours].names or (ours,)

    def _places(self, header: Sequence[str]) -> dict[str, int]:
        places = {}
        for ours, theirs in self.renames.items():
            place = self._find(theirs, header, exact_wins=True)
            if place is None:
                raise BanditError(
                    f"--column {ours}={theirs}: {self.path} has no column {theirs!r}. "
                    f"It has {listed(header)}"
                )
            places[ours] = place
        unclaimed = ["" if place in places.values() else name for place, name in enumerate(header)]
        for ours, column in self.columns.items():
            if ours in places:
                continue
            find = _first_alike if column.form == "raw" else self._find
            found = (find(name, unclaimed) for name in self._names_of(ours))
            if (place := next((at for at in found if at is not None), None)) is not None:
                places[ours] = place
            elif column.plural and self._find(column.plural, unclaimed) is not None:
                raise BanditError(
                    f"{self.path} has {column.plural}, but a row holds one {ours}. Give each its "
                    f"own row, or, if they have that, pass --column {ours}={column.plural}"
                )
            elif column.required:
                raise BanditError(
                    f"{self.path} has no column {ours!r}. If it goes by another name, pass "
                    f"--column {ours}=NAME. It has {listed(header)}"
                )
        return {ours: places[ours] for ours in self.used if ours in places}

    def _find(self, name: str, header: Sequence[str], exact_wins: bool = False) -> int | None:
        if exact_wins and header.count(name) == 1:
            return header.index(name)
        alike = [place for place, theirs in enumerate(header) if _plain(theirs) == _plain(name)]
        if len(alike) > 1:
            raise BanditError(
                f"{self.path} has {len(alike)} columns that could be {name}: "
                f"{listed([header[place] for place in alike])}. Keep one"
            )
        return alike[0] if alike else None


def _first_alike(name: str, header: Sequence[str]) -> int | None:
    return next((at for at, theirs in enumerate(header) if _plain(theirs) == _plain(name)), None)


def _plain(name: str) -> str:
    """The same for impression_id, "Impression ID" and impressionId."""
    return re.sub(r"[\s_-]", "", name).casefold()


def listed(header: Sequence[str]) -> str:
    names = [repr(name[:60]) for name in header if name]
    rest = len(names) - _MOST_NAMES_LISTED
    first = ", ".join(names[:_MOST_NAMES_LISTED]) or "no column names"
    return f"{first} and {rest} more" if rest > 0 else first
