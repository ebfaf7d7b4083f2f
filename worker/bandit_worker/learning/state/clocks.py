"""How far event time has come, for impressions and for clicks. All experiments share it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.clock import DAY_US, LONG_AGO_US, SECOND_US
from bandit_worker.events.evidence import Evidence

_WITNESSES = 5  # this many clicks vouch for a time; fewer may be one wrong clock
_NEARBY_US = 60 * SECOND_US


@dataclass
class Clocks:
    """No clock changes a trial's time, so the order of reading does not change what is learned."""

    watermark_us: int = LONG_AGO_US  # of the impressions: arms retire by it
    lead_us: int = LONG_AGO_US  # the newest impression that is believed: it vouches for clicks
    settled_us: int = LONG_AGO_US  # log files hold every click up to here
    newest_clicks_us: list[int] = field(default_factory=list)  # ascending

    def advance(self, evidence: Evidence) -> None:
        self.watermark_us = max(self.watermark_us, int(evidence.watermark_us))
        self.lead_us = max(self.lead_us, int(evidence.lead_us), self.watermark_us)
        times_us = evidence.clicked.ts_us
        if evidence.settled:
            self.settled_us = max(self.settled_us, int(evidence.watermark_us))
        else:
            times_us = times_us + np.maximum(evidence.delay_us, 0)
        times_us = np.append(times_us, np.array(self.newest_clicks_us, np.int64))
        if self.lead_us > LONG_AGO_US:
            times_us = times_us[times_us <= self.lead_us + DAY_US]
        self.newest_clicks_us = np.sort(times_us)[-_WITNESSES:].tolist()

    def catch_up(self, other: Clocks) -> None:
        self.watermark_us = max(self.watermark_us, other.watermark_us)
        self.lead_us = max(self.lead_us, other.lead_us)
        self.settled_us = max(self.settled_us, other.settled_us)
        self.newest_clicks_us = max(self.newest_clicks_us, other.newest_clicks_us)

    def click_clock_us(self, read_until_us: int) -> int:
        """The time up to which clicks are in. It waits a day for clicks that are held up."""
        clicks_us = self.newest_clicks_us
        if self.watermark_us == LONG_AGO_US and len(clicks_us) < _WITNESSES:
            return LONG_AGO_US
        newest_us = LONG_AGO_US
        if clicks_us:
            vouched_us = max(clicks_us[0], self.watermark_us) + _NEARBY_US
            newest_us = max(ts_us for ts_us in clicks_us if ts_us <= vouched_us)
        return max(min(newest_us, read_until_us), self.settled_us, self.watermark_us - DAY_US)


@dataclass(frozen=True)
class Present:
    """The present, as one experiment sees it."""

    clock_us: int  # the click clock
    watermark_us: int
    clicks_flow: bool  # until they do, there is no telling which trials still wait for theirs
    window_us: int
    half_life_us: int
    retire_after_us: int
    conversion_window_us: int = 7 * DAY_US

    def fading(self, ts_us: Ints | int) -> Floats:
        """What is left of evidence from those times."""
        half_lives = np.maximum(self.clock_us - ts_us, 0) / self.half_life_us
        return np.exp2(-np.minimum(half_lives, 200))

    def recency(self, ts_us: Ints) -> Floats:
        """1 from the click clock on, falling evenly to 0 one window before it."""
        return np.clip(1 - (self.clock_us - ts_us) / self.window_us, 0, 1)

    def is_well_past(self, then: Present) -> bool:
        """Whether time alone may have changed beliefs enough to publish them again."""
        return (
            abs(self.clock_us - then.clock_us) > min(self.window_us, self.half_life_us) / 30
            or self.watermark_us - then.watermark_us > self.retire_after_us / 100
        )
