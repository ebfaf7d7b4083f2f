"""Decoded events, ready for the join."""

from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from bandit_worker.arrays import Floats, Hashes, Ints, Mask, Table
from bandit_worker.events.evidence import Slates
from bandit_worker.events.keys import hash_labels, pair_keys, trial_keys
from bandit_worker.events.records import Refusals

NO_POSITION = -1

_ORIGIN = {"partition": "u2", "shard": "u1", "offset": "i8", "dated": "?"}


@dataclass(frozen=True)
class KeyedSlates(Slates):
    """With what it takes to know them again."""

    impression: Hashes
    partition: Ints
    user: Hashes  # 0 unless clicks are matched by user, or conversions are read

    def keys(self) -> Hashes:
        """One for each trial."""
        experiment = hash_labels(self.experiment).repeat(self.size)
        return trial_keys(self.impression.repeat(self.size), hash_labels(self.arm), experiment)


@dataclass(frozen=True)
class Impressions(KeyedSlates):
    shard: Ints
    offset: Ints
    dated: Mask  # false where `ts_us` is the record's time

    @classmethod
    def empty(cls) -> Self:
        slates = {"size": "i2", "ts_us": "i8", "cohort": "u1", "position": "i2"}
        advice = {"rank": "u2", "relevance": "u2"}
        return cls.of_types(**slates, **advice, viewer="u4", impression="u8", user="u8", **_ORIGIN)


@dataclass(frozen=True)
class Clicks(Table):
    subject: Hashes  # the impression, or else the user
    by_user: Mask
    arm: Hashes  # 0 where the click names a position instead
    position: Ints
    experiment: Hashes  # 0 where it names none
    user: Hashes  # as in `KeyedSlates`
    ts_us: Ints
    partition: Ints
    shard: Ints
    offset: Ints
    dated: Mask

    @classmethod
    def empty(cls) -> Self:
        target = {"subject": "u8", "arm": "u8", "position": "i2", "experiment": "u8"}
        return cls.of_types(**target, by_user="?", user="u8", ts_us="i8", **_ORIGIN)

    def keys(self) -> Hashes:
        """The same for a click that is sent or read again."""
        target = trial_keys(
            self.subject, self.arm + self.position.astype(np.uint64), self.experiment
        )
        return pair_keys(target, self.ts_us.astype(np.uint64))


@dataclass(frozen=True)
class Conversions(Table):
    """A row is a line: all that one conversion has of one arm. An id that is absent is 0."""

    conversion: Hashes
    user: Hashes
    impression: Hashes
    arm: Hashes
    value: Floats
    ts_us: Ints
    partition: Ints
    offset: Ints
    dated: Mask

    @classmethod
    def empty(cls) -> Self:
        ids = dict.fromkeys(["conversion", "user", "impression", "arm"], "u8")
        return cls.of_types(**ids, value="f8", ts_us="i8", partition="u2", offset="i8", dated="?")


Events = TypeVar("Events", Impressions, Clicks, Conversions)


@dataclass(frozen=True)
class Decoded(Generic[Events]):
    events: Events
    refusals: Refusals
    chosen: Ints  # the records that `where` chose as this kind of event
    skipped: Ints  # and those that it chose as no kind
