"""An experiment's click rates and traffic over time."""

import math
import warnings
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from bandit_worker.admin.arms import ExperimentStatus
from bandit_worker.cli.output import printable
from bandit_worker.clock import HOUR_US
from bandit_worker.join.hourly import Hourly

ARMS = 8  # drawn by themselves

_MOST_STEPS = 200
_FEWEST_TRIALS = 100  # for a rate that is worth drawing
_LONGEST_NAME = 40


def draw(hourly: Hourly, status: ExperimentStatus, path: Path) -> bool:
    """Returns whether the font had every character."""
    first_us = hourly.hour_us.min()
    hour = (hourly.hour_us - first_us) // HOUR_US
    hours_per_step = math.ceil((hour.max() + 1) / _MOST_STEPS)
    step = hour // hours_per_step
    edges = (first_us + np.arange(step.max() + 2) * hours_per_step * HOUR_US).astype("M8[us]")
    trials, clicks = counts = np.zeros((2, len(hourly.arm.names), step.max() + 1))
    for table, own in zip(counts, (hourly.impressions, hourly.clicks), strict=True):
        np.add.at(table, (hourly.arm.codes, step), own)
    rates = np.where(trials >= _FEWEST_TRIALS, clicks / np.maximum(trials, 1), np.nan)

    figure = Figure(figsize=(9, 6), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    bands: list[Artist] = []
    base, labels = np.zeros(trials.shape[1]), []
    for place, arm in enumerate(np.argsort(-trials.sum(axis=1))):
        name = hourly.arm.names[arm]
        color, top = f"C{place}" if name else "0.7", base + trials[arm] / hours_per_step
        above.stairs(rates[arm], edges, baseline=None, color=color, linewidth=2)
        bands.append(below.stairs(top, edges, baseline=base, fill=True, color=color))
        labels.append(_shortened(printable(name)) or "all others")
        base = top
    title = printable(status.experiment)
    if status.goal != "clicks":
        title += f" (ranked by {status.goal}, not by this rate)"
    above.set_title(title, loc="left", parse_math=False)
    above.set_ylabel(f"click rate, where shown {_FEWEST_TRIALS} times")
    above.yaxis.set_major_formatter(PercentFormatter(1))
    below.set(xlabel="UTC", ylabel="impressions per hour", xlim=(edges[0], edges[-1]))
    below.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    below.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
    below.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    for axes in (above, below):
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
    if (finished_us := status.controls.finished_us) is not None:
        bands.append(below.axvline(np.datetime64(finished_us, "us"), color="0.3", linestyle=":"))
        labels.append("when it was finished")
    for text in figure.legend(bands, labels, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    with warnings.catch_warnings(record=True) as caught:
        figure.savefig(path, dpi=120)
    return not any("Glyph" in str(warning.message) for warning in caught)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
