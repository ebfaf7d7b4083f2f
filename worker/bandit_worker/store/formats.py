"""The formats of what the database holds as bytes, and the steps that bring old ones up to date.

A format is the fields of a dataclass, and what they mean. To change either, add a step here, and a
sample under the new number to tests/formats/samples. A released step or sample is never edited.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from bandit_worker.errors import BanditError
from bandit_worker.events.keys import pair_keys
from bandit_worker.learning.model import SHARED
from bandit_worker.packing import Fields, pack, unpack_fields, unreadable
from bandit_worker.store.first_statistics import with_histories


@dataclass(frozen=True)
class Format:
    name: str
    upgrades: Sequence[Callable[[Fields], Fields]] = ()  # the first leads from format 1 to 2

    @property
    def number(self) -> int:
        return len(self.upgrades) + 1

    def columns(self, data: bytes) -> dict[str, Any]:
        """For a row that is to be stored."""
        return {"format": self.number, "data": data}

    def require(self, number: int) -> None:
        if not 1 <= number <= self.number:
            raise BanditError(
                f"the database holds {self.name} in format {number}, and this release reads "
                f"up to format {self.number}: upgrade bandit-worker"
            )

    def read(self, row: sa.Row[Any]) -> bytes:
        """A stored row's data, as this release would have written it."""
        if row.format == self.number:
            return bytes(row.data)
        self.require(row.format)
        fields = unpack_fields(row.data)
        try:
            for upgrade in self.upgrades[row.format - 1 :]:
                fields = upgrade(fields)
        except KeyError as field:
            raise unreadable(f"{self.name} lacks the field {field}") from None
        return pack(fields)


def _with_watermark_and_lead(fields: Fields) -> Fields:
    time_us = fields.pop("progress_us", None)
    return fields | {"watermark_us": time_us, "lead_us": time_us}


def _without_users(fields: Fields) -> Fields:
    return fields | {"user": np.empty(0, np.uint64)}


def _of_no_experiment_and_no_click(fields: Fields) -> Fields:
    keys = fields.get("key", np.empty(0, np.uint64))
    unknown = np.zeros_like(keys)
    return fields | {"key": pair_keys(keys, unknown), "click": unknown}


def _as_slates(fields: Fields) -> Fields:
    return fields | {"size": np.ones(len(fields.get("ts_us", ())), np.int16)}


def _as_keyed_slates(fields: Fields) -> Fields:
    slates = _as_slates(fields)
    if not len(slates.get("user", ())):
        slates["user"] = np.zeros(len(slates["size"]), np.uint64)
    return slates


def _with_slates(fields: Fields) -> Fields:
    return fields | {name: _as_slates(fields.get(name, {})) for name in ("shown", "clicked")}


def _without_advice(slates: Fields) -> Fields:
    none = np.zeros(len(slates.get("position", ())), np.uint16)
    viewer = np.zeros(len(slates.get("size", ())), np.uint32)
    return slates | {"viewer": viewer, "rank": none, "relevance": none}


def _entry_without_advice(fields: Fields) -> Fields:
    return fields | {name: _without_advice(fields[name]) for name in ("shown", "clicked")}


def _mail_without_advice(fields: Fields) -> Fields:
    return fields | {"impressions": list(map(_without_advice, fields["impressions"]))}


def _entry_without_conversions(fields: Fields) -> Fields:
    return fields | {"converted": None}


def _clicks_without_users(clicks: Fields) -> Fields:
    return clicks | {"user": np.zeros(len(clicks["ts_us"]), np.uint64)}


def _mail_without_conversions(fields: Fields) -> Fields:
    clicks = list(map(_clicks_without_users, fields["clicks"]))
    return fields | {"clicks": clicks, "matched": [], "conversions": []}


def _waiting_without_users(fields: Fields) -> Fields:
    return fields | {"added": _clicks_without_users(fields["added"])}


def _statistics_without_conversions(fields: Fields) -> Fields:
    return fields | {"regret": {"clicks": fields["regret"]}, "conversions": None}


TRIALS = Format("trials", [_without_users, _as_keyed_slates, _without_advice])
CREDITS = Format("credits", [_of_no_experiment_and_no_click])
JOURNAL = Format(
    "journal",
    [_with_watermark_and_lead, _with_slates, _entry_without_advice, _entry_without_conversions],
)
CLOCKS = Format("clocks", [_with_watermark_and_lead])
STATISTICS = Format("statistics", [with_histories, _statistics_without_conversions])
MAIL = Format("mail", [_mail_without_advice, _mail_without_conversions])
WAITING = Format("waiting", [_waiting_without_users])
# Rows of one width and no MessagePack, since they are read in slices. So it can have no steps: a
# new layout must be read beside this one until its rows have expired.
ARCHIVE = Format("archive")


def block_format(kind: str) -> Format:
    for known in (TRIALS, CREDITS):
        if known.name == kind:
            return known
    raise BanditError(f"the database holds blocks of {kind!r}: upgrade bandit-worker")


def snapshot_format(experiment: str) -> Format:
    return CLOCKS if experiment == SHARED else STATISTICS
