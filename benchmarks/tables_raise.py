"""The tables of docs/results.md on the RAISE paper."""

import itertools
from collections import Counter

import numpy as np
from common import Rows, results
from estimates import FAILS, HOLDS, UNCLEAR, UNMEASURED, Estimate, beats, by_seed, over_seeds, overall, pooled_ratio
from raise_agents import seeds_of
from raise_cliffworld import ALGORITHMS as ON_CLIFFWORLD
from raise_maps import GRID, LETTERS, NOISES
from raise_robustness import ALGORITHMS, ENVS
from raise_same_rule import ENVS as SAME_RULE_ENVS

JUDGES = ("critic", "simulator")
REGIONS = {"Before the cliff": (0, 2), "Above the cliff": (2, 5), "Above the goal": (5, 6), "Beyond it": (6, 8)}
PAPER_CLIFF_SHARE = {("Before the cliff", -1): "67%", ("Before the cliff", 1): "45%"}
# Table 8, at one part and at three.
PAPER_SECONDS = {
    ("CliffWorld-v1", "dr-ddpg"): (0.033, 0.055),
    ("CliffWorld-v1", "drnr-ddpg"): (0.071, 0.112),
    ("Hopper-v5", "dr-ddpg"): (20.19, 30.25),
    ("Hopper-v5", "drnr-ddpg"): (37.89, 58.44),
}
_ALIKE = 0.2  # Of the mean: a smaller difference counts as none.
NOTHING = Estimate(0, 0)


def swept(env: str) -> bool:
    return all(by_seed("raise_robustness", env, algo) for algo in ALGORITHMS)


def own_rule_grids(env: str, algo: str) -> list[list[int]]:
    return by_seed("raise_robustness", env, algo)


def same_rule_grids(env: str, algo: str) -> list[list[int]]:
    return [run["cells"] for run in by_seed("raise_same_rule", env, algo)]


def has_same_rule(env: str) -> bool:
    return all(len(same_rule_grids(env, algo)) == len(seeds_of(env)) for algo in ALGORITHMS)


def grids(env: str, algo: str) -> list[list[int]]:
    """By seed. Checkpoints chosen by one rule for all algorithms go first."""
    return (same_rule_grids if has_same_rule(env) else own_rule_grids)(env, algo)


def robustness(env: str, algo: str) -> Estimate:
    return over_seeds(np.mean(grids(env, algo), axis=1))


def alike(difference: Estimate, size: float) -> str:
    if abs(difference.mean) - difference.half > _ALIKE * size:
        return FAILS
    return HOLDS if abs(difference.mean) + difference.half <= _ALIKE * size else UNCLEAR


def as_robust(env: str) -> str:
    ours, theirs = robustness(env, "drnr-ddpg"), robustness(env, "ar-ddpg")
    return alike(Estimate(ours.mean - theirs.mean, np.hypot(ours.half, theirs.half)), theirs.mean)


def more_robust(env: str) -> str:
    verdicts = {beats(robustness(env, algo), [robustness(env, "ddpg")]) for algo in ALGORITHMS[1:]}
    return next(kind for kind in (FAILS, UNCLEAR, HOLDS) if kind in verdicts)


def shares(region: str, push: int, judge: str, part: str | None) -> np.ndarray:
    """By seed."""
    low, high = REGIONS[region]
    maps = np.array([list(run[judge].lower()) for run in by_seed("raise_maps", "pushed", push)])
    return (maps[:, ((GRID["x"] >= low) & (GRID["x"] < high)).repeat(len(GRID["y"]))] == LETTERS[part]).mean(axis=1)


def matches_design(judge: str, region: str, push: int, part: str) -> str:
    others = [over_seeds(shares(region, push, judge, other)) for other in LETTERS if other and other != part]
    return beats(over_seeds(shares(region, push, judge, part)), others)


def changed(judge: str) -> list[bool]:
    states = [state for run in by_seed("raise_cases", "cliffworld") for state in run.values()]
    return [state["with"][judge].lower() != state["without"][judge].lower() for state in states]


def part_of(letter: str) -> str:
    [part] = (part or "none" for part, own in LETTERS.items() if own == letter.lower())
    return f"({part})" if letter.isupper() else part


def tally(answers) -> str:
    return ", ".join(f"{answer} {count}" for answer, count in Counter(answers).most_common())


def ties_among_none(judge: str, noises: tuple = NOISES) -> Estimate:
    by_noise = [[run[judge] for run in by_seed("raise_maps", "noisy", noise)] for noise in noises]
    seeds = [np.sum([(own["ties"], own["none"]) for own in runs], axis=0) for runs in zip(*by_noise, strict=True)]
    return over_seeds([100 * ties / none for ties, none in seeds if none])


def linear(env: str, algo: str) -> str:
    """Whether two parts take halfway between one and three."""
    one, two, three = np.array(by_seed("raise_time", env, algo)).T
    rises = over_seeds(three - one).above(NOTHING)
    verdict = alike(over_seeds(two - (one + three) / 2), two.mean())
    return UNCLEAR if verdict == HOLDS and not rises else verdict


def raise_claims() -> Rows:
    def by_env(verdict) -> list[str]:
        return overall({env: verdict(env) if swept(env) else UNMEASURED for env in ENVS})

    detours = {
        f"`{algo}`": beats(on_cliffworld(algo, "clearance"), [on_cliffworld("ddpg", "clearance")])
        for algo in ON_CLIFFWORLD[1:]
        if by_seed("raise_cliffworld", algo)
    }

    designs = {
        "pushed down over the cliff": ("Above the cliff", -1, "cliff"),
        "pushed up over the goal": ("Above the goal", 1, "goal"),
    }
    matching = {f"{name} ({judge})": matches_design(judge, *own) for name, own in designs.items() for judge in JUDGES}
    changes = {judge: over_seeds(np.array(changed(judge), float)) for judge in JUDGES}
    yield ["Claim", "Verdict", "By case"]
    yield ["DRNR-DDPG is as robust as AR-DDPG", *by_env(as_robust)]
    yield ["Both beat DDPG", *by_env(more_robust)]
    yield ["The robust agent keeps further from the cliff", *overall(detours)]
    yield ["Explanations match the task's design", *overall(matching)]
    yield [
        "Dropping the adversary changes or voids them",
        *overall({j: beats(c, [NOTHING]) for j, c in changes.items()}),
    ]
    yield ['Most "none" answers are ties', *overall({j: beats(ties_among_none(j), [Estimate(50, 0)]) for j in JUDGES})]
    yield ["Training time is linear in the parts", *overall({" ".join(own): linear(*own) for own in PAPER_SECONDS})]


def mean_returns() -> Rows:
    yield ["Environment", *(f"`{algo}`" for algo in ALGORITHMS)]
    for env in filter(swept, ENVS):
        yield [env, *(mean_and_range(own_rule_grids(env, algo)) for algo in ALGORITHMS)]


def mean_and_range(seeds_grids: list[list[int]]) -> str:
    means = np.mean(seeds_grids, axis=1)
    return f"{over_seeds(means):,.0f} ({means.min():,.0f} to {means.max():,.0f})"


def returns_by_one_rule() -> Rows:
    envs = list(filter(has_same_rule, SAME_RULE_ENVS))
    yield ["Environment", *(f"`{algo}`" for algo in ALGORITHMS)]
    for env in envs:
        yield [env, *(mean_and_range(same_rule_grids(env, algo)) for algo in ALGORITHMS)]
    plain, *robust = ([np.mean(same_rule_grids(env, algo), axis=1) for env in envs] for algo in ALGORITHMS)
    yield ["Ratio to `ddpg`", "", *("{:.2f} ({:.2f} to {:.2f})".format(*pooled_ratio(own, plain)) for own in robust)]


def on_cliffworld(algo: str, figure: str) -> Estimate:
    return over_seeds([run[figure] for run in by_seed("raise_cliffworld", algo) if not np.isnan(run[figure])])


def exact_solutions() -> Rows:
    yield ["Version", "Policy", "Return", "Clearance", "Mean over the sweep"]
    for case, row in results("cliffworld_exact").items():
        thrust, alpha = case.split("/")
        names = {"16": "v0", "48": "v1"}[thrust], "Robust" if float(alpha) else "Naive"
        yield [*names, f"{row['return']:.2f}", f"{row['clearance']:.2f}", f"{row['sweep']:.1f}"]


def trained_on_cliffworld() -> Rows:
    figures = {"return": 2, "clearance": 2, "sweep": 1, "value_error": 1}
    header = "Return", "Clearance", "Mean over the sweep", "Critic less exact value", "Agreement, %", "Coverage, %"
    yield ["Algorithm", "Seeds that reach the goal", *header]
    for algo in ON_CLIFFWORLD:
        if runs := by_seed("raise_cliffworld", algo):
            known = {name: [run[name] for run in runs if not np.isnan(run[name])] for name in runs[0]}
            cells = [f"{over_seeds(known[name]):.{digits}f}" for name, digits in figures.items()]
            shares = [
                f"{over_seeds(100 * np.array(known[name])):.0f}" if name in known else ""
                for name in ("agreement", "coverage")
            ]
            yield [f"`{algo}`", f"{sum(run['goal'] > 0.95 for run in runs)} of {len(runs)}", *cells, *shares]


def cliffworld_case() -> Rows:
    runs, arms = by_seed("raise_cases", "cliffworld"), list(itertools.product(JUDGES, ("with", "without")))
    paper = ("cliff", "goal", "goal", "goal", "cliff")
    yield ["State", "The paper's", *(f"The {judge}, {arm}" for judge, arm in arms)]
    for state, theirs in zip(runs[0], paper, strict=True):
        yield [
            state.capitalize(),
            theirs,
            *(tally(part_of(run[state][arm][judge]) for run in runs) for judge, arm in arms),
        ]
    counts = [cell for judge in JUDGES for cell in ("", f"{sum(changed(judge))} of {len(changed(judge))}")]
    yield ["Answers changed", "3 of 5", *counts]


def hopper_case() -> Rows:
    parts = {"survive": 1, "forward": 1, "ctrl": 1000}
    yield [
        "Seed",
        "Steps survived, naive and robust",
        "Steps before the fall",
        "Judge",
        *(f"`{part}`" + f" × {factor:,}" * (factor > 1) for part, factor in parts.items()),
    ]
    for seed, run in enumerate(by_seed("raise_cases", "hopper")):
        lead = [seed, f"{np.mean(run['naive']):.0f} and {np.mean(run['robust']):.0f}"]
        for before, judge in itertools.product(("30", "1"), JUDGES):
            if run[before]:
                yield [
                    *lead,
                    before,
                    judge,
                    *(f"{over_seeds([k * own[judge][part] for own in run[before]]):+.2f}" for part, k in parts.items()),
                ]
                lead = ["", ""]


def none_rates() -> Rows:
    yield [
        "Noise",
        *(f"The {judge}: {what}, %" for judge in JUDGES for what in ("none", "ties among them", "the rest")),
    ]
    for noise in NOISES:
        runs, cells = by_seed("raise_maps", "noisy", noise), []
        for judge in JUDGES:
            none, ties = (np.array([100 * run[judge][key] / run["states"] for run in runs]) for key in ("none", "ties"))
            cells += [over_seeds(none), ties_among_none(judge, (noise,)), over_seeds(none - ties)]
        yield [noise, *(f"{cell:.0f}" for cell in cells)]


def regions() -> Rows:
    yield ["Region", "Push", "The paper's cliff", "Judge", *(f"{part or 'none'}, %" for part in LETTERS)]
    for region, push, judge in itertools.product(REGIONS, (-1, 1), JUDGES):
        lead = [region * (push == -1), "up" if push > 0 else "down", PAPER_CLIFF_SHARE.get((region, push), "")]
        cells = (f"{over_seeds(100 * shares(region, push, judge, part)):.0f}" for part in LETTERS)
        yield [*(lead if judge == JUDGES[0] else [""] * 3), judge, *cells]


def training_time() -> Rows:
    yield ["Environment", "Algorithm", "One part", "Two", "Three", "Three over one", "The paper's"]
    for (env, algo), (first, last) in PAPER_SECONDS.items():
        times = np.array(by_seed("raise_time", env, algo)).T
        ratio = over_seeds(times[2] / times[0])
        yield [env, f"`{algo}`", *(f"{over_seeds(own):.1f}" for own in times), f"{ratio:.2f}", f"{last / first:.2f}"]
