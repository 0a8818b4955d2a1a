"""The plots of a mask's training."""

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

from whyrl._core.records import Training
from whyrl._core.report.figures import BLUE, ORANGE, Plot, plot


def plots(training: Training) -> list[Plot]:
    if "blinded" not in training.curves:
        return []
    gaps = {"gap": "discounted", "undiscounted_gap": "undiscounted"}
    weights = {"w": "w, the bonus for blinding a step", "lambda": "λ, the multiplier that keeps the return unchanged"}
    return [
        _curves(training, "Relative gap in return, with and without the mask", gaps, shares=True),
        _curves(training, "Share of steps blinded", {"blinded": "training episodes"}, shares=True),
        _curves(training, "Weights in the mask's objective", weights, shares=False),
    ]


@plot
def _curves(axes: Axes, training: Training, title: str, lines: dict[str, str], shares: bool) -> None:
    for (name, label), color in zip(lines.items(), (BLUE, ORANGE), strict=False):
        axes.plot(training.curves["steps"], training.curves[name], color=color, label=label)
    axes.set(title=title, xlabel="simulator steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)
    if shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
