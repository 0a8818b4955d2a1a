"""Records of `diff`."""

from dataclasses import dataclass

from whyrl._core.records import Interval


@dataclass(frozen=True)
class PairedChange:
    """Between two agents that played the same episodes: the new one's figure less the old one's."""

    change: Interval  # In return.
    failure_change: Interval  # In the share of episodes that fail.
    fixed: list[int]  # The seeds at which only the old agent fails, largest gain first.
    broken: list[int]  # Those at which only the new one does, largest loss first.
