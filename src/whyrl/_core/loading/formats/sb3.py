"""What saved and live Stable-Baselines3 agents share."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.origin import Setup
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.agents.sb3_spaces import require_matching_spaces
from whyrl._core.games.table import View
from whyrl._core.loading import vectorized
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built
from whyrl._core.retrain.files import MODEL_FILE
from whyrl._core.retrain.repairable import Export, FineTuning
from whyrl._core.retrain.sb3_files import zipped_model
from whyrl._core.retrain.tuning import TunedPolicy
from whyrl._core.rollout.task import Task
from whyrl._core.sim.env_factory import EnvFactory

STORED_AS = "sb3"
_NO_STATISTICS = (
    "The agent seems to have been trained on normalised observations, but its statistics were not found, so "
    "it may play far worse than it can. Pass its VecNormalize file with --normalization."
)


@dataclass(frozen=True, eq=False)
class Sb3Format(AgentFormat):
    policy: BasePolicy
    algorithm_settings: AlgorithmSettings | None = None  # Known for a model, and not for a bare policy.
    normalizer: Normalizer | None = None
    normalization: str | None = None  # Where the statistics came from.

    def behind(self, vec_env: VecEnv) -> AgentFormat:
        adopted = self
        if normalizer := vectorized.normalizer_of(vec_env):
            adopted = replace(adopted, normalizer=normalizer, normalization="the live VecNormalize")
        if frames := vectorized.frame_stack_of(vec_env):
            adopted = replace(adopted, environment=replace(self.environment, frame_stack=frames))
        return adopted

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        observations = env_factory.first.observation_space
        actions = env_factory.first.action_space
        normalizer = options.read_normalizer() or self.normalizer
        recorded_frames = self.environment.frame_stack
        stack = require_matching_spaces(self.policy, normalizer, recorded_frames, observations, actions)
        agent = Sb3Agent(
            self.policy, observations, normalizer, stack, options.stochastic, self.algorithm_settings, actions
        )
        substitutions = []
        if stack and recorded_frames == 1:
            substitutions.append(f"The agent takes {stack.frames} frames, so they are stacked as by VecFrameStack.")
        setup = Setup(tuple(substitutions), self.normalization)
        lacks_statistics = self.training.normalized and normalizer is None
        return Built(agent, setup, (_NO_STATISTICS,) if lacks_statistics else ())

    @classmethod
    def fine_tuning(cls, agent: Sb3Agent) -> FineTuning | None:
        if agent.algorithm_settings is None:
            return None
        return FineTuning(TunedPolicy, off_policy=issubclass(agent.algorithm_settings.algorithm, OffPolicyAlgorithm))

    @classmethod
    def export(cls, task: Task, agent: Any, returns: list[float]) -> Export:
        if agent.algorithm_settings is None:
            return super().export(task, agent, returns)
        return Export(STORED_AS, {MODEL_FILE: zipped_model(agent)})


def view_of(policy: BasePolicy) -> View:
    return "own" if isinstance(policy.observation_space, gym.spaces.Dict) else "bare"
