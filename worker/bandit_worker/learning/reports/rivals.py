"""Which arms compete with each other, and each one's chance of being best."""

from collections.abc import Collection

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask
from bandit_worker.learning.inference.estimates import Estimates
from bandit_worker.learning.state.keys import padded

_DRAWS = 2000
_TRIALS_TO_BE_MISSED = 200  # of other arms, after which an arm's absence says something


def are_on_offer(estimates: Estimates) -> Mask:
    is_live = np.zeros(estimates.size, bool)
    is_live[estimates.live] = True
    return is_live & ~_is_withdrawn(estimates)


def rivals(estimates: Estimates, blocked: Collection[str]) -> Ints:
    rows, names = np.flatnonzero(are_on_offer(estimates)), estimates.names
    return rows[[names[row] not in blocked for row in rows.tolist()]] if blocked else rows


def _is_withdrawn(estimates: Estimates) -> Mask:
    """Impressions do not list the candidates, and a policy leaves out the arms that it finds poor.

    So an arm that has gone unshown is still on offer, unless it is better than the one that is
    shown most, or a new arm has come since and may have taken its place.
    """
    statistics, corrections = estimates.statistics, estimates.corrections
    if len(statistics.arms) == 0:
        return np.zeros(estimates.size, bool)
    buckets, shown_us = corrections.sums.buckets, statistics.arms.last_shown_us
    newest_first = np.argsort(-buckets.mean_us)
    enough = np.cumsum(buckets.trials[newest_first]).searchsorted(_TRIALS_TO_BE_MISSED)
    lately_us = min(
        int(buckets.start_us[newest_first].take(enough, mode="clip")),
        min(statistics.last_shown_us, estimates.now.watermark_us) - estimates.now.window_us,
    )
    lately = corrections.by_arm(corrections.counted(1.0 * (buckets.end_us > lately_us)))
    mean = estimates.rewards(estimates.rates).mean[: len(shown_us)]
    is_missed = (mean > mean[lately.argmax()]) | (shown_us < statistics.first_shown_us.max())
    return padded(is_missed & (shown_us < lately_us), estimates.size)


def chance_best(
    estimates: Estimates, rows: Ints, rng: np.random.Generator, contenders: int = 1000
) -> Floats:
    """For every arm, against those in `rows`."""
    rates = estimates.rewards(estimates.rates.blurred(estimates.own_doubt))
    rows = rows[rates[rows].contenders(contenders)]
    if len(rows) == 0:
        return np.zeros(estimates.size)
    winners = rows[rates[rows].draw(rng, _DRAWS).argmax(axis=1)]
    return np.bincount(winners, minlength=estimates.size) / _DRAWS
