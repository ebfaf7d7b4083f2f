"""When trials and waiting clicks are let go.

Nothing goes until both topics have passed it by `window` + `lateness`: that is the promise. While
there is little to hold, it stays for a day. A click waits for as long as its trial would be taken.
"""

import numpy as np

from bandit_worker.arrays import Ints, Mask
from bandit_worker.clock import CLOCK_SKEW_US, DAY_US, LONG_AGO_US
from bandit_worker.events.columns import Clicks
from bandit_worker.join.index import MISSING
from bandit_worker.join.join import Join
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.settings.sections import LimitSettings

_LITTLE = 1_000_000  # trials, and as many waiting clicks


class Forgetting:
    def __init__(self, join: Join, limits: LimitSettings) -> None:
        self._trials, self._waiting, self._holding_us = join.trials, join.waiting, join.holding_us
        self._matching = join.matching
        # Well below a lowered limit, so that only what was promised can reach it.
        self._few_trials = min(_LITTLE, limits.open_trials // 2)
        self._few_clicks = min(_LITTLE, limits.waiting_clicks // 2)
        self._marks = Watermarks()
        self._horizon_us = join.trials.horizons.earliest_us()  # by the topic's clock

    def advance(self, marks: Watermarks) -> None:
        """Call it once the clicks that were read have been credited."""
        trials, self._marks = self._trials, marks
        passed_us = min(marks.impressions_us, marks.clicks_us)
        clicks_fit_us = self._waiting.horizon_that_leaves(self._few_clicks)
        fit_us = max(trials.horizon_that_leaves(self._few_trials, marks), clicks_fit_us)
        wanted_us = max(self._day_before(passed_us), fit_us)
        trials.horizons.raise_to(min(wanted_us, passed_us - self._holding_us), marks)

        # Impressions alone can free clicks, since clicks are not read while too many are held.
        promised_us = marks.impressions_us - self._holding_us
        own_us = trials.horizons.by_partition()
        horizons_us = marks.corrected(own_us, np.arange(len(own_us)))
        self._horizon_us = max(min(int(horizons_us.min()), promised_us), int(own_us.min()))
        before_us = max(self._horizon_us, min(clicks_fit_us, promised_us))
        self._waiting.forget(self._precede(self._waiting.clicks().ts_us, before_us))

    def count_too_late(self, clicks: Clicks) -> int:
        """The clicks that are older than every trial remembered."""
        old = clicks[self._precede(clicks.ts_us, self._horizon_us)]
        return int(np.count_nonzero(self._matching.rows_of(old) == MISSING)) if len(old) else 0

    def _day_before(self, passed_us: int) -> int:
        """The horizon does not cross a stretch without trials while those after it are young.

        They may be dated ahead, however many they are, and the topic may yet go on where it was.
        """
        times_us = self._trials.sample_times(self._marks)[0]
        old = times_us < passed_us - DAY_US + self._holding_us
        if old.all():
            return passed_us - DAY_US
        return int(times_us[old].max()) - self._holding_us if old.any() else LONG_AGO_US

    def _precede(self, click_us: Ints, horizon_us: int) -> Mask:
        """Which clicks are too early for any trial from the horizon on, by any sender's clock."""
        from_us = horizon_us - CLOCK_SKEW_US
        early: Mask = click_us < from_us
        for slow_by_us in self._marks.slow_by_us.values():
            until_us = self._marks.impressions_us + self._holding_us
            early &= (click_us < from_us - slow_by_us) | (click_us > until_us - slow_by_us)
        return early
