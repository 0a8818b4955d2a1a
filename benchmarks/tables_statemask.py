"""The tables of docs/results.md on the StateMask paper. The paper's figures are from its supplement."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from common import Rows, results
from estimates import FAILS, HOLDS, UNCLEAR, UNMEASURED, Estimate, beats, by_seed, over_seeds, overall, pooled
from statemask_games import CHEAP, FORWARD, METHODS, SLOW, WEAK, named
from statemask_judge import SWEPT, WS
from statemask_patch import GAMES as PATCHED
from tables_masks import points, return_kept, tested_games

from whyrl._core.retrain.arms import CONTROLS

GAMES = CHEAP + SLOW
MASK, *OPPONENTS = METHODS
SHOWN = (*METHODS, FORWARD, "branch", "random")
# Table 4: StateMask's drops at 10, 20 and 30%.
DROPS = {
    "CartPole": (128, 198, 332),
    "Pendulum": (571, 708, 796),
    "tic-tac-toe": (17, 30, 43),
    "connect-four": (35, 72, 86),
    "breakthrough": (89, 96, 98),
    "doudizhu": (30, 33, 35),
    "pong": (85, 86, 87),
    "smax": (83, 94, 97),
    "you-shall-not-pass": (36, 62, 62),
    "kick-and-defend": (28, 69, 74),
}
# Tables 5 to 7: the gain when StateMask guides the repair.
GAINS = dict(zip(PATCHED, (4.30, 2.47, 37.6, 69.0, 13.6, 0.25, 0.0), strict=True))
# Table 8: StateMask and PPOMask.
WEAK_ERRORS = dict(zip(WEAK, ((3.05, 5.77), (12.89, 28.57), (2.57, 3.86), (5.34, 7.53)), strict=True))
# Sections S6 and S9.2: the steps that the paper calls critical in its own example.
ACCOUNTS = {
    "CartPole": "The pole leans far",
    "Pendulum": "Near upright",
    "tic-tac-toe": "The last move",
    "breakthrough": "The last four moves",
    "doudizhu": "Plays that keep the lead, and the last",
    "smax": "In StarCraft II, the first steps",
    "you-shall-not-pass": "Escaping the blocker",
    "kick-and-defend": "The shot",
    "connect-four-weak": "The last move but one",
    "breakthrough-weak": "The fifth and fourth last moves",
    "pong-weak": "The ball approaches",
    "kick-and-defend-weak": "Touching the ball",
}
_SAME_SPEED, _SAME_FIDELITY = 2, 0.5  # A factor, and a difference of logarithms.


def comparisons(game: str, experiment: str | None) -> list[dict]:
    return by_seed(f"statemask_{experiment or ('weak' if game in WEAK else 'games')}", game)


def scores(game: str, method: str, experiment: str | None = None) -> list[dict]:
    return [run["methods"][method] for run in comparisons(game, experiment) if method in run["methods"]]


def measured(games: Iterable[str]) -> list[str]:
    return [game for game in games if scores(game, MASK)]


def error(masks: list[dict]) -> Estimate:
    """Undefined where the agent's own mean return is near 0, which a wide interval shows."""
    own = pooled([100 * mask.get(f"return_error{end}", np.nan) for end in ("", "_low", "_high")] for mask in masks)
    return own if own.half < 100 else Estimate(np.nan, np.nan)


def best_runs(game: str, method: str, interval: Callable[[dict], Any], experiment: str | None = None) -> list[dict]:
    """Where both V and |V| were tested, `value` counts as the better one."""
    forms = (scores(game, name, experiment) for name in (method, f"{method} reversed"))
    return max(filter(None, forms), key=lambda runs: pooled(map(interval, runs)))


def best_form(game: str, method: str, interval: Callable[[dict], Any], experiment: str | None = None) -> Estimate:
    return pooled(map(interval, best_runs(game, method, interval, experiment)))


def paper_fidelity(game: str, method: str, experiment: str | None = None) -> Estimate:
    return best_form(game, method, lambda own: np.mean(own["paper"], axis=0), experiment)


def window_drop(game: str, method: str) -> Estimate:
    return best_form(game, method, lambda own: points(game) * np.array(own["drop"]))


def drop(game: str, method: str, ratios: slice = slice(None)) -> Estimate:
    return best_form(game, method, lambda own: points(game) * np.mean(own["attack"][ratios], axis=0))


def gain(game: str, method: str) -> Estimate:
    return pooled(run["gain"] for run in patches(game, method))


def patches(game: str, method: str) -> list[dict]:
    return [row for case, row in results("statemask_patch").items() if case.split("/")[::2] == [game, method]]


def patched_games() -> list[str]:
    return [game for game in PATCHED if all(patches(game, name) for name in (*METHODS, *CONTROLS))]


def gap_falls(game: str) -> str:
    curves = [np.abs(run["curves"]["gap"]) for run in by_seed("statemask_forward", game)]
    quarters = [over_seeds(np.concatenate(own)) for own in zip(*(np.array_split(c, 4) for c in curves), strict=True)]
    if any(later.above(earlier) for i, earlier in enumerate(quarters) for later in quarters[i + 1 :]):
        return FAILS
    return HOLDS if quarters[0].above(quarters[-1]) else UNCLEAR


def best_at(figure: Callable[[str, str], Estimate]) -> Callable[[str], str]:
    return lambda game: beats(figure(game, MASK), [figure(game, opponent) for opponent in OPPONENTS])


def repairs_most(game: str) -> str:
    """One training's interval leaves out its luck, which can be the larger part."""
    trained_once = PATCHED[game][0] == "patch" and len(patches(game, MASK)) == 1
    return UNCLEAR if trained_once else best_at(gain)(game)


def milliseconds(game: str, method: str) -> float:
    return 1000 * np.median([own["seconds"] for own in scores(game, method)])


def as_fast(game: str) -> str:
    return HOLDS if milliseconds(game, MASK) <= _SAME_SPEED * milliseconds(game, "value") else FAILS


def insensitive(game: str) -> str:
    own = sorted(paper_fidelity(game, named(MASK, w), "w") for w in WS)
    spread, doubt = own[-1].mean - own[0].mean, np.hypot(own[-1].half, own[0].half)
    return FAILS if spread - doubt > _SAME_FIDELITY else HOLDS if spread + doubt <= _SAME_FIDELITY else UNCLEAR


def beats_ppomask(game: str) -> str:
    return beats(window_drop(game, named(MASK, 0.01)), [window_drop(game, named("ppomask", 0.01))])


def statemask_claims() -> Rows:
    trained, swept = ([g for g in GAMES if by_seed(f"statemask_{name}", g)] for name in ("forward", "w"))
    yield ["Claim", "Verdict", "By game"]
    for claim, verdict, games, done in (
        ("The gap in return falls monotonically in training", gap_falls, GAMES, trained),
        ("The return is kept", return_kept, GAMES, tested_games()),
        ("It has the best fidelity, by the signed drop", best_at(window_drop), GAMES + WEAK, measured(GAMES + WEAK)),
        ("It has the best fidelity, by its own score", best_at(paper_fidelity), GAMES + WEAK, measured(GAMES + WEAK)),
        ("Its attacks are the strongest", best_at(drop), GAMES, measured(GAMES)),
        ("Its repairs are the largest", repairs_most, PATCHED, patched_games()),
        ("It is insensitive to w", insensitive, SWEPT, swept),
        ("It scores an episode as fast as Value-max", as_fast, GAMES, measured(GAMES)),
        ("On weak agents it beats PPOMask", beats_ppomask, WEAK, measured(WEAK)),
    ):
        yield [claim, *overall({game: verdict(game) if game in done else UNMEASURED for game in games})]
    yield ["Any of these on StarCraft II", "**not testable**", "SMAX stands in for it."]
    yield ["Retraining repairs the humanoids", "**not testable**", "whyrl cannot train their networks."]


def fidelities(figure: Callable[[str, str], Estimate], test: str, digits: int) -> Rows:
    yield ["Game", "Seeds × episodes", *(f"`{method}`" for method in SHOWN)]
    for game in measured(GAMES + WEAK):
        cells = (f"{figure(game, method):.{digits}f}" if scores(game, method) else "" for method in SHOWN)
        yield [game, scale(game, test), *cells]


def scale(game: str, test: str, experiment: str | None = None) -> str:
    runs = comparisons(game, experiment)
    return f"{len(runs)} × {min(run['episodes'][test] for run in runs)}"


def fidelity_as_in_the_paper() -> Rows:
    return fidelities(paper_fidelity, "paper_fidelity", 2)


def fidelity_of_equal_length() -> Rows:
    return fidelities(window_drop, "fidelity", 0)


def attack_cell(game: str, method: str, ratio: int) -> str:
    runs = best_runs(game, method, lambda own: own["attack"][ratio])
    realised = np.mean([own["attack"][ratio][3] for own in runs])
    return f"{drop(game, method, slice(ratio, ratio + 1)):.0f} ({realised:.0%})"


def attacks() -> Rows:
    yield ["Game", "Ratio", "The paper's", *(f"`{method}`" for method in SHOWN)]
    for game in measured(GAMES):
        for i, theirs in enumerate(DROPS[game]):
            cells = (attack_cell(game, method, i) if scores(game, method) else "" for method in SHOWN)
            yield [f"{game}, {scale(game, 'attack')}" * (i == 0), f"{10 * (i + 1)}%", theirs, *cells]


def scoring_time() -> Rows:
    timed = (*METHODS, "branch")
    yield ["Game", *(f"`{method}`" for method in timed)]
    for game in measured(GAMES):
        yield [game, *(f"{milliseconds(game, method):.2f}" for method in timed)]


def sensitivity() -> Rows:
    yield ["Game", "Seeds × episodes", *(f"w = {w:g}" for w in WS)]
    for game in SWEPT:
        if by_seed("statemask_w", game):
            names = [named(MASK, w) for w in WS]
            shares = (np.mean([own["mask"]["blinded"] for own in scores(game, name, "w")]) for name in names)
            cells = (f"{paper_fidelity(game, n, 'w'):.2f} ({s:.0%})" for n, s in zip(names, shares, strict=True))
            yield [game, scale(game, "paper_fidelity", "w"), *cells]


def patching() -> Rows:
    yield ["Game", "Seeds × steps", "The paper's", *(f"`{method}`" for method in METHODS), "Plain", "Random starts"]
    for game in patched_games():
        runs = patches(game, MASK)
        cells = (f"{gain(game, name):+.1f}" for name in (*METHODS, *CONTROLS))
        yield [game, f"{len(runs)} × {round(runs[0]['steps'], -3):,}", f"{GAINS[game]:+.1f}", *cells]


def weak_masks() -> Rows:
    yield ["Agent", "Mask", "The paper's error, %", "Ours, %", "Steps blinded", "Signed drop", "The paper's score"]
    for game in measured(WEAK):
        for name, theirs in zip((MASK, "ppomask"), WEAK_ERRORS[game], strict=True):
            fitted = named(name, 0.01)
            masks = [run["mask"] for run in scores(game, fitted)]
            fidelity = f"{window_drop(game, fitted):.0f}", f"{paper_fidelity(game, fitted):.2f}"
            blinded = np.mean([mask["blinded"] for mask in masks])
            yield [game, f"`{name}`", theirs, f"{error(masks):.1f}", f"{blinded:.0%}", *fidelity]


def explained() -> dict[str, dict]:
    episodes = results("statemask_gallery")
    return {game: episodes[game] for game in GAMES + WEAK if game in episodes}


def top_steps() -> Rows:
    yield ["Game", "The paper's critical steps", "Our top step", "Of", "Its measured effect"]
    for game, episode in explained().items():
        step, *effect = episode["moments"][0]
        yield [game, ACCOUNTS.get(game, ""), step, len(episode["importance"]), f"{pooled([effect]):.2f}"]
