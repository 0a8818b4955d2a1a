"""What saved and live Stable-Baselines3 agents share."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from whyrl._core.agents.algorithm_settings import AlgorithmSettings
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.agents.origin import Setup, Variant
from whyrl._core.agents.sb3 import Sb3Agent
from whyrl._core.agents.sb3_spaces import require_matching_spaces
from whyrl._core.games.opponents import View
from whyrl._core.loading import vectorized
from whyrl._core.loading.formats.base import NO_STATISTICS, AgentFormat, BuildOptions, Built, sampling_variant
from whyrl._core.retrain.files import MODEL_FILE
from whyrl._core.retrain.repairable import Export, FineTuning
from whyrl._core.retrain.sb3_files import zipped_model
from whyrl._core.retrain.tuning import TunedPolicy
from whyrl._core.rollout.task import Task
from whyrl._core.sim.env_factory import EnvFactory

STORED_AS = "sb3"
_FEW_STEPS = 100  # Statistics of fewer, and of under a hundredth of the agent's, have seen only a few resets.


@dataclass(frozen=True, eq=False)
class Sb3Format(AgentFormat):
    policy: BasePolicy
    algorithm_settings: AlgorithmSettings | None = None  # Known for a model, and not for a bare policy.
    normalizer: Normalizer | None = None
    normalization: str | None = None  # Where the statistics came from.
    other_statistics: tuple[Path, ...] = ()  # Files nearby that were not applied.

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.policy.observation_space, self.policy.action_space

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
        options.refuse("normalization", "stochastic")
        normalizer = options.read_normalizer() if options.normalization else self.normalizer
        recorded_frames = self.environment.frame_stack
        stack = require_matching_spaces(self.policy, normalizer, recorded_frames, observations, actions)
        agent = Sb3Agent(
            self.policy, observations, normalizer, stack, options.stochastic, self.algorithm_settings, actions
        )
        substitutions = []
        if stack and recorded_frames == 1:
            substitutions.append(f"The agent takes {stack.frames} frames, so they are stacked as by VecFrameStack.")
        warnings: tuple[str, ...] = () if options.skips_statistics else self._statistics_warnings(normalizer)
        variants = self._variants(agent, options, is_doubtful=bool(warnings or self.substitutions))
        has_masks = env_factory.first.has_wrapper_attr("action_masks")
        if isinstance(self.policy, MaskableActorCriticPolicy) and not has_masks:
            warnings += (
                "The agent was trained with action masks, but the environment has no action_masks(), so it may play "
                "illegal actions. Wrap it as in training, such as with ActionMasker.",
            )
        return Built(agent, Setup(tuple(substitutions), self.normalization, variants), warnings)

    def _statistics_warnings(self, normalizer: Normalizer | None) -> tuple[str, ...]:
        if normalizer is None and self.training.normalized:
            names = ", ".join(path.name for path in self.other_statistics)
            nearby = f" Those in {names} could not be shown to be its own." if names else ""
            return (
                "The agent seems to have been trained on normalised observations, but its statistics were not found, "
                f"so it may play far worse than it can.{nearby} Pass its VecNormalize file with --normalization.",
            )
        if normalizer and (normalizer.is_blank or 0 < normalizer.steps < min(_FEW_STEPS, self.training.steps / 100)):
            return (
                "The normalisation statistics have seen next to no observations, as in a new VecNormalize. "
                "Load those of training with VecNormalize.load, or pass their file with --normalization.",
            )
        return ()

    def _variants(self, agent: Sb3Agent, options: BuildOptions, is_doubtful: bool) -> tuple[Variant, ...]:
        variants = [
            Variant(f"it needs the normalisation statistics in {path}", "normalization", str(path), is_doubtful)
            for path in self.other_statistics
        ]
        if agent.normalizer.moments:
            cause = "it was not trained with these normalisation statistics"
            variants.append(Variant(cause, "normalization", NO_STATISTICS, is_doubtful))
        if options.normalization and self.normalization and self.normalizer:
            variants.append(Variant(f"it needs the statistics in {self.normalization}", "normalization", None))
        return (*variants, sampling_variant(options))

    @classmethod
    def fine_tuning(cls, agent: Sb3Agent) -> FineTuning | None:
        if agent.algorithm_settings is None:
            return None
        off_policy = issubclass(agent.algorithm_settings.algorithm, OffPolicyAlgorithm)
        return FineTuning(TunedPolicy, off_policy, learns_from_rescues=True)

    @classmethod
    def export(cls, task: Task, agent: Any, returns: list[float]) -> Export:
        if agent.algorithm_settings is None:
            return super().export(task, agent, returns)
        return Export(STORED_AS, {MODEL_FILE: zipped_model(agent)})


def view_of(policy: BasePolicy) -> View:
    return "own" if isinstance(policy.observation_space, gym.spaces.Dict) else "bare"
