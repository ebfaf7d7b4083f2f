"""Each policy's intervals, drawn against the log's own rate."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bandit_worker.offline.evaluation.judging import Evaluation

_LONGEST_LABEL = 40
_DOUBTFUL_OPACITY = 0.35


def draw(evaluation: Evaluation, path: Path) -> None:
    policies, logged = evaluation.policies, evaluation.logged
    figure = Figure(figsize=(8, 1.3 + 0.7 * len(policies)), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(logged.low, logged.high, color="0.9")
    legend = {
        f"the log's own {evaluation.rate}": axes.axvline(logged.value, color="0.4", linewidth=1)
    }
    for row, judgement in enumerate(policies.values()):
        estimates = judgement.estimates()
        opacity = 1 if judgement.reliable else _DOUBTFUL_OPACITY
        for number, (label, estimate) in enumerate(estimates.items()):
            height = row + 0.17 * (number - (len(estimates) - 1) / 2)
            color = f"C{number}"
            axes.plot([estimate.low, estimate.high], [height] * 2, color=color, alpha=opacity)
            axes.plot(estimate.value, height, "o", color=color, alpha=opacity)
            (legend[label],) = axes.plot([], [], "o-", color=color)

    labels = [f"{_short(name)}\n{judgement.verdict}" for name, judgement in policies.items()]
    axes.set_yticks(range(len(policies)), labels, parse_math=False)
    axes.set_ylim(len(policies) - 0.5, -0.5)
    # An interval that says nothing would squeeze all the others into a corner.
    highs = [each.dr.high for each in policies.values() if each.reliable]
    axes.set_xlim(0, min(axes.get_xlim()[1], 2 * max([logged.high, *highs])))
    if evaluation.goal == "clicks":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel(f"{evaluation.rate}, with 95% intervals")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=5, frameon=False)
    figure.savefig(path, dpi=120)


def _short(name: str) -> str:
    text = "".join(character if character.isprintable() else "?" for character in name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."
