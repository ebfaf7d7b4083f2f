"""Each policy's regret as it grows."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from bandit_worker.offline.simulation.comparison import Comparison, margin
from bandit_worker.offline.simulation.playing import refresh_ends


def draw(comparison: Comparison, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    requests = refresh_ends(comparison.scenario)
    # Worst first, so that the legend is in the order of the lines.
    for rank, (name, regret) in reversed(list(enumerate(comparison.regret.items()))):
        mean, half, color = regret.mean(axis=0), margin(regret), f"C{rank}"
        axes.plot(requests, mean, color=color, label=name)
        axes.fill_between(requests, mean - half, mean + half, color=color, alpha=0.15, linewidth=0)
    axes.set_title(title, loc="left", parse_math=False)
    axes.set(xlabel="requests", ylabel=f"{comparison.scenario.goal} lost to not knowing the rates")
    axes.set_xlim(0, requests[-1])
    axes.set_ylim(bottom=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=120)
