"""The tables of docs/results.md on whether a mask works."""

import numpy as np
from common import Rows
from estimates import FAILS, HOLDS, UNCLEAR, Estimate, by_seed, pooled
from statemask_games import CHEAP, SETUPS, SLOW

# Table 3 of the paper's supplement, in percent. For SMAX, StarCraft II's.
ERRORS = dict(zip(CHEAP + SLOW, (0.0, 5.56, 6.43, 2.09, 11.02, 14.98, 0.89, 0.40, 2.58, 7.78), strict=True))
_KEPT_POINTS = 3  # Of win rate, or else percent of the return.
_CONTROL_TASKS = ("CartPole", "Pendulum")


def runs(test: str, game: str) -> list[dict]:
    return by_seed("statemask_masks", test, game)


def tested_games() -> list[str]:
    return [game for game in CHEAP + SLOW if runs("top_steps", game)]


def points(game: str) -> int:
    """For a unit of return. A win that becomes a loss is 100, and a loss pays 0 in three games and −1 in the others."""
    return 1 if game in _CONTROL_TASKS else 100 if game.startswith(("doudizhu", "pong", "smax")) else 50


def loss(game: str, masks: list[dict]) -> Estimate:
    """In points of win rate, or in percent of the undiscounted return on a control task."""
    name, unit = ("undiscounted_error", 100) if game in _CONTROL_TASKS else ("return_change", -points(game))
    return _pooled_figure(masks, name, unit)


def _pooled_figure(masks: list[dict], name: str, unit: int) -> Estimate:
    means = ([unit * run[f"{name}{end}"] for end in ("", "_low", "_high")] for run in masks)
    return pooled([mean, *sorted(ends)] for mean, *ends in means)


def return_kept(game: str) -> str:
    own = loss(game, runs("blinding", game))
    return FAILS if own.mean - own.half > _KEPT_POINTS else HOLDS if own.mean + own.half <= _KEPT_POINTS else UNCLEAR


def marked(lead: Estimate, digits: int) -> str:
    return f"{lead:+.{digits}f}" + " ✓" * lead.above(Estimate(0, 0))


def _blinding_cells(game: str, masks: list[dict]) -> list[str]:
    return [
        f"{len(masks)} × {min(run['test_episodes'] for run in masks):,.0f}",
        f"{np.mean([run['blinded'] for run in masks]):.0%}",
        f"{loss(game, masks):.1f}" + "%" * (game in _CONTROL_TASKS),
    ]


def blinded_steps() -> Rows:
    yield ["Game", "Span", "Training steps", "Seeds × episodes", "Blinded", "Loss", "The paper's error"]
    for game in tested_games():
        yield [
            game,
            SETUPS[game].span,
            f"{SETUPS[game].budget:,}",
            *_blinding_cells(game, runs("blinding", game)),
            f"{ERRORS[game]:.2f}%",
        ]


def forward_masks() -> Rows:
    yield ["Game", "Training steps", "Seeds × episodes", "Blinded", "Loss"]
    for game in CHEAP + SLOW:
        if own := by_seed("statemask_forward", game):
            yield [game, f"{round(np.mean([run['steps'] for run in own]), -3):,.0f}", *_blinding_cells(game, own)]


def losses_at_a_tenth() -> Rows:
    yield ["Game", "Blinded", "Loss by the mask's ranking", "Loss by measured effects"]
    for game in tested_games():
        for run in by_seed("statemask_level", "mask", game):
            by_mask = _pooled_figure([run], "return_change", -points(game))
            by_effects = [
                f"{pooled([points(game) * np.array(own['loss'])]):.1f}"
                for own in by_seed("statemask_level", "effects", game)
            ]
            yield [game, f"{run['blinded']:.1%}", f"{by_mask:.1f}", "".join(by_effects)]


def mask_against_random() -> Rows:
    yield ["Game", "Attack by the mask", "At random times", "The mask's lead", "Lead of its top steps", "Retest"]
    for game in tested_games():
        attacks, unit = runs("attack", game), points(game)
        arms = (np.array([run[name] for run in attacks]) for name in ("statemask", "random"))
        drops = [f"{pooled(unit * own):.0f} ({own[:, 3].mean():.0%})" for own in arms]
        lead = pooled(unit * np.array(run["lead"]) for run in attacks)
        tests = (runs(test, game) for test in ("top_steps", "top_steps_again"))
        tops = (marked(pooled(unit * np.array(run["gain"]) for run in own), 1) if own else "" for own in tests)
        yield [game, *drops, marked(lead, 0), *tops]
