"""All that a worker knows about time, at one commit. Forgetting and learning both go by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bandit_worker.arrays import Ints
from bandit_worker.clock import FAR_AHEAD_US, LONG_AGO_US
from bandit_worker.events.columns import KeyedSlates
from bandit_worker.events.evidence import Slates


@dataclass(frozen=True)
class Watermarks:
    """None is later than `wall_us`, and one that is unknown is LONG_AGO_US."""

    impressions_us: int = LONG_AGO_US  # earlier impressions are all in, but for lateness
    clicks_us: int = LONG_AGO_US
    lead_us: int = LONG_AGO_US  # the newest impression that is believed, in any partition
    wall_us: int = FAR_AHEAD_US
    slow_by_us: Mapping[int, int] = field(default_factory=dict)  # of slow impression partitions

    def corrected(self, ts_us: Ints, partition: Ints) -> Ints:
        """The same times by the topic's clock, in place of their senders'."""
        for number, slow_by_us in self.slow_by_us.items():
            ts_us = ts_us + slow_by_us * (partition == number)
        return ts_us

    def for_learning(self, trials: KeyedSlates) -> Slates:
        """Counting goes by the times as sent, but a trial's age should be its true one."""
        ts_us = self.corrected(trials.ts_us, trials.partition)
        return replace(trials.part(Slates), ts_us=np.minimum(ts_us, self.wall_us))
