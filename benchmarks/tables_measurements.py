"""The rows of docs/measurements.md."""

import math
from collections import Counter
from statistics import mean, median
from typing import Any

from bundled import TRAINED_BY
from common import Rows, agent, results


def exact_answers() -> Rows:
    cases = results("exact_answers")
    runs = [row for case, row in cases.items() if case.startswith("coverage")]
    covered, moments = (sum(run[key] for run in runs) for key in ("covered", "moments"))
    yield ["Figure", "Result"]
    for method in ("branch", "statemask"):
        yield [
            f"Rank correlation of `{method}` over {cases[method]['states']} visited states, within 20 million steps",
            f"{cases[method]['spearman']:.2f}",
        ]
    yield [
        f"Moments whose 95% interval covers the exact effect, over {len(runs)} runs of `explain`",
        f"{covered} of {moments} ({covered / moments:.1%})",
    ]
    yield [
        "Their half-width, as the median of the runs' medians",
        f"{median(run['median_half_width'] for run in runs):.3f}",
    ]


def traps() -> Rows:
    counts = Counter(results("wrong_answers_traps").values())
    yield ["Answer", "Environments"]
    for outcome, label in (
        ("exact", "Stated as exact, and right"),
        ("wrong", "Stated as exact, and wrong"),
        ("covered", "Its 95% interval holds the effect"),
        ("missed", "Its 95% interval misses the effect"),
        ("hindsight", "Marked as hindsight, where something is hidden"),
        ("false warning", "Marked as hindsight, where nothing is"),
        ("horizon", "Cut at the horizon, with a warning"),
        ("refused", "Refused, as the simulator cannot be restored"),
    ):
        yield [label, counts[outcome]]


def false_claims() -> Rows:
    yield ["Figure", "Result"]
    for size, steps in (("small", "20,000"), ("large", "400,000")):
        runs = [claims for case, claims in results("wrong_answers_nulls").items() if case.startswith(size)]
        yield [f"Runs of {steps} steps that make a claim", f"{sum(map(bool, runs))} of {len(runs)}"]
    agents = results("wrong_answers_agents").values()
    flagged = sum(bool(row["flags"]) for row in agents)
    shares = [row["share"] for row in agents]
    yield ["Zoo agents with a warning of hindsight, memory or late rewards", f"{flagged} of {len(agents)}"]
    yield ["The checks' share of the time on those agents", f"{median(shares):.1%}, and at most {max(shares):.1%}"]


def diagnoses() -> Rows:
    yield ["Agent", "Failed", "Mistakes", "Luck", "Unresolved", "Saved, against the agent", "Replayed", "Time"]
    for case, row in results("diagnoses").items():
        causes = [row["causes"].get(cause, 0) for cause in ("mistake", "luck", "unresolved")]
        shares = "" if row["saved"] is None else f"{row['saved']:.0%} against {row['own']:.0%}"
        name = agent(case) if "/" in case else "DQN highway-fast"
        failed = f"{row['failed']} of {row['episodes']}"
        yield [name, failed, *causes, shares, f"{row['replayed']} of {causes[0]}", f"{row['seconds']:.0f} s"]


def comparison() -> Rows:
    cases = results("comparison")
    yield ["Method", *map(agent, cases)]
    for method in next(iter(cases.values()))["methods"]:
        cells = []
        for row in (case["methods"] for case in cases.values()):
            mark = " ▲" * (method in row["branch"]["behind"]) + " ▽" * ("branch" in row[method]["behind"])
            drop = row[method]["mean"]
            decimals = 1 if drop < 100 else 0
            cells.append(f"{drop:,.{decimals}f}{mark}")
        yield [f"`{method}`", *cells]
    yield ["Span of `branch`", *(case["span"] for case in cases.values())]
    yield ["Episodes", *(case["episodes"] for case in cases.values())]


def attacks() -> Rows:
    yield [
        "Agent",
        "Random actions",
        "Realised ratio",
        "As many at random times",
        "Worst actions found, and their ratio",
    ]
    for case, row in results("attacks").items():
        drop = f"{row['drop']:.0f} ({row['low']:.0f} to {row['high']:.0f})"
        worst = f"{row['worst']:.0f} at {row['worst_ratio']:.1%}"
        yield [agent(case), drop, f"{row['ratio']:.1%}", f"{row['untimed']:.0f}", worst]


def time_limits() -> Rows:
    cases = results("time_limits")
    yield [
        "Command",
        "The plan is stated after",
        "Time",
        "Simulator steps",
        "Median half-width",
        "Its budget repeats it",
    ]
    for case, label in (
        ("sleepy", "CartPole with a step of 10 ms"),
        ("sleepy 40s", "The same, `--time 40s`"),
        ("lander", "QR-DQN LunarLander, `--worst 3 --episodes 20`"),
    ):
        row = cases[case]
        repeats = {True: "On one worker and on two", False: "No", None: "Not run"}[row.get("repeats")]
        seconds = f"{row['plan_seconds']:.0f} s", f"{row['seconds']:.0f} s"
        half_width = "No moment was measured" if math.isnan(row["half_width"]) else f"{row['half_width']:.3g}"
        yield [label, *seconds, f"{row['steps']:,}", half_width, repeats]


def explain_cost() -> Rows:
    yield ["Agent", "Cores", "Time", "Peak memory", "Simulator steps", "Report", "Verdict"]
    games = {f"`{name}`": row for name, row in sorted(_games("explain").items())}
    for name, row in ({agent(case): row for case, row in results("explain_cost").items()} | games).items():
        sizes = f"{row['peak_mb']:.0f} MB", f"{row['steps']:,}", f"{row['report_mb']:.1f} MB"
        yield [name, row.get("cores", 1), f"{row['seconds']:.0f} s", *sizes, f"`{row['verdict']}`"]


def _games(kind: str) -> dict[str, Any]:
    return {case.partition("/")[2]: row for case, row in results("games").items() if case.startswith(f"{kind}/")}


def game_strength() -> Rows:
    yield ["Agent", "Won", "Drawn", "Won against random play"]
    for name, row in sorted(_games("strength").items()):
        against_random = f"{row['against_random']['won']:.1%}" if row["against_random"] else ""
        if name == "doudizhu":
            against_random += f"; a random landlord wins {results('games')['random landlord']:.1%}"
        yield [f"`{name}`", f"{row['won']:.1%}", f"{row['drawn']:.1%}" if row["drawn"] else "", against_random]


def bundled_agents() -> Rows:
    yield ["Name", "Trained by", "Mean return"]
    for name, mean_return in results("bundled").items():
        yield [f"`{name}`", TRAINED_BY[name], f"{mean_return:.3g}"]


def game_checks() -> Rows:
    ball = results("games")["ball"]
    yield ["Check", "Result"]
    yield [
        "`pong`: mean importance while the ball approaches, and while it leaves",
        f"{ball['approaching']:.3f} and {ball['leaving']:.3f}; higher in {ball['episodes_higher']} of "
        f"{ball['episodes']} episodes",
    ]
    for case, row in _games("tree").items():
        name, seed = case.split("/")
        yield [
            f"`{name}`, seed {seed}: rank correlation with the game tree's effects",
            f"{row['by_position']:.3f} by position and {row['by_step']:.3f} by step; "
            f"the largest error is {row['largest_miss']:.3f}",
        ]


def _over_seeds(case: str, **formats: str) -> list[str]:
    rows = [row for name, row in results("cliffworld").items() if name.startswith(f"{case}/")]
    columns = [([row[key] for row in rows], style) for key, style in formats.items()]
    return [
        str(len(rows)),
        *(f"{mean(own):{style}} ({min(own):{style}} to {max(own):{style}})" for own, style in columns),
    ]


def cliffworld() -> Rows:
    yield ["Algorithm", "Seeds", "Goal reached", "Clearance", "Mean over the sweep", "Training, in seconds"]
    for case in ("drnr-ddpg", "ddpg"):
        yield [f"`{case}`", *_over_seeds(case, goal=".0%", clearance=".3f", sweep=".1f", seconds=".0f")]


def critics() -> Rows:
    yield ["Critics", "Seeds", "Agreement", "Coverage", "Training, in seconds"]
    for label, case in (
        ("Separate", "drnr-ddpg"),
        ("Shared backbone", "shared critic"),
        ("Ensemble of 3", "ensemble of 3"),
    ):
        yield [label, *_over_seeds(case, agreement=".0%", coverage=".0%", seconds=".0f")]


def hopper() -> Rows:
    why, train = (results("hopper")[case] for case in ("why", "train"))
    yield ["Command", "Time", "Result"]
    yield [
        "`why` on PPO Hopper, `--step 300 --instead-of=0,0,0`",
        f"{why['seconds']:.0f} s",
        f"{why['steps']:,} simulator steps",
    ]
    returns = f"{train['mean']:,.0f} on average and {train['worst']:,.0f} at worst, after {train['steps']:,} steps"
    yield ["`train --env Hopper-v5 --algo drnr-td3`", f"{train['seconds'] / 60:.0f} min", returns]
