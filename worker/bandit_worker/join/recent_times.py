"""The event time that a stream has reached, in spite of wrong clocks."""

import numpy as np

from bandit_worker.arrays import Ints
from bandit_worker.clock import DAY_US, LONG_AGO_US

# A long median would trail a sparse topic by hours, so it spans one read, within these bounds.
_FEWEST = 9
_MOST = 1001
_JURY = 101  # time leaps over an empty day only when most of this many latest events agree


class RecentTimes:
    """Both times are unknown until there are five events, and both may go back."""

    def __init__(self) -> None:
        self.median_us = LONG_AGO_US  # of the latest events
        self.newest_us = LONG_AGO_US  # the latest that is believed
        self._ts_us: Ints = np.empty(0, np.int64)
        self._live_run = 0

    def latest_us(self) -> list[int]:
        """Enough for a successor to go on from."""
        latest_us: list[int] = self._ts_us[-_JURY:].tolist()
        return latest_us

    def note(self, ts_us: Ints, live: bool = False) -> None:
        """`live` events state the present time. After a silence, they need no jury."""
        if not len(ts_us):
            return
        self._ts_us = np.concatenate([self._ts_us, ts_us[-_MOST:]])[-_MOST:]
        self._live_run = self._live_run + len(ts_us) if live else 0
        jury = _FEWEST if self._live_run > _FEWEST // 2 else _JURY
        if len(believed_us := _from_the_median_up(self._ts_us[-jury:])):
            leaps = np.diff(believed_us, append=believed_us[-1] + 2 * DAY_US) > DAY_US
            self.newest_us = int(believed_us[leaps.argmax()])
            median_us = _from_the_median_up(self._ts_us[-max(len(ts_us), _FEWEST) :])[0]
            self.median_us = min(int(median_us), self.newest_us)


def _from_the_median_up(ts_us: Ints) -> Ints:
    """Ascending. There are at least five, or else none."""
    count = max(len(ts_us), _FEWEST) // 2 + 1
    return np.sort(ts_us)[-count:] if count <= len(ts_us) else ts_us[:0]
