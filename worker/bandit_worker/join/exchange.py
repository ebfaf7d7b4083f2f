"""Each event goes from the worker that reads it to the one that holds its key's shard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from bandit_worker.arrays import Ints, Mask
from bandit_worker.events.columns import Clicks, Conversions, Impressions
from bandit_worker.events.keys import SHARDS
from bandit_worker.join.changes import Refused
from bandit_worker.join.checkpoint import Positions, Pressure
from bandit_worker.join.conversions.rows import MatchedClicks
from bandit_worker.join.horizons import Horizons

_EVENTS = ("impressions", "clicks", "matched", "conversions")

ALL_SHARDS = 2**SHARDS - 1
# As a set. Its holder attributes all conversions, which are too few to be worth sharing out.
ATTRIBUTING_SHARD = 1


def as_bits(numbers: Iterable[int]) -> int:
    """A set of shards as one integer. Partitions fit too, where some may share a bit."""
    return sum({1 << number % SHARDS for number in numbers})


def among(shard: Ints, shards: int) -> Mask:
    return np.array([shards >> number & 1 for number in range(SHARDS)], bool)[shard]


@dataclass(frozen=True)
class Assignment:
    """Impression partitions are leased. Click partitions and shards go round them in turn."""

    leased: frozenset[int]
    partitions: int  # of the impression topic

    @classmethod
    def whole(cls, partitions: int) -> Assignment:
        return cls(frozenset(range(partitions)), partitions)

    def of(self, numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if number % self.partitions in self.leased]

    @property
    def shards(self) -> int:
        return as_bits(self.of(range(SHARDS)))


@dataclass(frozen=True)
class Mail:
    """Events on their way to their shards. Its fields are a stored format."""

    impressions: list[Impressions] = field(default_factory=list)
    clicks: list[Clicks] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)  # whose messages could not be fetched yet
    matched: list[MatchedClicks] = field(default_factory=list)
    conversions: list[Conversions] = field(default_factory=list)

    @classmethod
    def merged(cls, parts: Sequence[Mail]) -> Mail:
        """With one table of each kind at most."""
        tables = {k: [t for part in parts for t in getattr(part, k) if len(t)] for k in _EVENTS}
        return cls(**{kind: [own[0].concatenate(own)] for kind, own in tables.items() if own})

    def __len__(self) -> int:
        """Its trials, clicks and conversions."""
        others = chain(self.clicks, self.matched, self.conversions)
        return sum(len(slates.arm) for slates in self.impressions) + sum(map(len, others))

    def to(self, shards: int) -> Mail:
        """The events of these shards."""
        attributes = bool(shards & ATTRIBUTING_SHARD)
        return Mail(
            [table.only(among(table.shard, shards)) for table in self.impressions],
            [table.only(among(table.shard, shards)) for table in self.clicks],
            matched=self.matched * attributes,
            conversions=self.conversions * attributes,
        )


@dataclass(frozen=True)
class Inbox:
    """What the other workers had committed at one moment.

    So `mail` completes all that they have read for this worker's shards, up to `positions`.
    """

    mail: list[Mail]
    refused: list[Refused]
    positions: Positions
    pressure: Pressure  # of the fullest
    undelivered: int  # the most trials and clicks that wait for any one of them
    horizons: Horizons | None = None  # of all shards, for the worker that attributes
