"""The restart environment as a vectorised environment of Stable-Baselines3."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.frame_stack import leaves
from whyrl._core.retrain.restart_env import RestartEnv

Inputs = Callable[[np.ndarray, np.ndarray], tuple[Any, np.ndarray]]


class RestartVecEnv(VecEnv):
    """As a policy sees it: behind the agent's frozen normalisation and its frame stack."""

    def __init__(
        self, restart_env: RestartEnv, observations: spaces.Space, actions: spaces.Space, inputs: Inputs, unit: float
    ) -> None:
        self.restart_env = restart_env
        self._inputs = inputs
        self._unit = unit
        super().__init__(restart_env.lanes, observations, actions)

    def reset(self) -> Any:
        self._memory = self.restart_env.memory.copy()
        return self._show()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        stepped = self.restart_env.step(self._actions)
        infos = [dict[str, Any]() for _ in range(self.num_envs)]
        for lane in np.flatnonzero(stepped.ended):
            last = self._seen(stepped.steps.after[[lane]], self._memory[[lane]])[0]
            infos[lane]["terminal_observation"] = (
                {k: v[0] for k, v in last.items()} if isinstance(last, dict) else last[0]
            )
            infos[lane]["TimeLimit.truncated"] = not stepped.steps.outcome.terminated[lane]
            self._memory[lane] = self.restart_env.memory[lane]
        return self._show(), (stepped.rewards / self._unit).astype(np.float32), stepped.ended, infos

    def _show(self) -> Any:
        seen, frames = self._seen(self.restart_env.observations, self._memory)
        self._memory[:, : frames.shape[1]] = frames
        return seen

    def _seen(self, observations: np.ndarray, memory: np.ndarray) -> tuple[Any, np.ndarray]:
        seen, frames = self._inputs(observations, memory)
        by_key = seen if isinstance(seen, dict) else {"": seen}
        seen = {
            key: np.ascontiguousarray(maybe_transpose(by_key[key], space))
            for key, space in leaves(self.observation_space).items()
        }
        return seen.get("", seen), frames

    def env_method(self, method_name: str, *_: Any, **__: Any) -> Any:
        """MaskablePPO asks for `action_masks`."""
        legal = self.restart_env.legal
        return np.ones((self.num_envs, spaces.flatdim(self.action_space)), bool) if legal is None else legal

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """There is nothing to set."""

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        """The world owns the environments."""
