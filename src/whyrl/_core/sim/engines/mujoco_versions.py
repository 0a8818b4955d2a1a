"""Gives agents of earlier versions of Ant and Humanoid the observations that they were trained on."""

import gymnasium as gym
import numpy as np

# Runs of entries, which are taken from today's observation where positive, and are zeros where negative.
# Earlier versions also listed the world body and the free joint, and under mujoco-py their contact forces were zero.
_HUMANOID = (45, -10, 130, -6, 78, -6, 17, -84)
_LAYOUTS = {
    ("AntEnv", 105, 111): (27, -84),
    ("AntEnv", 105, 27): (27,),
    ("HumanoidEnv", 348, 376): _HUMANOID,
    ("HumanoidStandupEnv", 348, 376): _HUMANOID,
}


def earlier_layout(env: gym.Env, agent_sees: tuple[int, ...]) -> tuple[int, ...] | None:
    return _LAYOUTS.get((type(env.unwrapped).__name__, *(env.observation_space.shape or ()), *agent_sees))  # type: ignore[arg-type]


class EarlierObservations(gym.ObservationWrapper):
    def __init__(self, env: gym.Env, runs: tuple[int, ...]) -> None:
        super().__init__(env)
        self._is_given = np.repeat(np.array(runs) > 0, np.abs(runs))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._is_given.shape, np.float64)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        earlier = np.zeros(len(self._is_given))
        earlier[self._is_given] = observation[: self._is_given.sum()]
        return earlier
