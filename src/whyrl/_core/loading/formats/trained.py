"""A folder from `whyrl train`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whyrl._core.agents.origin import EnvRecord, TrainingRecord
from whyrl._core.agents.sb3_spaces import require_matching_actions, spaces_differ
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built, Given
from whyrl._core.retrain.files import Description
from whyrl._core.retrain.repairable import Export, FineTuning
from whyrl._core.retrain.robust_tuning import TunedRobust
from whyrl._core.robust.files import Trained, agent_files, holds_agent, read_trained
from whyrl._core.robust.model import Model, RobustAgent
from whyrl._core.rollout.task import Task
from whyrl._core.sim.env_factory import Absent, EnvFactory


@dataclass(frozen=True, eq=False)
class TrainedFolder(AgentFormat):
    stored_as = "robust"

    model: Model

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return holds_agent(given.path) if given.path else isinstance(given.agent, Trained)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return cls._of(read_trained(given.path) if given.path else given.agent)

    def default_env(self) -> Any:
        """Its critics can answer even without a simulator."""
        return None if self.environment.env_id else Absent(self.model.observations, self.model.code.space)

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        options.refuse()
        if self.model.observations != env_factory.layout:
            raise spaces_differ(self.model.observations, env_factory.layout)
        require_matching_actions(self.model.code.space, env_factory.first.action_space)
        return Built(RobustAgent(self.model))

    @classmethod
    def fine_tuning(cls, agent: RobustAgent) -> FineTuning:
        return FineTuning(TunedRobust, off_policy=True)

    @classmethod
    def export(cls, task: Task, agent: Any, returns: list[float]) -> Export:
        return Export(cls.stored_as, agent_files(agent.model, agent.model.design, returns))

    @classmethod
    def reopen(cls, folder: Path, description: Description, given: Given) -> AgentFormat:
        return cls._of(read_trained(folder))

    @classmethod
    def _of(cls, trained: Trained) -> AgentFormat:
        settings = trained.settings
        time_limit = ("gymnasium.wrappers.TimeLimit", {"max_episode_steps": settings.max_steps})
        environment = EnvRecord(
            env_id=settings.env_id,
            env_kwargs=settings.env_kwargs,
            env_name=settings.env,
            unrecorded_kwargs=tuple(settings.unrecorded_kwargs),
            wrappers=(time_limit,) if settings.max_steps else (),
            parts=tuple(settings.parts),
        )
        training = TrainingRecord(gamma=settings.gamma, returns=tuple(trained.returns))
        return cls(trained.model, training=training, environment=environment)
