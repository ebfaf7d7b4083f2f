"""A batch of one topic's messages, and the reasons why some cannot be used."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Ints, Mask
from bandit_worker.settings.kafka import Role as Role


@dataclass(frozen=True)
class Records:
    values: Sequence[bytes | None]
    partition: Ints
    offset: Ints
    ts_us: Ints
    # By partition, an offset that reading has reached, though no record may lie just before it.
    reached: Mapping[int, int] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, values: Sequence[bytes], first_offset: int, ts_us: int) -> Records:
        """Values as if they had been written to partition 0 at one moment."""
        offset = first_offset + np.arange(len(values))
        return cls(values, np.zeros(len(values), np.int32), offset, np.full(len(values), ts_us))

    def __len__(self) -> int:
        return len(self.offset)


class EndOffsets(NamedTuple):
    readable: Mapping[int, int]  # of the partitions that are within reach
    in_transaction: Collection[int] = ()  # those that hold more, behind an open transaction
    more_follows: bool = False  # these are only where a reading stops for now


class Reason(StrEnum):
    UNREADABLE = "unreadable"
    INVALID = "invalid"
    OVER_LIMIT = "over_limit"
    TOO_LATE = "too_late"
    AMBIGUOUS = "ambiguous"
    REPLAYED = "replayed"


class Refusal(NamedTuple):
    reason: Reason
    detail: str


class Refusals(dict[int, Refusal]):
    """Why each refused record was refused, by its index in the batch. The first reason stands."""

    def add(self, records: Ints, reason: Reason, detail: str) -> None:
        for record in records.tolist():
            self.setdefault(record, Refusal(reason, detail))

    def spares(self, records: Ints) -> Mask:
        """Which of these records were not refused."""
        return np.isin(records, np.fromiter(self, np.int64, len(self)), invert=True)
