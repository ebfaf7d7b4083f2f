"""Each arm's counts by the hour. A click counts in the hour of its trial."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bandit_worker.arrays import Ints, Labels, Table, distinct
from bandit_worker.clock import HOUR_US
from bandit_worker.events.evidence import Slates


@dataclass(frozen=True)
class Hourly(Table):
    """One row for each hour, experiment and arm."""

    hour_us: Ints
    experiment: Labels
    arm: Labels
    impressions: Ints
    clicks: Ints

    @classmethod
    def of(cls, shown: Slates, clicked: Slates) -> Hourly:
        shown_keys, shown_row = _cells(shown.ts_us, shown.experiment, shown.arm, shown.size)
        keys, row = _cells(clicked.ts_us, clicked.experiment, clicked.arm, clicked.size)
        trials, clicks = np.bincount(shown_row), np.bincount(row)
        return cls.summed([cls(*shown_keys, trials, 0 * trials), cls(*keys, 0 * clicks, clicks)])

    @classmethod
    def summed(cls, parts: Sequence[Hourly]) -> Hourly:
        rows = cls.concatenate(parts)
        keys, row = _cells(rows.hour_us, rows.experiment, rows.arm, 1)
        counts = (np.bincount(row, own).astype(np.int64) for own in (rows.impressions, rows.clicks))
        return cls(*keys, *counts)


def _cells(
    ts_us: Ints, experiment: Labels, arm: Labels, arms_per_row: Ints | int
) -> tuple[tuple[Ints, Labels, Labels], Ints]:
    """The distinct hours, experiments and arms, and each arm's place among them."""
    hour, experiments = ts_us // HOUR_US, max(len(experiment.names), 1)
    first = hour.min() if len(hour) else 0
    spans, span = distinct((hour - first) * experiments + experiment.codes)
    cells, cell = distinct((span * len(arm.names)).repeat(arms_per_row) + arm.codes)
    span, arm_code = np.divmod(cells, max(len(arm.names), 1))
    hour, experiment_code = np.divmod(spans[span], experiments)
    names = Labels(experiment.names, experiment_code), Labels(arm.names, arm_code)
    return ((hour + first) * HOUR_US, *names), cell
