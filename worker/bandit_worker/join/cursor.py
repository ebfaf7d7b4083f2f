"""How far one partition has been read, in offsets and in event time."""

from collections import deque
from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Ints
from bandit_worker.clock import CLOCK_SKEW_US, DAY_US, LONG_AGO_US, SECOND_US
from bandit_worker.join.checkpoint import ReadPosition
from bandit_worker.join.recent_times import RecentTimes

QUIET_S = 10.0
_QUIET_IF_SLOW_S = 3600.0  # once it is idle its horizon moves on, and refuses what it sends later
_CATCHING_UP = 2  # times the wall clock's pace
_ANSWERS_FOR_OTHERS = 6  # what another worker reads shows only after its commit and then ours


class Cursor:
    """A partition holds its topic's watermark back to `watermark_us`, unless it is idle.

    Behind: it has unread records, so nothing that they may concern can be forgotten.
    Idle: it is read to its end and quiet, so whatever comes next is as recent as the rest.
    Slow: it is read to its end, over a day behind the rest, and not catching up as a backfill
    would. Its sender's clock is wrong, so `watermark_us` is its events' time plus `slow_by_us`.
    """

    def __init__(self, position: ReadPosition, is_own: bool, now_s: float) -> None:
        """One that is not the worker's own moves only by `follow`."""
        self.offset = self._noted_offset = position.offset  # of the next record to read
        self.end = position.offset  # the broker's latest answer
        self._ends: deque[int] = deque(maxlen=1 + (1 if is_own else _ANSWERS_FOR_OTHERS))
        self._events, self._live = 0, False
        self.watermark_us = LONG_AGO_US
        self.slow_by_us = 0
        self.idle = False
        self.times = RecentTimes()
        self._all_in_sight = self._catching_up = True
        self.follow(replace(position, live=False, slow_by_us=0))
        self._had_events, self._quiet_since_s = False, now_s
        self._paced_s, self._paced_us = now_s, LONG_AGO_US

    @property
    def behind(self) -> bool:
        """Whether records are still unread that were there at an earlier answer of the broker."""
        return not self._ends or self.offset < self._ends[0]

    def is_silent(self, for_s: float, now_s: float) -> bool:
        """Whether it is at its end, and has given no event for that long."""
        return not self.behind and now_s - self._quiet_since_s >= for_s

    def position(self) -> ReadPosition:
        latest_us, median_us = self.times.latest_us(), self.times.median_us
        return ReadPosition(
            self.offset, self._events, latest_us, self._live, median_us, self.slow_by_us
        )

    def follow(self, position: ReadPosition) -> Ints:
        """Moves to where the partition's reader stands, and returns the times that are news.

        The reader's time stands, since two workers that differed could each wait for the other.
        """
        news = position.events - self._events
        ts_us = np.array(position.latest_us[-news:] if news > 0 else [], np.int64)
        if len(ts_us):
            self.note_events(ts_us, position.live)
        self.offset, self._events = position.offset, position.events
        self.times.median_us, self.slow_by_us = position.median_us, position.slow_by_us
        self.watermark_us = position.median_us + position.slow_by_us
        return ts_us

    def note_events(self, ts_us: Ints, live: bool) -> None:
        self.times.note(ts_us, live)
        self._events, self._live = self._events + len(ts_us), live
        self.watermark_us, self._had_events = self.times.median_us + self.slow_by_us, True

    def note_end(self, end: int | None, in_transaction: bool, now_s: float) -> None:
        """Takes a fresh answer from the broker, or None if the partition is out of reach."""
        if self._had_events or in_transaction:
            self._had_events, self._quiet_since_s = False, now_s
        quiet = now_s - self._quiet_since_s >= (_QUIET_IF_SLOW_S if self.slow_by_us else QUIET_S)
        # Messages that are no events may never pause, so then the last answer's end will do.
        passing_over, self._noted_offset = self.offset > self._noted_offset, self.offset
        self.idle = quiet and end is not None and self.offset >= (self.end if passing_over else end)
        self._all_in_sight = end is not None and not in_transaction
        if end is not None:
            self.end = end
            self._ends.append(end)
        if now_s - self._paced_s >= QUIET_S:
            self._measure_pace(now_s)

    def compare_with(self, fastest_us: int) -> None:
        """`fastest_us` is the time of the fastest partition, in any worker."""
        slow_by_us = fastest_us - self.times.median_us
        if slow_by_us <= DAY_US or self._catching_up or self.idle:
            slow_by_us = 0
        elif self.behind or not self._all_in_sight:
            return  # what is unread makes it look slower than its clock is
        self.watermark_us += slow_by_us - self.slow_by_us
        self.slow_by_us = slow_by_us

    def _measure_pace(self, now_s: float) -> None:
        usual_us = _CATCHING_UP * (now_s - self._paced_s) * SECOND_US
        jitter_us = CLOCK_SKEW_US if self.slow_by_us else 0  # so that the verdict does not flicker
        gained_us = self.times.median_us - self._paced_us
        self._catching_up = self._paced_us == LONG_AGO_US or gained_us > usual_us + jitter_us
        self._paced_s, self._paced_us = now_s, self.times.median_us
