"""Gymnasium's classic control and toy text, and CliffWorld: plain Python, most of which has an array version."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control as control
from gymnasium.envs import toy_text

from whyrl._core.failure import Termination
from whyrl._core.sim import cliffworld
from whyrl._core.sim.arrays.dynamics import dynamics_for
from whyrl._core.sim.engines.base import Engine, Preparation
from whyrl._core.sim.stock_parts import Columns, Reader, Steps

if TYPE_CHECKING:
    from whyrl._core.sim.env_factory import EnvFactory
    from whyrl._core.sim.ways import Way, WayMaker

_PACKAGES = (control.__name__, toy_text.__name__, cliffworld.__name__)
_NAMES: dict[type, list[str]] = {
    control.CartPoleEnv: ["cart position", "cart velocity", "pole angle", "pole angular velocity"],
    control.PendulumEnv: ["cos(angle)", "sin(angle)", "angular velocity"],
    control.AcrobotEnv: [
        "cos(shoulder)",
        "sin(shoulder)",
        "cos(elbow)",
        "sin(elbow)",
        "shoulder velocity",
        "elbow velocity",
    ],
    control.MountainCarEnv: ["position", "velocity"],
    control.Continuous_MountainCarEnv: ["position", "velocity"],
}
_ACTIONS: dict[type, list[str]] = {
    control.CartPoleEnv: ["push left", "push right"],
    control.PendulumEnv: ["torque"],
    control.AcrobotEnv: ["torque −1", "no torque", "torque +1"],
    control.MountainCarEnv: ["accelerate left", "coast", "accelerate right"],
    control.Continuous_MountainCarEnv: ["force"],
    toy_text.FrozenLakeEnv: ["left", "down", "right", "up"],
    toy_text.CliffWalkingEnv: ["up", "right", "down", "left"],
    toy_text.TaxiEnv: ["south", "north", "east", "west", "pick up", "drop off"],
    toy_text.BlackjackEnv: ["stick", "hit"],
}
_TERMINATIONS = {
    control.CartPoleEnv: Termination("dropped the pole or left the track"),
    toy_text.FrozenLakeEnv: Termination("fell into a hole", last_reward_below=0.5),
}
_MASSES: dict[type, tuple[str, ...]] = {
    control.CartPoleEnv: ("masscart", "masspole"),
    control.PendulumEnv: ("m",),
    control.AcrobotEnv: ("LINK_MASS_1", "LINK_MASS_2", "LINK_MOI"),
}
_ANGLES: dict[type, int] = {control.PendulumEnv: 1, control.AcrobotEnv: 2}  # Shown first, as cosine and sine.


class HoleCard(gym.Wrapper):
    """Blackjack deals the dealer's second card face down, from an infinite deck."""

    def resample_hidden(self, rng: np.random.Generator) -> None:
        table: Any = self.unwrapped
        table.dealer = [table.dealer[0], toy_text.blackjack.draw_card(rng)]


class Classic(Engine):
    def recognises(self, env: gym.Env) -> bool:
        return any(kind.__module__.startswith(_PACKAGES) for kind in type(env.unwrapped).__mro__)

    def prepare(self, env_factory: "EnvFactory", agent_sees: tuple[int, ...]) -> Preparation:
        if type(env_factory.first.unwrapped) is toy_text.BlackjackEnv:
            env_factory.wrap(HoleCard)
        return Preparation()

    def ways(self, maker: "WayMaker") -> Iterator["Way"]:
        if dynamics := dynamics_for(maker.env):
            yield from maker.by_arrays(dynamics)
        yield from super().ways(maker)

    def scaled_attributes(self, env: gym.Env, factor: str) -> tuple[str, ...]:
        own = super().scaled_attributes(env, factor)
        if own or factor != "mass":
            return own
        return next((names for kind, names in _MASSES.items() if isinstance(env.unwrapped, kind)), ())

    def refresh(self, env: gym.Env, changed: Collection[str]) -> None:
        core = env.unwrapped
        if isinstance(core, control.CartPoleEnv) and {"masscart", "masspole", "length"}.intersection(changed):
            derived = {"total_mass": core.masscart + core.masspole, "polemass_length": core.masspole * core.length}
            vars(core).update({name: value for name, value in derived.items() if name not in changed})

    def observation_names(self, env: gym.Env) -> list[str]:
        return _NAMES.get(type(env.unwrapped), [])

    def action_names(self, env: gym.Env) -> list[str]:
        return _ACTIONS.get(type(env.unwrapped), [])

    def termination(self, env: gym.Env) -> Termination | None:
        return next((words for kind, words in _TERMINATIONS.items() if type(env.unwrapped) is kind), None)

    def reward_parts(self, env: gym.Env) -> Reader | None:
        readers: dict[type, Reader] = {control.PendulumEnv: _pendulum, cliffworld.CliffWorld: _cliffworld}
        return readers.get(type(env.unwrapped))

    def impossible(self, env: gym.Env, observation: np.ndarray) -> str | None:
        """Any other pair is read as a direction, so that a grid may vary one of its entries."""
        pairs = observation.ravel()[: 2 * _ANGLES.get(type(env.unwrapped), 0)].reshape(-1, 2)
        return None if pairs.any(axis=1).all() else "the cosine and the sine of an angle are never both 0"

    def _state_shown(self, env: gym.Env, observation: np.ndarray) -> np.ndarray:
        pairs = 2 * _ANGLES.get(type(env.unwrapped), 0)
        if not pairs:
            return observation
        return np.append(np.arctan2(observation[1:pairs:2], observation[:pairs:2]), observation[pairs:])


def _pendulum(steps: Steps) -> Columns:
    cos, sin, spin = steps.before[:, :3].T.astype(np.float64)
    torque = steps.actions[:, 0].clip(-2, 2).astype(np.float64)
    return {"angle": -(np.arctan2(sin, cos) ** 2), "speed": -0.1 * spin**2, "torque": -0.001 * torque**2}


def _cliffworld(steps: Steps) -> Columns:
    return cliffworld.reward_parts(steps.after.T)
