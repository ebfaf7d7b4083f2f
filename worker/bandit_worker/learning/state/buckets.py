"""Spans of event time that widen as they age, so that all of the past takes a few dozen."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, Table, distinct, run_starts, sum_by
from bandit_worker.clock import FAR_AHEAD_US, LONG_AGO_US
from bandit_worker.learning.state.clocks import Present

# Widths are powers of two microseconds, named by the exponent.
FINEST = 17  # an eighth of a second
PERIOD = 28  # four and a half minutes
STEADY = 29  # within this, the site's click rate is taken not to move
ANY_WIDTH = 60

_MOST_PERIODS = 96


@dataclass(frozen=True)
class Buckets(Table):
    start_us: Ints  # the time of its first event
    end_us: Ints  # just past its last
    mean_us: Ints
    settled: Mask  # no click is on its way
    trials: Floats  # these two are plain counts
    clicks: Floats

    @classmethod
    def around(cls, ts_us: Ints, now: Present) -> tuple[Buckets, Ints]:
        """Buckets that count each time as a trial, and each time's bucket."""
        ticks: Ints = ts_us >> FINEST
        first = int(ticks.min())
        ticks, tick = distinct(ticks - first)
        base_us, offset_us = (ticks + first) << FINEST, ts_us & 2**FINEST - 1
        trials = np.bincount(tick).astype(float)
        start_us, end_us = _extents(tick, offset_us, offset_us, len(ticks))
        # Offsets are summed, since a sum of whole times would be rounded.
        mean_us = (sum_by(tick, offset_us) / trials).astype(np.int64)
        times = base_us + start_us, base_us + end_us + 1, base_us + mean_us
        finest = cls(*times, trials < 0, trials, 0 * trials)
        buckets, bucket = finest.merged(*finest.spans(now.clock_us, FINEST, STEADY))
        return buckets.settling(now), bucket[tick]

    def settling(self, now: Present) -> Buckets:
        """What is over a window old stays settled, though a backlog may take the clock back."""
        return replace(self, settled=self.settled | (self.mean_us < now.clock_us - now.window_us))

    def spans(
        self, clock_us: int, finest: int, widest: int, widest_ahead: int = PERIOD
    ) -> tuple[Ints, Ints]:
        """For each, the widest span around it that is twice its own width from the clock.

        A span starts at a multiple of its width, so spans nest as they widen. It is stretched to
        hold a bucket that is wider already.
        """
        ts_us = self.mean_us
        width = np.maximum(np.frexp(np.abs(clock_us - ts_us))[1].astype(np.int64) - 2, 1)
        start_us = ts_us >> width << width
        width -= np.maximum(clock_us - start_us - (1 << width), start_us - clock_us) < 2 << width
        width = np.maximum(
            np.minimum(width, np.where(ts_us > clock_us, widest_ahead, widest)), finest
        )
        start_us = ts_us >> width << width
        return np.minimum(start_us, self.start_us), np.maximum(start_us + (1 << width), self.end_us)

    def merged(self, start_us: Ints, end_us: Ints) -> tuple[Buckets, Ints]:
        """Those that are given the same span become one. Also returns where each has gone."""
        order = np.lexsort((self.settled, end_us, start_us))
        is_first = run_starts(start_us[order]) | run_starts(end_us[order])
        is_first |= run_starts(self.settled[order].astype(np.int8))
        bucket, first = np.empty(len(self), np.int64), order[is_first]
        bucket[order] = np.cumsum(is_first) - 1
        trials, clicks = sum_by(bucket, self.trials), sum_by(bucket, self.clicks)
        base_us = self.mean_us[first]
        offset_us = np.bincount(
            bucket, (self.trials + self.clicks) * (self.mean_us - base_us[bucket])
        )
        mean_us = base_us + (offset_us / np.maximum(trials + clicks, 1e-300)).astype(np.int64)
        extents = _extents(bucket, self.start_us, self.end_us, len(first))
        return Buckets(*extents, mean_us, self.settled[first], trials, clicks), bucket

    def periods(self, clock_us: int, widest: int = STEADY) -> Periods:
        """The steps in which time is fitted. Each bucket up to the clock lies within one."""
        clock_us = int(self.mean_us[self.settled].max(initial=clock_us))
        past = self.only(self.start_us <= clock_us)
        if len(past) == 0:
            return Periods(np.array([clock_us]), np.array([clock_us]))
        while True:
            start_us, end_us = past.spans(clock_us, PERIOD, widest)
            order = np.argsort(start_us)
            reach_us = np.maximum.accumulate(end_us[order])
            is_first = np.append(True, start_us[order][1:] >= reach_us[:-1])
            if is_first.sum() <= _MOST_PERIODS:
                end_us = np.minimum(reach_us[np.append(is_first[1:], True)], clock_us)
                return Periods(start_us[order][is_first], end_us)
            widest += 1


@dataclass(frozen=True)
class Periods(Table):
    start_us: Ints  # ascending
    end_us: Ints

    @property
    def middle_us(self) -> Ints:
        return (self.start_us + self.end_us) // 2

    def of(self, ts_us: Ints) -> Ints:
        """Times ahead of the clock fall in the last."""
        return np.maximum(self.start_us.searchsorted(ts_us, "right") - 1, 0)


def _extents(group: Ints, start_us: Ints, end_us: Ints, groups: int) -> tuple[Ints, Ints]:
    first_us, last_us = np.full(groups, FAR_AHEAD_US), np.full(groups, LONG_AGO_US)
    np.minimum.at(first_us, group, start_us)
    np.maximum.at(last_us, group, end_us)
    return first_us, last_us
