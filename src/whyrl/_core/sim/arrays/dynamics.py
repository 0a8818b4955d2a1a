"""What an array version of an environment provides, and when one may stand in for the real thing."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control as control
from gymnasium.envs import toy_text
from stable_baselines3.common.monitor import Monitor

from whyrl._core.sim.arrays import classic, tabular
from whyrl._core.sim.cliffworld import CliffWorld
from whyrl._core.sim.logged_resets import LoggedResets
from whyrl._core.sim.patches import is_patched
from whyrl._core.sim.rng import layers


class Dynamics(Protocol):
    draws: bool  # Whether a step uses one `np_random.random()`.

    def read(self, env: Any) -> np.ndarray:
        """The bare environment's state as a row of floats."""

    def step(self, states: np.ndarray, actions: np.ndarray, draws: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Next states, rewards and terminations. States are `[entries, lanes]`."""

    def observe(self, states: np.ndarray) -> np.ndarray: ...


_BY_CLASS: dict[type, Any] = {
    control.CartPoleEnv: classic.CartPole,
    control.PendulumEnv: classic.Pendulum,
    control.AcrobotEnv: classic.Acrobot,
    control.MountainCarEnv: classic.MountainCar,
    control.Continuous_MountainCarEnv: classic.ContinuousMountainCar,
    CliffWorld: classic.CliffWorld,
    toy_text.FrozenLakeEnv: tabular.TransitionTable,
    toy_text.CliffWalkingEnv: tabular.TransitionTable,
    toy_text.TaxiEnv: tabular.TransitionTable,
}
_OBSERVERS = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    LoggedResets,
    Monitor,
)
# Options that add randomness which the array versions do not model.
_UNMODELLED = ("torque_noise_max", "fickle_passenger")


def dynamics_for(env: gym.Env) -> Dynamics | None:
    """Only for the exact stock class under wrappers that change nothing. Parameters are read from the instance."""
    *wrappers, core = layers(env)
    if type(core) not in _BY_CLASS or any(type(wrapper) not in _OBSERVERS for wrapper in wrappers):
        return None
    patched = any(callable(value) for layer in (core, *wrappers) for value in vars(layer).values())
    if patched or is_patched(type(core)) or any(getattr(core, option, None) for option in _UNMODELLED):
        return None
    return _BY_CLASS[type(core)](core)
