"""What the join hands to learning: the trials that counted, and what they earned."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bandit_worker.arrays import Floats, Hashes, Ints, Labels, Mask, Rows, Table, spread
from bandit_worker.clock import LONG_AGO_US

# What an impression's `policy` says when the caller's own order was served.
HOLDOUT_POLICY = "holdout"
PAUSED_POLICY = "paused"

# A viewer's trials are not independent, so lift is measured between groups of viewers. A cohort
# is the viewer's group, plus VIEWER_GROUPS in the holdout.
VIEWER_GROUPS = 64
PAUSED_COHORT = 2 * VIEWER_GROUPS

_PER_TRIAL = ("arm", "position", "rank", "relevance")


@dataclass(frozen=True)
class Trials(Table):
    experiment: Labels
    arm: Labels
    segment: Labels  # "" for none
    context: Labels  # a JSON object; "" for none, and unless the policy reads it
    position: Ints  # int16, as logged: a list may start at 0 or at 1
    ts_us: Ints
    cohort: Ints  # uint8
    viewer: Ints  # 32 bits of the user's hash; 0 for none
    rank: Ints  # this and the next are the caller's advice, as codes
    relevance: Ints


@dataclass(frozen=True)
class Slates(Table):
    """Trials by message, which is several times smaller where a message lists several.

    A row has `size` entries in each column from `arm` on, and one in every other.
    """

    size: Ints  # int16
    experiment: Labels
    segment: Labels
    context: Labels
    ts_us: Ints
    cohort: Ints
    viewer: Ints
    arm: Labels
    position: Ints
    rank: Ints
    relevance: Ints

    def __getitem__(self, rows: Rows) -> Self:
        trials = rows
        if not self._is_single():
            trials = spread((np.cumsum(self.size) - self.size)[rows], self.size[rows])
        columns = self.columns().items()
        return type(self)(*(c[trials if name in _PER_TRIAL else rows] for name, c in columns))

    def singly(self) -> Self:
        """One row for each trial."""
        if self._is_single():
            return self
        columns = self.columns().items()
        single = type(self)(*(c if n in _PER_TRIAL else c.repeat(self.size) for n, c in columns))
        return replace(single, size=np.ones_like(single.size))

    def only_trials(self, kept: Mask) -> Self:
        """A row that has none left goes too."""
        if kept.all():
            return self
        size = np.bincount(self.row_of_trial()[kept], minlength=len(self)).astype(np.int16)
        fewer = replace(self, size=size, **{name: getattr(self, name)[kept] for name in _PER_TRIAL})
        return fewer.only(size > 0)

    def row_of_trial(self) -> Ints:
        return np.arange(len(self)).repeat(self.size)

    def trials(self) -> Trials:
        return self.part(Slates).singly().part(Trials)

    def _is_single(self) -> bool:
        return len(self.arm) == len(self.size) and bool(self.size.all())


@dataclass(frozen=True)
class Converted(Table):
    """Conversions, each with the click that it is credited to."""

    experiment: Labels
    arm: Labels
    count: Ints  # both are negative where a click that came later has taken the credit away
    value: Floats
    shown_us: Ints
    click_us: Ints
    ts_us: Ints
    cohort: Ints
    viewer: Ints

    @classmethod
    def empty(cls) -> Self:
        times = dict.fromkeys(["shown_us", "click_us", "ts_us"], "i8")
        return cls.of_types(**times, count="i8", value="f8", cohort="u1", viewer="u4")

    @classmethod
    def at_once(cls, trials: Trials, count: Ints, value: Floats) -> Self:
        """As a log has them: for each trial, and without times of their own."""
        ts_us, cell = trials.ts_us, (trials.experiment, trials.arm)
        return cls(*cell, count, value, ts_us, ts_us, ts_us, trials.cohort, trials.viewer)[
            count > 0
        ]


@dataclass(frozen=True)
class Evidence:
    """One step of the join. Each trial is `shown` once, and `clicked` once or never, no earlier."""

    shown: Trials
    clicked: Trials
    delay_us: Ints  # for each row of `clicked`; negative where clocks differ
    watermark_us: int  # of the impression topic; or LONG_AGO_US
    settled: bool = False  # from a log file: every click is in, and the delays mean nothing
    lead_us: int = LONG_AGO_US  # how far the fastest partition has come, where that is further
    # None where nobody looks for these trials' conversions, so that their lack says nothing.
    converted: Converted | None = None

    @classmethod
    def of_conversions(cls, converted: Converted) -> Self:
        numbers = {"position": "i2", "ts_us": "i8", "cohort": "u1", "viewer": "u4"}
        none = Trials.of_types(**numbers, rank="u2", relevance="u2")
        return cls(none, none, none.ts_us, LONG_AGO_US, converted=converted)


@dataclass(frozen=True)
class JournalEntry:
    """`Evidence` as it is stored."""

    shown: Slates
    clicked: Slates
    delay_us: Ints
    watermark_us: int
    settled: bool
    lead_us: int
    converted: Converted | None

    def trimmed(self) -> Self:
        return replace(self, shown=self.shown.trimmed(), clicked=self.clicked.trimmed())

    def evidence(self) -> Evidence:
        trials: dict[str, Any] = {"shown": self.shown.trials(), "clicked": self.clicked.trials()}
        return Evidence(**vars(self) | trials)


def cohorts(viewer: Hashes, policy: Labels) -> Ints:
    cohort = (viewer % np.uint64(VIEWER_GROUPS)).astype(np.uint8)
    cohort[policy.equals(HOLDOUT_POLICY)] += VIEWER_GROUPS
    cohort[policy.equals(PAUSED_POLICY)] = PAUSED_COHORT
    return cohort


def viewers(user: Hashes) -> Ints:
    return (user >> np.uint64(32)).astype(np.uint32)
