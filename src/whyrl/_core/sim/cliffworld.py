"""CliffWorld: steer a point mass into a goal that lies between two cliffs (Kim and Shibuya, 2026)."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from whyrl._core.errors import require_number

WIDTH = 8.0
HEIGHT = 4.0
EDGE = 1.0
CLIFF_FROM = 2.0
GOAL_FROM = 5.0
GOAL_TO = 6.0
START = (0.5, 1.2)
START_SCATTER = 0.1
TIME_STEP = 0.25
DRAG = 2.0
TOP_SPEED = 12.0
HORIZONTAL_THRUST = 4.0
# Stronger, so that one wrong push over the cliff is a real danger. A robust policy keeps a margin in proportion to it.
VERTICAL_THRUST = 16.0
CLIFF_REWARD = -20.0
GOAL_REWARD = 10.0
DISTANCE_REWARD = -0.2
_DRAWS = 32  # Of a start, so that one is on solid ground.
_PIXELS = 45  # A unit of length.


def advance(
    states: np.ndarray, actions: np.ndarray, mass: float, friction: float, vertical_thrust: float
) -> np.ndarray:
    """States are `[x, y, vx, vy]` down the first axis, and actions `[ux, uy]`. A wall stops the motion into it."""
    states = states.astype(np.float64)
    force = (np.array([HORIZONTAL_THRUST, vertical_thrust]) * actions.T.clip(-1, 1)).T
    velocity = (states[2:] + TIME_STEP * (force - DRAG * friction * states[2:]) / mass).clip(-TOP_SPEED, TOP_SPEED)
    free = states[:2] + TIME_STEP * velocity
    position = free.T.clip(0, (WIDTH, HEIGHT)).T
    # Rounded as an observation is, so that the observation is the whole state.
    return np.concatenate([position, velocity * (position == free)]).astype(np.float32)


def reward_parts(states: np.ndarray) -> dict[str, np.ndarray]:
    """For arriving in these states."""
    x, y = states[:2].astype(np.float64)
    sunk = (y < EDGE) & (x >= CLIFF_FROM)
    arrived = sunk & (x >= GOAL_FROM) & (x <= GOAL_TO)
    return {
        "cliff": np.where(sunk & ~arrived, CLIFF_REWARD, 0.0),
        "goal": GOAL_REWARD * arrived,
        "distance": DISTANCE_REWARD * (np.maximum(0, np.maximum(GOAL_FROM - x, x - GOAL_TO)) + np.maximum(0, y - EDGE)),
    }


def ended(states: np.ndarray) -> np.ndarray:
    return (states[1] < EDGE) & (states[0] >= CLIFF_FROM)


class CliffWorld(gym.Env):
    """`mass` and `friction` are 1 as trained. `reset(options={"spread": p})` starts anywhere with probability p."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    observation_names = ("x", "y", "vx", "vy")
    training_options = {"spread": 0.5}  # noqa: RUF012

    def __init__(
        self,
        mass: float = 1.0,
        friction: float = 1.0,
        render_mode: str | None = None,
        vertical_thrust: float = VERTICAL_THRUST,
    ) -> None:
        require_number("vertical_thrust", vertical_thrust, 0, 1e6)
        require_number("mass", mass, 0, 1e6, above_low=True)
        require_number("friction", friction, 0, 1e6)
        self.mass = mass
        self.friction = friction
        self.vertical_thrust = vertical_thrust
        self.render_mode = render_mode
        low, high = np.array([[0, 0, -TOP_SPEED, -TOP_SPEED], [WIDTH, HEIGHT, TOP_SPEED, TOP_SPEED]], np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.state = np.array([*START, 0, 0], np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng = self.np_random
        self.state = np.array([*START + rng.uniform(-START_SCATTER, START_SCATTER, 2), 0, 0], np.float32)
        if options and rng.random() < options.get("spread", 0):
            places = rng.uniform(0, WIDTH, _DRAWS), rng.triangular(0, EDGE, HEIGHT, _DRAWS)
            draws = np.column_stack([*places, rng.triangular(-2, 0, 2, (_DRAWS, 2))]).astype(np.float32)
            self.state = draws[np.argmin(ended(draws.T))]
        return self.state.copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        self.state = advance(np.asarray(self.state), np.asarray(action), self.mass, self.friction, self.vertical_thrust)
        info = {f"reward_{name}": float(value) for name, value in reward_parts(self.state).items()}
        return self.state.copy(), sum(info.values()), bool(ended(self.state)), False, info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        image = Image.new("RGB", (int(WIDTH * _PIXELS), int(HEIGHT * _PIXELS)), "#f5f6f8")
        pen = ImageDraw.Draw(image)
        (x, y, vx, vy) = map(float, self.state)

        def at(x: float, y: float) -> tuple[float, float]:
            return x * _PIXELS, (HEIGHT - y) * _PIXELS

        pen.rectangle([at(CLIFF_FROM, EDGE), at(WIDTH, 0)], "#d9534f")
        pen.rectangle([at(GOAL_FROM, EDGE), at(GOAL_TO, 0)], "#f2c94c")
        pen.line([at(x, y), at(x + TIME_STEP * vx, y + TIME_STEP * vy)], "#1d2733", 2)
        pen.circle(at(x, y), 5, "#2563c9")
        return np.array(image)
