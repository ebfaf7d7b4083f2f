"""How far a topic has been read, in offsets and in event time."""

import math
from collections import deque
from collections.abc import Collection, Mapping

import numpy as np

from bandit_worker.arrays import Ints, Mask
from bandit_worker.clock import CLOCK_SKEW_US, FAR_AHEAD_US, LONG_AGO_US
from bandit_worker.events.columns import Clicks, Conversions, Impressions
from bandit_worker.events.records import EndOffsets, Records
from bandit_worker.join.checkpoint import ReadPosition
from bandit_worker.join.cursor import Cursor
from bandit_worker.join.recent_times import RecentTimes

SKEW_S = 3.0  # how far apart a producer's writes to two partitions may land
_ANSWERS_KEPT = 20


class TopicCursor:
    """Every partition, whichever worker reads it."""

    def __init__(
        self, positions: Mapping[int, ReadPosition], own: Collection[int], now_s: float
    ) -> None:
        self.cursors = {p: Cursor(position, p in own, now_s) for p, position in positions.items()}
        self.own = {number: self.cursors[number] for number in sorted(own)}
        self._times = RecentTimes()
        self._history = deque([(now_s, LONG_AGO_US)])
        self._now_s, self.wall_us = now_s, FAR_AHEAD_US  # as of the latest end offsets
        self.out_of_reach: set[int] = set()
        self._answers: deque[Mapping[int, int] | None] = deque(maxlen=_ANSWERS_KEPT)

    def offsets(self) -> dict[int, int]:
        return {number: cursor.offset for number, cursor in self.own.items()}

    def is_unread(self, partition: Ints, offset: Ints) -> Mask:
        return offset >= np.array([cursor.offset for cursor in self.cursors.values()])[partition]

    def note(self, records: Records, events: Impressions | Clicks | Conversions) -> None:
        live = events.dated & (events.ts_us >= self.wall_us - CLOCK_SKEW_US)
        self._times.note(events.ts_us, bool(live.all()))
        for number in np.flatnonzero(np.bincount(records.partition)).tolist():
            self.skip_to({number: int(records.offset[records.partition == number][-1]) + 1})
            if len(own := np.flatnonzero(events.partition == number)):
                self.cursors[number].note_events(events.ts_us[own], bool(live[own].all()))

    def follow(self, positions: Mapping[int, ReadPosition]) -> None:
        """Takes in how far the other workers have read. All that they sent must come with it."""
        for number in sorted(self.cursors.keys() - self.own.keys()):
            self._times.note(self.cursors[number].follow(positions[number]), positions[number].live)

    def skip_to(self, offsets: Mapping[int, int]) -> None:
        """Steps over what holds no record: transaction markers, or what retention removed."""
        for number, offset in offsets.items():
            self.cursors[number].offset = max(self.cursors[number].offset, offset)

    def finish(self, reached_us: Mapping[int, int]) -> None:
        """Partitions that will give no more do not hold time back from what they have reached."""
        for number, time_us in reached_us.items():
            self.cursors[number].watermark_us = max(self.cursors[number].watermark_us, time_us)

    def note_ends(self, ends: EndOffsets, now_s: float, wall_us: int) -> None:
        self._now_s, self.wall_us = now_s, wall_us
        self.out_of_reach = self.cursors.keys() - ends.readable.keys()
        is_whole = not (self.out_of_reach or ends.more_follows)
        self._answers.appendleft(ends.readable if is_whole else None)
        for number, cursor in self.cursors.items():
            cursor.note_end(ends.readable.get(number), number in ends.in_transaction, now_s)

    def answers_behind(self) -> float:
        """How many answers ago the broker named ends that are all reached. 0 is its latest."""
        for age, ends in enumerate(self._answers):
            if ends is not None and all(self.cursors[p].offset >= end for p, end in ends.items()):
                return age
        return math.inf

    def is_silent(self, for_s: float) -> bool:
        return all(cursor.is_silent(for_s, self._now_s) for cursor in self.cursors.values())

    def slowest_us(self) -> int:
        """The time of the slowest partition that is not idle, or else of the latest events."""
        active = (cursor.watermark_us for cursor in self.cursors.values() if not cursor.idle)
        return min(active, default=self._times.median_us)

    def advance(self) -> int:
        """The watermark: all earlier events are in, but for lateness."""
        cursors, now_s = self.cursors.values(), self._now_s
        fastest_us = max(cursor.times.median_us for cursor in cursors)
        for cursor in self.own.values():
            cursor.compare_with(min(fastest_us, self.wall_us))
        idle, time_us = [cursor.idle for cursor in cursors], self.slowest_us()
        if now_s > self._history[-1][0]:
            self._history.append((now_s, time_us))
        while len(self._history) > 1 and self._history[1][0] <= now_s - SKEW_S:
            self._history.popleft()
        # A burst reaches one partition a moment before the next, which still looks idle.
        return min(time_us, self._history[0][1] if any(idle) else time_us, self.wall_us)

    def lead_us(self) -> int:
        """The time of the newest event that is believed."""
        newest_us = max(cursor.times.newest_us for cursor in self.cursors.values())
        return min(max(newest_us, self._times.newest_us), self.wall_us)

    def slow_by_us(self) -> dict[int, int]:
        return {number: c.slow_by_us for number, c in self.cursors.items() if c.slow_by_us}

    def backlog_us(self) -> int:
        """The time of the slowest partition that is behind, or FAR_AHEAD_US if none is."""
        return min(
            (c.watermark_us for c in self.cursors.values() if c.behind), default=FAR_AHEAD_US
        )

    def reached_us(self) -> int:
        """A watermark that waits only for what is unread, and not for a partition at its end."""
        return min(max(c.watermark_us for c in self.cursors.values()), self.backlog_us())

    def lag(self) -> float:
        if self.out_of_reach & self.own.keys():
            return math.nan
        return sum(max(cursor.end - cursor.offset, 0) for cursor in self.own.values())
