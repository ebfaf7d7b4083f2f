"""What attribution takes in, and remembers. The fields of each are a stored format."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from bandit_worker.arrays import Floats, Hashes, Ints, Labels, Mask, Table
from bandit_worker.events.evidence import Converted
from bandit_worker.events.keys import pair_keys, trial_keys

_CLICK = {"user": "<u8", "impression": "<u8", "shown_us": "<i8", "ts_us": "<i8", "cohort": "u1"}


@dataclass(frozen=True)
class Timed(Table):
    ts_us: Ints


@dataclass(frozen=True)
class ClicksOnTrials(Timed):
    """Clicks that met their trial within the window."""

    user: Hashes  # 0 for none. One whose own user is not its impression's stands twice
    impression: Hashes
    shown_us: Ints
    cohort: Ints
    is_credited: Mask  # any other can only show that its trial was clicked earlier than was known


@dataclass(frozen=True)
class MatchedClicks(ClicksOnTrials):
    experiment: Labels
    arm: Labels

    @classmethod
    def empty(cls) -> Self:
        return cls.of_types(**_CLICK, is_credited="?")


@dataclass(frozen=True)
class RememberedClicks(ClicksOnTrials):
    experiment: Hashes
    arm: Hashes
    tally: Ints  # the number under which its arm's conversions are added up

    @classmethod
    def empty(cls) -> Self:
        return cls.of_types(**_CLICK, is_credited="?", experiment="<u8", arm="<u8", tally="<i8")

    def trial_keys(self) -> Hashes:
        return trial_keys(self.impression, self.arm, self.experiment)

    def trials(self) -> Hashes:
        """With their times, since a key counts again once its first trial is forgotten."""
        return pair_keys(self.trial_keys(), self.shown_us.astype(np.uint64))


@dataclass(frozen=True)
class RememberedLines(Timed):
    conversion: Hashes
    user: Hashes
    impression: Hashes
    arm: Hashes
    value: Floats
    from_us: Ints  # where its window starts, so that a new setting does not move its credit unseen

    @classmethod
    def empty(cls) -> Self:
        ids = dict.fromkeys(["conversion", "user", "impression", "arm"], "<u8")
        return cls.of_types(**ids, value="<f8", ts_us="<i8", from_us="<i8")

    def identities(self) -> Hashes:
        """Different if any column is."""
        return reduce(pair_keys, (column.view(np.uint64) for column in self.columns().values()))

    def keys(self) -> Hashes:
        """The same for a line that is sent again."""
        return pair_keys(self.conversion, self.arm)


@dataclass(frozen=True)
class Attributed(Converted):
    trial: Hashes  # its key, which learning is not told

    @classmethod
    def empty(cls) -> Self:
        return cls(**Converted.empty().columns(), trial=np.empty(0, np.uint64))
