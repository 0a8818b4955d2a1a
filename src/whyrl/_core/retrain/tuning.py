"""Fine-tunes a policy with its own Stable-Baselines3 algorithm, at settings meant for an agent that is already good."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TRPO, MaskablePPO
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.frame_stack import leaves
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.agents.schooling import Schooling
from whyrl._core.layout import Layout
from whyrl._core.retrain.arena import Arena, Lesson
from whyrl._core.retrain.pupil import Weights, copied
from whyrl._core.rollout.runner import Runner

_ON_POLICY_LANES, _OFF_POLICY_LANES = 16, 8  # An off-policy agent has one update for a step of all its lanes.
_WARM_UP = 0.06  # Of training: an off-policy actor waits for the buffer to fill and its critic to adapt.
_BUFFER_BYTES = 2**30
_DEPARTURES: dict[type, dict[str, Any]] = {
    ARS: {"learning_rate": 5e-3},
    TRPO: {"learning_rate": 1e-3, "target_kl": 0.01},
}
_FOR_GAMES = {"gamma": 1, "ent_coef": 0.005, "learning_rate": 1e-3, "n_epochs": 4, "batch_size": 256, "target_kl": 0.1}

Inputs = Callable[[np.ndarray, np.ndarray], tuple[Any, np.ndarray]]


class ArenaEnv(VecEnv):
    """The arena as a policy sees it: behind the agent's frozen normalisation and its frame stack."""

    def __init__(
        self, arena: Arena, observations: spaces.Space, actions: spaces.Space, inputs: Inputs, unit: float
    ) -> None:
        self.arena, self._inputs, self._unit = arena, inputs, unit
        super().__init__(arena.lanes, observations, actions)

    def reset(self) -> Any:
        self._memory = self.arena.memory.copy()
        return self._show()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        stepped, infos = self.arena.step(self._actions), [dict[str, Any]() for _ in range(self.num_envs)]
        for lane in np.flatnonzero(stepped.ended):
            last = self._seen(stepped.after[[lane]], self._memory[[lane]])[0]
            infos[lane]["terminal_observation"] = (
                {k: v[0] for k, v in last.items()} if isinstance(last, dict) else last[0]
            )
            infos[lane]["TimeLimit.truncated"] = not stepped.terminated[lane]
            self._memory[lane] = self.arena.memory[lane]
        return self._show(), (stepped.rewards / self._unit).astype(np.float32), stepped.ended, infos

    def _show(self) -> Any:
        seen, frames = self._seen(self.arena.observations, self._memory)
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
        legal = self.arena.legal
        return np.ones((self.num_envs, spaces.flatdim(self.action_space)), bool) if legal is None else legal

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """There is nothing to set."""

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        """The world owns the environments."""


def lanes_for(algorithm: Any) -> int:
    return _OFF_POLICY_LANES if issubclass(algorithm, OffPolicyAlgorithm) else _ON_POLICY_LANES


def make_model(schooling: Schooling, policy: Any, env: Any, period_steps: float) -> Any:
    algorithm, lanes = schooling.algorithm, env.num_envs
    if issubclass(algorithm, OffPolicyAlgorithm):
        row_bytes = 8 * Layout.of(env.observation_space).feature_count
        settings = {
            "learning_rate": 3e-4,
            "buffer_size": max(1000, min(int(12 * period_steps), _BUFFER_BYTES // row_bytes)),
            "learning_starts": 0,  # Before it, actions would be random.
            "batch_size": 64 if algorithm is QRDQN else 256,  # Its loss grows with the square of its quantiles.
            "train_freq": max(1, _OFF_POLICY_LANES // lanes),
            "target_update_interval": 1000 if isinstance(env.action_space, spaces.Discrete) else 1,
            "exploration_initial_eps": 0.05,
            "exploration_final_eps": 0.05,
        }
        if "policy_delay" in schooling.settings and "ent_coef" not in schooling.settings:
            settings["action_noise"] = NormalActionNoise(*np.multiply.outer([0, 0.1], np.ones(env.action_space.shape)))
    else:
        steps = 8 if algorithm is A2C else 4 * int(np.clip(period_steps / lanes / 24, 2, 1024 // lanes))
        settings = {"learning_rate": 3e-4, "n_steps": steps, "batch_size": lanes * steps // 4, "target_kl": 0.03}
        settings |= _DEPARTURES.get(algorithm, {})
    accepted = inspect.signature(algorithm).parameters
    settings = {name: value for name, value in (settings | schooling.settings).items() if name in accepted}
    arguments = {name: value for name, value in schooling.policy_arguments.items() if name != "use_sde"}
    return algorithm(policy, env, policy_kwargs=copy.deepcopy(arguments), device="cpu", **settings)


class _Tuned:
    model: Any

    def __init__(self, runner: Runner, env: ArenaEnv) -> None:
        self._runner, self._env = runner, env
        self._started: float | None = None  # No buffer is in a checkpoint, so a resumed run warms up again.

    def learn(self, lesson: Lesson) -> None:
        model, budget, (before, after) = self.model, self._runner.budget, lesson.progress
        allowance, started = max(budget.allowance, 1), before if self._started is None else self._started
        self._started = started

        def done() -> float:
            return after - (after - before) * budget.allowance / allowance

        def rate(_: float) -> float:
            return model.learning_rate * min(1, 0.1 + 10 * (done() - started), 0.05 + 1.5 * (1 - done()))

        def going(*_: Any) -> bool:
            model.gradient_steps = int(done() > started + _WARM_UP / 3)
            if hasattr(model.policy, "actor"):
                model.policy.actor.requires_grad_(done() > started + _WARM_UP)
            budget.show()
            return self._env.arena.can_go_on

        self._env.arena.begin(lesson)
        model.lr_schedule, model._last_obs = rate, None  # Without a last observation, it looks at the lanes afresh.
        model.set_logger(Logger(None, []))
        with torch.enable_grad():
            if isinstance(model, ARS):
                self._evolve()
            elif not isinstance(model, OffPolicyAlgorithm):
                self._learn_from_whole_rollouts()
            elif going():
                model.learn(10**12, ConvertCallback(going), reset_num_timesteps=False)
        model.policy.set_training_mode(False)

    def _learn_from_whole_rollouts(self) -> None:
        """Part of one would be thrown away, so its steps are left to the next period."""
        budget, steps = self._runner.budget, self.model.n_steps * self.model.n_envs
        while budget.allowance >= steps:
            self.model.learn(steps, reset_num_timesteps=False)
            budget.show()

    def _evolve(self) -> None:
        """ARS asks no callback within an update, so it makes one only where the allowance surely covers it."""
        model, runner = self.model, self._runner
        model.weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()
        while runner.budget.allowance > model.pop_size * runner.longest * (1 + runner.world.replays):
            model.learn(1)


class TunedPolicy(_Tuned):
    """A Stable-Baselines3 agent."""

    def __init__(self, runner: Runner, original: Sb3Agent, period_steps: float) -> None:
        assert original.schooling
        algorithm, task = original.schooling.algorithm, runner.task
        arena = Arena(runner, 1 if algorithm is ARS else lanes_for(algorithm))
        super().__init__(runner, ArenaEnv(arena, *original.spaces, original.inputs, task.origin.reward_unit))
        self.model = make_model(original.schooling, type(original.policy), self._env, period_steps)
        self.load(original.policy.state_dict())
        self.agent: Agent = original.with_policy(self.model.policy)

    def weights(self) -> Weights:
        return copied(self.model.policy)

    def load(self, weights: Weights) -> None:
        self.model.policy.load_state_dict(weights)


class _OwnOutputs(BaseFeaturesExtractor):
    def __init__(self, observation_space: spaces.Space, player: Callable[[], Any], actions: int) -> None:
        super().__init__(observation_space, actions + 1)
        self._player = player()
        self.network = self._player.network

    def forward(self, seen: Any) -> torch.Tensor:
        batch = {key: part.numpy() for key, part in seen.items()} if isinstance(seen, dict) else seen.numpy()
        logits, values = self._player.outputs(batch, None)
        return torch.cat([logits, values[:, None]], dim=1)


class _Columns(torch.nn.Module):
    def __init__(self, columns: slice) -> None:
        super().__init__()
        self._columns = columns

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features[:, self._columns]


class TunedNetwork(_Tuned):
    """A game's own network, which gives logits and a value. MaskablePPO trains it."""

    def __init__(self, runner: Runner, original: Any, period_steps: float) -> None:
        task, player = runner.task, original.with_network(copy.deepcopy(original.network))
        observations, actions = task.source.first.observation_space, task.actions.space

        def inputs(seen: np.ndarray, memory: np.ndarray) -> tuple[Any, np.ndarray]:
            return {key: seen[key].copy() for key in task.layout.parts} or seen, memory

        super().__init__(runner, ArenaEnv(Arena(runner, _ON_POLICY_LANES), observations, actions, inputs, 1.0))
        own = {"player": lambda: player, "actions": task.actions.layout.sizes[0]}
        arguments = {"features_extractor_class": _OwnOutputs, "features_extractor_kwargs": own, "net_arch": []}
        schooling = Schooling(MaskablePPO, arguments | {"ortho_init": False}, _FOR_GAMES)
        self.model = make_model(
            schooling, "MultiInputPolicy" if task.layout.parts else "MlpPolicy", self._env, period_steps
        )
        self.model.policy.action_net, self.model.policy.value_net = _Columns(slice(-1)), _Columns(slice(-1, None))
        self.agent: Any = player

    def weights(self) -> Weights:
        return copied(self.agent.network)

    def load(self, weights: Weights) -> None:
        self.agent.network.load_state_dict(weights)
