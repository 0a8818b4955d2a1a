"""A checkpoint of DouZero, or a folder with one for each seat."""

from pathlib import Path

from whyrl._core.catalog import agent_specs
from whyrl._core.games.doudizhu.networks import holds_checkpoint
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.loading.formats.game_agent import GameNetwork
from whyrl._core.retrain.files import Description


class DouZeroCheckpoint(GameNetwork):
    stored_as = "douzero"

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return given.path is not None and holds_checkpoint(given.path)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return cls.of(agent_specs.douzero(given.path))

    @classmethod
    def reopen(cls, folder: Path, description: Description, given: Given) -> AgentFormat:
        return cls.of(agent_specs.douzero(None))
