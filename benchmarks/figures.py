"""Draws the stored results as the figures of docs/results.md."""

from pathlib import Path

import numpy as np
from common import RESULTS
from estimates import by_seed
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image
from raise_maps import GRID, LETTERS
from raise_robustness import ALGORITHMS, ENVS
from tables_raise import JUDGES, grids, swept
from tables_statemask import GAMES, explained

COLOURS = dict(zip(LETTERS.values(), ("#d55e00", "#e6b800", "#0072b2", "#cccccc"), strict=True))


def panels(rows: int, columns: int, height: float, **options) -> tuple[Figure, np.ndarray]:
    figure = Figure((10, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def gaps() -> Figure:
    games = [game for game in GAMES if by_seed("statemask_forward", game)]
    figure, axes = panels(-(-len(games) // 4), 4, 2.1)
    for game, plot in zip(games, axes.flat, strict=False):
        for run in by_seed("statemask_forward", game):
            plot.plot(100 * np.abs(run["curves"]["gap"]), linewidth=0.8)
        plot.set(title=game, ylim=0)
    for plot in axes.flat[len(games) :]:
        plot.remove()
    figure.supxlabel("Round of training")
    figure.supylabel("|Gap|, % of the return")
    return figure


def gallery() -> Figure:
    episodes = explained()
    figure, axes = panels(len(episodes), 2, 1.5, width_ratios=(2, 3))
    for (game, episode), (curve, strip) in zip(episodes.items(), axes, strict=True):
        importance, top = episode["importance"], episode["moments"][0][0]
        curve.plot(importance, ".-" if len(importance) < 40 else "-", linewidth=0.8)
        curve.plot(top, importance[top], "o", color=COLOURS["c"])
        curve.set(title=f"{game}: return {episode['return']:.0f}", ylabel="Importance")
        curve.xaxis.get_major_locator().set_params(integer=True)
        strip.imshow(frames := Image.open(RESULTS / f"frames/{game}.webp"))
        steps = episode["frames"]
        strip.set_xticks((np.arange(len(steps)) + 0.5) * frames.width / len(steps), steps)
        strip.set_yticks([])
    return figure


def heat_maps() -> Figure:
    envs = list(filter(swept, ENVS))
    figure, axes = panels(len(envs), len(ALGORITHMS), 2.7, sharex=True, sharey=True)
    for env, row in zip(envs, axes, strict=True):
        means = [np.mean(grids(env, algo), axis=0).reshape(11, 11) for algo in ALGORITHMS]
        for algo, grid, plot in zip(ALGORITHMS, means, row, strict=True):
            image = plot.imshow(grid.T, origin="lower", extent=(0.45, 1.55) * 2, vmin=0, vmax=np.max(means))
            plot.set_title(f"{env}, {algo}")
        figure.colorbar(image, ax=row, label="Return")
    figure.supxlabel("Mass")
    figure.supylabel("Friction")
    return figure


def explanation_maps() -> Figure:
    figure, axes = panels(4, len(JUDGES), 1.6, sharex=True)
    for judge, column in zip(JUDGES, axes.T, strict=True):
        for along, plot in zip(("robust", "naive"), column, strict=False):
            [run] = by_seed("raise_maps", "paths", along)
            for left, right, part in ((2, 5, "c"), (5, 6, "g"), (6, 8, "c")):
                plot.add_patch(Rectangle((left, 0), right - left, 1, color=COLOURS[part], alpha=0.2))
            colours = [COLOURS[letter.lower()] for letter in run[judge]]
            faces = ["none" if letter.isupper() else colour for letter, colour in zip(run[judge], colours, strict=True)]
            plot.scatter(*np.transpose(run["at"]), 12, faces, edgecolors=colours, linewidths=0.6)
            plot.set(title=f"The {judge}: along the {along} agent", ylim=(0, 4.1))
        for push, plot in zip((-1, 1), column[2:], strict=True):
            letters = by_seed("raise_maps", "pushed", push)[0][judge].lower()
            cells = np.reshape([list(COLOURS).index(letter) for letter in letters], (len(GRID["x"]), -1)).T
            plot.pcolormesh(*GRID.values(), cells, cmap=ListedColormap(list(COLOURS.values())), vmin=0, vmax=3)
            plot.set(title=f"The {judge}: against a push {'up' if push > 0 else 'down'}", xlim=(0, 8))
    legend = [Patch(color=COLOURS[letter], label=part or "none") for part, letter in LETTERS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    return figure


def draw(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for figure in (gaps, gallery, heat_maps, explanation_maps):
        figure().savefig(folder / f"{figure.__name__}.webp", dpi=90)
