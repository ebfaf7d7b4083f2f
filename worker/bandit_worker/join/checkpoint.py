"""Where the counting stands, as it is stored with each commit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from bandit_worker.clock import LONG_AGO_US
from bandit_worker.events.records import Role
from bandit_worker.join.horizons import Horizons


class Pressure(IntEnum):
    """How full a worker is. All act on the fullest, and read the partition furthest behind."""

    # Little is held. Nothing is paused, since a pause throws away what the client has fetched.
    NONE = 0
    # No partition gets far ahead of the oldest unread event, so a long backlog needs no more
    # memory than a short one.
    BACKLOG = 1
    # Past `limits.open_trials`. No partition gets ahead at all. The oldest trials go at the next
    # commit, but only those whose clicks, if they were in Kafka by now, have been read.
    TOO_MANY_TRIALS = 2
    # At `limits.waiting_clicks`. No click is read, and none is lost: they are safe in Kafka.
    # Only impressions can end this, so nothing waits for clicks.
    TOO_MANY_CLICKS = 3


@dataclass(frozen=True)
class ReadPosition:
    """How far a partition has been read, in offsets and in time, by the worker that reads it."""

    offset: int  # of the next record
    events: int = 0  # how many it has given
    latest_us: list[int] = field(default_factory=list)  # the times of the last of them
    live: bool = False  # whether those were dated about when they were read
    median_us: int = LONG_AGO_US
    slow_by_us: int = 0


Positions = Mapping[Role, Mapping[int, ReadPosition]]


@dataclass(frozen=True)
class Checkpoint:
    positions: Positions
    horizons: Horizons
    watermark_us: int = LONG_AGO_US
    click_watermark_us: int = LONG_AGO_US
    clicks_behind: bool = False
    pressure: Pressure = Pressure.NONE

    @classmethod
    def at(cls, offsets: Mapping[Role, Sequence[int]]) -> Checkpoint:
        """Where nothing has been counted yet."""
        positions = {role: dict(enumerate(map(ReadPosition, at))) for role, at in offsets.items()}
        return cls(positions, Horizons(len(offsets["impressions"])))

    def offsets(self) -> dict[Role, list[int]]:
        return {role: [at.offset for at in own.values()] for role, own in self.positions.items()}
