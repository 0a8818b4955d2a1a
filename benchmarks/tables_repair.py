"""The rows of docs/repair.md."""

from statistics import mean

from common import Rows, agent, results


def fragile() -> Rows:
    yield ["Agent", "Before", "After", "Gain", "Steps", "Time"]
    for name, row in results("repairs").items():
        scores = [f"{row['mean'][when]:,.0f}" if "/" in name else f"{row['won'][when]:.0%} won" for when in row["mean"]]
        gain = "{0:{3}} ({1:{3}} to {2:{3}})".format(*row["gain"], ",.0f" if "/" in name else ".2f")
        yield [agent(name), *scores, gain, f"{row['steps_each']:,}", f"{row['seconds'] / 60:.0f} min"]


def strategies() -> Rows:
    runs = {}
    for case, row in results("repair_strategies").items():
        name, strategy, _ = case.split("|")
        runs.setdefault(strategy, {}).setdefault(name, []).append(row)
    names = list(runs["plain"])

    def cell(name, scores):
        style = ".0f" if "/" in name else ".2f" if "tic" in name else ".1f"
        return f"{mean(scores):{style}} ({min(scores):{style}} to {max(scores):{style}})"

    yield ["Strategy", *map(agent, names)]
    yield ["The original", *(cell(name, [row["mean"]["before"] for row in runs["plain"][name]]) for name in names)]
    for strategy, own in runs.items():
        cells = (cell(name, [row["mean"]["candidate"] for row in own[name]]) for name in names)
        marks = (" ✓" * sum(row["accepted"] for row in own[name]) for name in names)
        yield [f"`{strategy}`", *map(str.__add__, cells, marks)]
    yield ["Steps for each", *(f"{runs['plain'][name][0]['steps_each']:,}" for name in names)]
