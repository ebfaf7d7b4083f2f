"""The times before which trials are forgotten, and refused if they come again."""

import numpy as np

from bandit_worker.arrays import Ints, Mask
from bandit_worker.clock import LONG_AGO_US
from bandit_worker.events.keys import SHARDS
from bandit_worker.join.watermarks import Watermarks


class Horizons:
    """One for each lane: what one partition sends to one shard. None ever goes back.

    Shards differ because their workers do, and partitions where a sender's clock is slow.
    """

    def __init__(self, partitions: int) -> None:
        self.us = np.full((partitions, SHARDS), LONG_AGO_US)

    def lanes(self, partition: Ints, shard: Ints) -> Ints:
        # A trial outlives its partition where the topic is made anew with fewer.
        lane: Ints = np.minimum(partition.astype(np.int32), len(self.us) - 1) * SHARDS + shard
        return lane

    def keep(self, ts_us: Ints, lane: Ints) -> Mask:
        return ts_us >= self.us.take(lane)

    def raise_to(self, ts_us: int, marks: Watermarks) -> None:
        """`ts_us` is by the topic's clock, and each horizon by its partition's own."""
        horizon_us = np.full((len(self.us), 1), ts_us)
        for partition, slow_by_us in marks.slow_by_us.items():
            horizon_us[partition] -= slow_by_us
        np.maximum(self.us, horizon_us, out=self.us)

    def by_partition(self) -> Ints:
        """What every shard has forgotten."""
        horizon_us: Ints = self.us.min(axis=1)
        return horizon_us

    def earliest_us(self) -> int:
        return int(self.us.min())
