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
    return 1 if game in _CONTROL_TASKS else 100 if game in ("doudizhu", "pong", "smax") else 50


def loss(game: str) -> Estimate:
    """In points of win rate, or in percent of the undiscounted return on a control task."""
    name, unit = ("undiscounted_error", 100) if game in _CONTROL_TASKS else ("return_change", -points(game))
    means = ([unit * run[f"{name}{end}"] for end in ("", "_low", "_high")] for run in runs("blinding", game))
    return pooled([mean, *sorted(ends)] for mean, *ends in means)


def return_kept(game: str) -> str:
    own = loss(game)
    return FAILS if own.mean - own.half > _KEPT_POINTS else HOLDS if own.mean + own.half <= _KEPT_POINTS else UNCLEAR


def marked(lead: Estimate, digits: int) -> str:
    return f"{lead:+.{digits}f}" + " ✓" * lead.above(Estimate(0, 0))


def blinded_steps() -> Rows:
    header = "Span", "Training steps", "Seeds × episodes", "Blinded", "Loss", "The paper's error"
    yield ["Game", *header, "Blinded by `statemask-forward`, and its steps"]
    for game in tested_games():
        own, forward = runs("blinding", game), by_seed("statemask_forward", game)
        blinded, steps = (np.mean([run[key] for run in forward]) for key in ("blinded", "steps"))
        yield [
            game,
            SETUPS[game].span,
            f"{SETUPS[game].budget:,}",
            f"{len(own)} × {min(run['test_episodes'] for run in own):,}",
            f"{np.mean([run['blinded'] for run in own]):.0%}",
            f"{loss(game):.1f}" + "%" * (game in _CONTROL_TASKS),
            f"{ERRORS[game]:.2f}%",
            f"{blinded:.0%}, {round(steps, -3):,.0f}",
        ]


def losses_at_a_tenth() -> Rows:
    yield ["Game", "Blinded", "Loss by the mask's ranking", "Loss by measured effects"]
    for game in tested_games():
        for run in by_seed("statemask_level", "mask", game):
            changes = [run[f"return_change{end}"] for end in ("", "_high", "_low")]
            by_mask = pooled([-points(game) * np.array(changes)])
            by_effects = [
                f"{pooled([points(game) * np.array(own['loss'])]):.1f}"
                for own in by_seed("statemask_level", "effects", game)
            ]
            yield [game, f"{run['blinded']:.1%}", f"{by_mask:.1f}", "".join(by_effects)]


def mask_against_random() -> Rows:
    yield ["Game", "Attack by the mask", "At random times", "The mask's lead", "Lead of its top steps"]
    for game in tested_games():
        attacks, unit = runs("attack", game), points(game)
        arms = (np.array([run[name] for run in attacks]) for name in ("statemask", "random"))
        drops = [f"{pooled(unit * own):.0f} ({own[:, 3].mean():.0%})" for own in arms]
        lead = pooled(unit * np.array(run["lead"]) for run in attacks)
        top = pooled(unit * np.array(run["gain"]) for run in runs("top_steps", game))
        yield [game, *drops, marked(lead, 0), marked(top, 1)]
