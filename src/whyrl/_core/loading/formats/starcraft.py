"""An agent written for PySC2."""

from dataclasses import dataclass
from typing import Any

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.games.starcraft import StarCraft, StarCraftAgent, is_starcraft_agent
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.loading.formats.game_agent import GameAgentFormat


@dataclass(frozen=True, eq=False)
class PySc2Agent(GameAgentFormat):
    agent: Any

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return is_starcraft_agent(given.agent)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return cls(given.agent, samples=True)

    def take_seat(self, game: Any) -> Agent:
        if not isinstance(game, StarCraft):
            raise InputError("A PySC2 agent plays in a PySC2 environment only. Give one as env.")
        return StarCraftAgent(self.agent, game)
