"""The rule: a line goes to the latest credited click that fits it.

It depends only on which lines and clicks there are: not on their order, nor on their repeats.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from bandit_worker.arrays import Hashes, Ints, run_starts, spread
from bandit_worker.events.keys import pair_keys
from bandit_worker.join.conversions.rows import RememberedClicks, RememberedLines
from bandit_worker.join.index import MISSING
from bandit_worker.join.timeline import Timeline

_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def first_sendings(lines: RememberedLines) -> Ints:
    """The row of each line's earliest sending. Of exact copies, it is the first."""
    keys = lines.keys()
    order = np.lexsort((lines.impression, lines.user, lines.value, lines.ts_us, keys))
    return order[run_starts(keys[order])]


def last_clicks(
    lines: RememberedLines, clicks: RememberedClicks
) -> tuple[RememberedLines, RememberedClicks]:
    """One row of each for every credit. A line without an arm has one in each experiment."""
    if not (len(lines) and len(clicks)):
        return lines[:0], clicks[:0]
    clicks = _credited_in_time_order(clicks)
    by_user = _latest(lines, lines.user, clicks, clicks.user)
    by_impression = _latest(lines, lines.impression, clicks, clicks.impression)
    line, click = np.concatenate([by_user, by_impression], axis=1)

    has_arm = lines.arm[line] != 0
    experiment = clicks.experiment[click] * ~has_arm
    later = _last_of_each(pair_keys(line.astype(np.uint64), experiment), click)
    line, click, has_arm = line[later], click[later], has_arm[later]
    # A conversion that was sent both with its arms and without still counts once for each.
    cell = pair_keys(pair_keys(lines.conversion[line], clicks.arm[click]), clicks.experiment[click])
    once = _last_of_each(cell, has_arm.astype(int))
    return lines[line[once]], clicks[click[once]]


def shared_among_users(clicks: RememberedClicks) -> RememberedClicks:
    """For each trial whose clicks name several users: its first click, under each of them."""
    trial = np.unique(keys := clicks.trials(), return_inverse=True)[1]
    pair = np.unique(pair_keys(keys, clicks.user), return_index=True)[1]
    pair = pair[np.bincount(trial[pair])[trial[pair]] > 1]
    return replace(_first_clicks(clicks, keys)[trial[pair]], user=clicks.user[pair])


def _credited_in_time_order(clicks: RememberedClicks) -> RememberedClicks:
    each = _first_clicks(clicks, pair_keys(clicks.trials(), clicks.user))
    each = each.only(each.is_credited)
    return each[np.lexsort((each.tally, each.trials(), each.ts_us))]


def _first_clicks(clicks: RememberedClicks, keys: Hashes) -> RememberedClicks:
    """By rising key: the credited click, dated as the earliest, whichever was read first."""
    # A rebuild remembers a click again under a later tally, which then stands.
    order = np.lexsort((-clicks.tally, ~clicks.is_credited, keys))
    starts = np.flatnonzero(run_starts(keys[order]))
    return replace(clicks[order[starts]], ts_us=np.minimum.reduceat(clicks.ts_us[order], starts))


def _latest(
    lines: RememberedLines, line_key: Hashes, clicks: RememberedClicks, click_key: Hashes
) -> Ints:
    """Two rows: lines, and the latest click with their key on their arm or in some experiment."""
    named = np.flatnonzero((line_key != 0) & (lines.arm != 0))
    found = [
        _among(
            lines,
            named,
            pair_keys(line_key, lines.arm)[named],
            clicks,
            pair_keys(click_key, clicks.arm),
        )
    ]
    if len(unnamed := np.flatnonzero((line_key != 0) & (lines.arm == 0))):
        offered = pair_keys(click_key, clicks.experiment)
        each = np.unique(offered, return_index=True)[1]
        each = each[click_key[each].argsort()]
        starts, ends = (click_key[each].searchsorted(line_key[unnamed], side) for side in _SIDES)
        wanted = offered[each[spread(starts, ends - starts)]]
        found.append(_among(lines, unnamed.repeat(ends - starts), wanted, clicks, offered))
    return np.concatenate(found, axis=1)


def _among(
    lines: RememberedLines, line: Ints, wanted: Hashes, clicks: RememberedClicks, offered: Hashes
) -> Ints:
    rows = np.flatnonzero(np.isin(offered, wanted))
    timeline = Timeline(offered[rows], clicks.ts_us[rows], rows)
    click = timeline.last(*timeline.span(wanted, lines.from_us[line], lines.ts_us[line]))
    return np.array([line, click])[:, click != MISSING]


def _last_of_each(keys: Hashes, rank: Ints) -> Ints:
    order = np.lexsort((-rank, keys))
    return order[run_starts(keys[order])]
