"""Where no environment is at hand, a log's spaces stand in for it, so that the agent can still be asked."""

from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError
from whyrl._core.layout import Layout
from whyrl._core.logs.conforming import conformed_observations
from whyrl._core.logs.log import Log
from whyrl._core.sim.env_factory import Absent


class LoggedEnvironment(Absent):
    """It shows one observation to try an agent on, and takes no step."""

    def __init__(self, log: Log, agents_spaces: tuple[gym.Space, gym.Space] | None, reason: str) -> None:
        episode = log.read(0)
        self._reason = reason
        if log.spaces:
            self.observation_space, self.action_space = log.spaces
        elif episode.observations is None and not agents_spaces:
            raise InputError(f"{reason} The log holds no observations either, so the agent cannot be asked anything.")
        else:
            self.observation_space = _observation_space(episode.observations, agents_spaces and agents_spaces[0])
            self.action_space = agents_spaces[1] if agents_spaces else _action_space(log)
        layout = Layout.of(self.observation_space)
        seen = conformed_observations(episode.observations, layout)
        self._first = self.observation_space.sample() if seen is None else layout.unstack(seen[:1])[0]

    def reset(self, **_: Any) -> Any:
        return self._first, {}

    def step(self, action: Any) -> Any:
        raise InputError(self._reason)


def _observation_space(seen: Any, agents: gym.Space | None) -> gym.Space:
    """The agent's own, unless it stacks frames or turns pictures around."""
    if agents is not None and (seen is None or conformed_observations(seen, Layout.of(agents)) is not None):
        return agents
    if isinstance(seen, dict) or seen.dtype.names:
        keys = seen if isinstance(seen, dict) else seen.dtype.names
        return gym.spaces.Dict({key: _observation_space(seen[key], None) for key in keys})
    shape = seen.shape[2:] if seen.ndim > 2 and seen.shape[1] == 1 else seen.shape[1:]
    if seen.dtype.kind == "f":
        return gym.spaces.Box(-np.inf, np.inf, shape, np.promote_types(seen.dtype, np.float32).type)
    if seen.dtype.kind == "b":
        return gym.spaces.MultiBinary(shape)
    limits = np.iinfo(seen.dtype)
    return gym.spaces.Box(limits.min, limits.max, shape, seen.dtype.type)


def _action_space(log: Log) -> gym.Space:
    """Wide enough for the logged actions. No action is ever drawn from it."""
    actions = np.concatenate([log.read(index).actions for index in range(log.count)])
    rows = actions.reshape(len(actions), -1)
    if actions.dtype.kind == "f":
        bound = 2 * float(np.abs(rows[np.isfinite(rows)]).max(initial=0)) or 1.0
        return gym.spaces.Box(-bound, bound, rows.shape[1:])
    low = min(0, int(rows.min()))
    count = max(1, int(rows.max())) - low + 1
    if rows.shape[1] == 1:
        return gym.spaces.Discrete(count, start=low)
    return gym.spaces.MultiDiscrete([count] * rows.shape[1], start=[low] * rows.shape[1])
