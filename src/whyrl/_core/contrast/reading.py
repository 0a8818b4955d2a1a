"""From a difference by part to its reasons, costs and status (Juozapaitis et al., 2019)."""

import itertools

from whyrl._core.why_records import Reading

TIE = 0.01  # Of the larger of the two returns.
UNSUPPORTED = Reading("unsupported", [], [], None, None, None)


def minimal_sets(difference: dict[str, float]) -> tuple[list[str], list[str]]:
    """The fewest gains that outweigh all the losses, and the fewest losses that make each of those necessary."""
    gains = {name: value for name, value in difference.items() if value > 0}
    losses = {name: -value for name, value in difference.items() if value < 0}
    reasons = _fewest(gains, sum(losses.values()))
    return reasons, _fewest(losses, sum(gains[name] for name in reasons[:-1]))


def _fewest(sizes: dict[str, float], bar: float) -> list[str]:
    """Largest first. All of them, if they never pass the bar."""
    names = sorted(sizes, key=lambda name: -sizes[name])
    sums = itertools.accumulate(sizes[name] for name in names)
    return names[: 1 + sum(total <= bar for total in sums)]


def read(
    difference: dict[str, float], negligible: float, low: float | None = None, high: float | None = None
) -> Reading:
    total = sum(difference.values())
    if abs(total) <= negligible or (low is not None and high is not None and low <= 0 <= high):
        return Reading("tie", [], [], None, total, True)
    if total < 0:
        return Reading("alternative-better", [], [], None, total, False)
    reasons, costs = minimal_sets(difference)
    return Reading("explained", reasons, costs, reasons[0], total, False)
