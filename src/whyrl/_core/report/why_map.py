"""The findings and the page of `why_map`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from whyrl._core.records import Subject
from whyrl._core.report import words
from whyrl._core.report.caveats import caveats, hindsight
from whyrl._core.report.figures import INK, name_color, part_colors, plot, shortened
from whyrl._core.report.pages import render
from whyrl._core.report.words import percent
from whyrl._core.why_records import CriticCheck, MappedState, MapSettings, Reading

_SAME = "same action"
_STATUSES = {
    "explained": "favour the agent's action",
    "tie": "are a tie",
    "alternative-better": "favour the alternative",
    "unsupported": "have no answer",
}
_UNEXPLAINED = {
    "tie": ("a tie", "#c3cad2"),
    "alternative-better": ("the alternative is better", INK),
    "unsupported": ("no answer", "#ecdcb4"),
    _SAME: ("the same action", "#eceef1"),
}


def findings(
    subject: Subject,
    states: list[MappedState],
    shares: dict[str, float],
    dominant: dict[str, float],
    check: CriticCheck | None,
    rollouts: int | None,
) -> list[str]:
    """`rollouts` are those of each state, where their outcomes are random."""
    same = sum(state.same_action for state in states)
    is_measured = states[0].difference is not None
    statuses = words.listed([f"{percent(share)} {_STATUSES[status]}" for status, share in shares.items() if share])
    compared = words.count(len(states) - same, "state") + (" where the actions differ" if same else "")
    sentences = [f"Of {compared}{hindsight(subject) if is_measured else ''}: {statuses}."] if statuses else []
    if rollouts and shares["tie"]:
        sentences.append(
            f"A tie means that {rollouts} pairs of rollouts showed no clear difference. More may show one."
        )
    if same:
        sentences.append(
            f"At {same:,} of the {len(states):,} states the alternative is the agent's own action, or illegal."
        )
    if dominant:
        named = words.listed([f"{name} in {percent(share)}" for name, share in dominant.items()])
        sentences.append(f"Where the agent's action is better, the reward component that gains most is {named}.")
    if check and check.agreement is not None:
        sentences.append(
            f"The critic alone explains {words.count(check.explained, 'state')}, and the rollouts give the same "
            f"answer in {percent(check.agreement)} of them."
        )
    if check and check.coverage is not None:
        sentences.append(f"It has an explanation for {percent(check.coverage)} of those that the rollouts explain.")
    return sentences + (caveats(subject) if is_measured else [])


def page(
    findings: list[str],
    warnings: list[str],
    subject: Subject,
    settings: MapSettings,
    axes: list[str],
    states: list[MappedState],
) -> str:
    first = states[0]
    views: dict[str, list[Reading]] = {"Measured in the simulator": list(states)} if first.difference else {}
    if first.critic:
        views["By the critic's estimate alone"] = [state.critic_alone for state in states if state.critic_alone]
    maps = [_map(title, readings, settings, axes, states) for title, readings in views.items()]
    shown = {"maps": maps, "measured": first.difference is not None}
    return render("why_map.html", findings=findings, warnings=warnings, subject=subject, settings=settings, **shown)


@plot
def _map(
    axes: Axes, title: str, readings: list[Reading], settings: MapSettings, names: list[str], states: list[MappedState]
) -> None:
    colors = part_colors({name: 0 for state in states for name in (state.difference or {}) | (state.critic or {})})
    better = {name: (f"better because of {name}", color) for name, color in colors.items()}
    keys = [
        better[one.dominant] if one.dominant else _UNEXPLAINED[_SAME if state.same_action else one.status]
        for state, one in zip(states, readings, strict=True)
    ]
    fills = [color for _, color in keys]
    if settings.grid:
        across, up = (settings.grid.get(name, [0.0]) for name in [*names, ""][:2])
        pixels = np.array([to_rgb(fill) for fill in fills]).reshape(len(across), len(up), 3).swapaxes(0, 1)
        axes.pcolormesh(_edges(across), _edges(up), pixels, rasterized=True)
    else:
        x, y = np.array([state.at for state in states]).T
        axes.scatter(x, y, c=fills, s=12, linewidths=0, rasterized=len(fills) > 2000)
    axes.set(title=title, xlabel=shortened(names[0]), ylabel=shortened(names[-1]))
    axes.yaxis.set_visible(len(names) > 1)
    for key in (*better.values(), *_UNEXPLAINED.values()):
        if key in keys:
            name_color(axes, *key)


def _edges(centers: list[float]) -> np.ndarray:
    beyond = np.pad(centers, 1, "reflect", reflect_type="odd") if len(centers) > 1 else centers[0] + np.arange(-1, 2)
    return (beyond[1:] + beyond[:-1]) / 2
