"""The learning curves as a picture."""

from pathlib import Path

from matplotlib.figure import Figure


def draw_curves(curves: dict[str, list[float]], start: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for method, curve in curves.items():
        axes.plot(curve, "o-", label=method)
    axes.axhline(curve[0], color="0.4", linestyle="--", label=f"their start, {start}")
    highest = max(map(max, curves.values()))
    axes.set(xlabel="round", ylabel="simulated clicks per visit", ylim=(0, 1.1 * highest))
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=120)
