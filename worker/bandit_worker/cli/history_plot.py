"""An experiment's click rates and traffic over time."""

import math
from pathlib import Path

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from bandit_worker.cli.output import printable
from bandit_worker.clock import HOUR_US
from bandit_worker.join.hourly import Hourly

ARMS = 8  # drawn by themselves

_MOST_STEPS = 200
_FEWEST_TRIALS = 100  # for a rate that is worth drawing
_LONGEST_NAME = 40


def draw(hourly: Hourly, experiment: str, finished_us: int | None, path: Path) -> None:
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
    base, bands, labels = np.zeros(trials.shape[1]), [], []
    for place, arm in enumerate(np.argsort(-trials.sum(axis=1))):
        name = hourly.arm.names[arm]
        color, top = f"C{place}" if name else "0.7", base + trials[arm] / hours_per_step
        above.stairs(rates[arm], edges, baseline=None, color=color, linewidth=2)
        bands.append(below.stairs(top, edges, baseline=base, fill=True, color=color))
        labels.append(printable(name)[:_LONGEST_NAME] or "all others")
        base = top
    above.set_title(printable(experiment), loc="left", parse_math=False)
    above.set_ylabel(f"click rate, from {_FEWEST_TRIALS} impressions on")
    above.yaxis.set_major_formatter(PercentFormatter(1))
    below.set(xlabel="UTC", ylabel="impressions per hour", xlim=(edges[0], edges[-1]))
    below.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    below.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
    below.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    for axes in (above, below):
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
        if finished_us is not None:
            axes.axvline(np.datetime64(finished_us, "us"), color="0.3", linestyle=":")
    for text in figure.legend(bands, labels, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=120)
