"""The findings and the page of `why_map`."""

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from whyrl._core.records import Subject
from whyrl._core.report import words
from whyrl._core.report.caveats import caveats, hindsight
from whyrl._core.report.figures import INK, part_colors, plot
from whyrl._core.report.pages import render
from whyrl._core.report.words import percent
from whyrl._core.why_records import CriticCheck, MappedState, MapSettings, Reading

_SAME = "same action"
_UNEXPLAINED = {"tie": "#d5dae0", "alternative-better": INK, "unsupported": "#f3e9d2", _SAME: "#f6f7f8"}


def findings(
    subject: Subject,
    states: list[MappedState],
    shares: dict[str, float],
    dominant: dict[str, float],
    check: CriticCheck | None,
) -> list[str]:
    same = sum(state.same_action for state in states)
    is_measured = states[0].difference is not None
    statuses = words.listed([f"{percent(share)} {status}" for status, share in shares.items() if share])
    compared = words.count(len(states) - same, "state") + (" where the actions differ" if same else "")
    sentences = [f"Of {compared}{hindsight(subject) if is_measured else ''}: {statuses}."] if statuses else []
    if same:
        sentences.append(
            f"At {same:,} of the {len(states):,} states the alternative is the agent's own action, or illegal."
        )
    if dominant:
        named = words.listed([f"{name} in {percent(share)}" for name, share in dominant.items()])
        sentences.append(f"Where there is an explanation, the dominant part is {named}.")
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
    shown = {"map": _map(settings, axes, states), "measured": states[0].difference is not None}
    return render("why_map.html", findings=findings, warnings=warnings, subject=subject, settings=settings, **shown)


@plot
def _map(settings: MapSettings, names: list[str], states: list[MappedState]) -> Figure:
    first = states[0]
    views: dict[str, list[Reading]] = {"Measured": list(states)} if first.difference else {}
    views |= (
        {"The critic alone": [state.critic_alone for state in states if state.critic_alone]} if first.critic else {}
    )
    colors = part_colors({name: 0 for state in states for name in (state.difference or {}) | (state.critic or {})})
    figure = Figure((10, 0.6 + 2.7 * len(views)), layout="constrained")
    used: dict[str, str] = {}
    for axes, (title, readings) in zip(figure.subplots(len(views), squeeze=False)[:, 0], views.items(), strict=True):
        statuses = [_SAME if state.same_action else one.status for state, one in zip(states, readings, strict=True)]
        labels = [one.dominant or status for one, status in zip(readings, statuses, strict=True)]
        fills = [(colors if one.dominant else _UNEXPLAINED)[label] for one, label in zip(readings, labels, strict=True)]
        used |= dict(zip(labels, fills, strict=True))
        if settings.grid:
            across, up = (settings.grid.get(name, [0.0]) for name in [*names, ""][:2])
            pixels = np.array([to_rgb(fill) for fill in fills]).reshape(len(across), len(up), 3).swapaxes(0, 1)
            axes.pcolormesh(_edges(across), _edges(up), pixels, rasterized=True)
        else:
            axes.scatter(
                *np.array([state.at for state in states]).T, c=fills, s=16, linewidths=0, rasterized=len(fills) > 2000
            )
        axes.set(title=title, xlabel=names[0], ylabel=names[-1])
        axes.yaxis.set_visible(len(names) > 1)
    order = [label for label in colors | _UNEXPLAINED if label in used]
    figure.legend((Patch(color=used[label]) for label in order), order, loc="outside upper right", ncols=8)
    return figure


def _edges(centers: list[float]) -> np.ndarray:
    beyond = np.pad(centers, 1, "reflect", reflect_type="odd") if len(centers) > 1 else centers[0] + np.arange(-1, 2)
    return (beyond[1:] + beyond[:-1]) / 2
