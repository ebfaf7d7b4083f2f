"""How long clicks take, and so how much of a young trial's chance of one has been used.

It serves conversions too, with a click in the trial's place.
"""

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, sum_by
from bandit_worker.learning.state.buckets import ANY_WIDTH, Buckets
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.history import History, Sums, Weighed

# Upper edges, 4% apart from a tenth of a second to a year. They are part of the stored format.
_EDGES_US = np.append(0, 100_000 * 2 ** (np.arange(452) / 16)).astype(np.int64)
_BINS = len(_EDGES_US) + 1
_ACROSS = np.arange(-15, 16, 2) / 16


def note_delays(delays: History, clicked: Weighed, delay_us: Ints, now: Present) -> None:
    sums = Sums.of(clicked.buckets, clicked.bucket, _bin(delay_us), {0: clicked.weight})
    delays.add(sums, now, ANY_WIDTH)


def arrived_share(delays: History, buckets: Buckets, now: Present) -> Floats:
    """For the trials of each bucket, the share of their clicks that should be in by now.

    A young trial can only have shown a short delay, so a histogram would be too hopeful. The
    product-limit estimate for truncated data (Lynden-Bell 1971) compares each delay only among
    the clicks whose trials are old enough to have shown it.
    """
    sums = delays.sums()
    age = np.where(sums.buckets.settled, _BINS - 1, _bin(now.clock_us - sums.buckets.mean_us))
    age = age[sums.bucket]
    count = sums.kind(0) * now.fading(sums.buckets.mean_us)[sums.bucket] * (sums.cell <= age)
    at = np.maximum(sum_by(sums.cell, count, _BINS), 0)  # a conversion's credit can be taken back
    too_young = np.cumsum(sum_by(age + 1, count, _BINS + 1))[:-1]
    # One imagined prompt click keeps the first few real ones from ruling out shorter delays.
    comparable = np.maximum(np.cumsum(at) - too_young, at) + 1
    share = np.append(np.cumprod((1 - at / comparable)[:0:-1])[::-1], 1)
    # A bucket that was filled while clicks were held up is wide, and the clock may be within it.
    reach_us = np.minimum(buckets.mean_us - buckets.start_us, buckets.end_us - 1 - buckets.mean_us)
    ages_us = (now.clock_us - buckets.mean_us)[:, None] + np.outer(reach_us, _ACROSS).astype(int)
    arrived = share[_bin(ages_us)] * ((ages_us >= 0) | (not now.clicks_flow))
    return np.where(buckets.settled, 1.0, arrived.mean(axis=1))


def reached(buckets: Buckets, now: Present) -> Mask:
    """Whether the click clock has come to each. Later trials wait, and so do their clicks."""
    return buckets.settled | (buckets.mean_us <= now.clock_us) | (not now.clicks_flow)


def _bin(delay_us: Ints) -> Ints:
    return np.searchsorted(_EDGES_US, delay_us)
