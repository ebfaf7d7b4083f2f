"""Event time is whole microseconds since 1970, in names that end in `_us`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_US = 24 * HOUR_US
CLOCK_SKEW_US = 300 * SECOND_US  # how far two honest clocks may differ

# Far outside any real time, yet safe to add a duration to.
LONG_AGO_US = -(2**62)
FAR_AHEAD_US = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now_us() -> int:
    return time.time_ns() // 1000


@dataclass(frozen=True)
class Clock:
    """Passed in, so that a test, or a reading of the past, can have a time of its own."""

    elapsed_s: Callable[[], float] = time.monotonic
    now_us: Callable[[], int] = now_us


SYSTEM_CLOCK = Clock()


def duration_us(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


def to_us(moment: datetime) -> int:
    """A moment without a zone is read as UTC."""
    return duration_us((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH)


def to_datetime(ts_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(ts_us))
