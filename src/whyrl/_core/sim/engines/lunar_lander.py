"""LunarLander without wind or rendering. Box2D moves each lander, and all else is computed as arrays.

The order of the arithmetic is Gymnasium's, so the results are the same to the last bit.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from whyrl._core.sim.batch_step import SteppedArrays

_SIDE_ENGINE_SETBACK = 17  # In pixels, as Gymnasium's other lengths are.
_SOLVER_ITERATIONS = 180, 60


def step_landers(cores: Sequence[Any], actions: np.ndarray) -> SteppedArrays:
    from gymnasium.envs.box2d import lunar_lander as stock

    main, side = _throttles(actions)
    rows = []
    for core, main_power, side_push in zip(cores, main.tolist(), side.tolist(), strict=True):
        lander = core.lander
        _fire(stock, lander, main_power, side_push, core.np_random)
        core.world.Step(1.0 / stock.FPS, *_SOLVER_ITERATIONS)
        position = lander.position
        velocity = lander.linearVelocity
        left, right = core.legs
        motion = position.x, position.y, velocity.x, velocity.y, lander.angle, lander.angularVelocity
        flags = left.ground_contact, right.ground_contact, core.game_over, lander.awake
        rows.append((*motion, *flags, core.helipad_y, core.prev_shaping))
    x, y, vx, vy, angle, spin, left, right, crashed, awake, pad, earlier_shaping = np.array(rows, np.float64).T
    half_width = stock.VIEWPORT_W / stock.SCALE / 2
    half_height = stock.VIEWPORT_H / stock.SCALE / 2
    x = (x - half_width) / half_width
    y = (y - (pad + stock.LEG_DOWN / stock.SCALE)) / half_height
    vx = vx * half_width / stock.FPS
    vy = vy * half_height / stock.FPS
    shaping = (
        -100 * np.sqrt(x * x + y * y) - 100 * np.sqrt(vx * vx + vy * vy) - 100 * abs(angle) + 10 * left + 10 * right
    )
    for core, own in zip(cores, shaping.tolist(), strict=True):
        core.prev_shaping = own
    lost = (crashed > 0) | (abs(x) >= 1)
    landed = awake == 0
    rewards = np.where(landed, 100, np.where(lost, -100, shaping - earlier_shaping - main * 0.3 - abs(side) * 0.03))
    observations = np.column_stack([x, y, vx, vy, angle, 20 * spin / stock.FPS, left, right]).astype(np.float32)
    return SteppedArrays.of(observations, rewards, lost | landed, {})


def _throttles(actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the main engine, and of the side engines with a sign for their direction."""
    if actions.ndim == 1:
        return (actions == 2).astype(float), (actions % 2) * (actions - 2.0)
    up, sideways = actions.clip(-1, 1).astype(np.float64).T
    return np.where(up > 0, (up + 1) * 0.5, 0), np.where(abs(sideways) > 0.5, sideways, 0)


def _fire(stock: Any, lander: Any, main: float, side: float, rng: np.random.Generator) -> None:
    """The two numbers that scatter the exhaust are drawn even if no engine fires."""
    scale = stock.SCALE
    along = (2 * rng.random() - 1) / scale
    across = (2 * rng.random() - 1) / scale
    if not (main or side):
        return
    angle = lander.angle
    sin = math.sin(angle)
    cos = math.cos(angle)
    position = lander.position
    if main:
        below = stock.MAIN_ENGINE_Y_LOCATION / scale + 2 * along
        dx = sin * below - cos * across
        dy = -cos * below - sin * across
        impulse = -dx * stock.MAIN_ENGINE_POWER * main, -dy * stock.MAIN_ENGINE_POWER * main
        lander.ApplyLinearImpulse(impulse, (position.x + dx, position.y + dy), True)
    if side:
        aside = 3 * across + math.copysign(stock.SIDE_ENGINE_AWAY, side) / scale
        dx = sin * along - cos * aside
        dy = -cos * along - sin * aside
        impulse = -dx * stock.SIDE_ENGINE_POWER * abs(side), -dy * stock.SIDE_ENGINE_POWER * abs(side)
        nozzle_x = position.x + dx - sin * _SIDE_ENGINE_SETBACK / scale
        nozzle_y = position.y + dy + cos * stock.SIDE_ENGINE_HEIGHT / scale
        lander.ApplyLinearImpulse(impulse, (nozzle_x, nozzle_y), True)
