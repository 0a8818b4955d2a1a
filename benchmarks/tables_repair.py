"""The rows of docs/repair.md."""

from statistics import mean

from common import Rows, agent, results
from scipy.stats import fisher_exact


def failures() -> Rows:
    runs = {}
    for case, row in sorted(results("repair_failures").items(), key=lambda pair: int(pair[0].split("|")[2])):
        name, arm, _ = case.split("|")
        runs.setdefault(name, {}).setdefault(arm, []).append(row)

    def cell(rows):
        return f"{', '.join(str(row['failures']) for row in rows)} ({mean(row['return'] for row in rows):,.0f})"

    def counts(rows):
        return [sum(row["failures"] for row in rows), sum(row["episodes"] - row["failures"] for row in rows)]

    yield ["Agent", "Episodes a seed", "The original", "`plain`", "`rescue`", "CPU minutes of `rescue`", "p"]
    for name, arms in sorted(runs.items(), reverse=True):
        p = fisher_exact([counts(arms["plain"]), counts(arms["rescue"])]).pvalue
        yield [
            agent(name),
            f"{arms['rescue'][0]['episodes']:,}",
            *(cell(arms[arm]) for arm in ("original", "plain", "rescue")),
            f"{mean(row['cpu_seconds'] for row in arms['rescue']) / 60:.1f}",
            "< 0.001" if p < 0.001 else f"{p:.2g}",
        ]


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
