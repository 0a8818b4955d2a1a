"""One of OpenSpiel's bots, or a tree search named as `mcts:N`."""

from dataclasses import dataclass
from typing import Any

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError
from whyrl._core.games.spiel.bots import BotAgent, is_bot
from whyrl._core.games.spiel.table import SpielGame
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.loading.formats.game_agent import GameAgentFormat


@dataclass(frozen=True, eq=False)
class OpenSpielBot(GameAgentFormat):
    bot: Any

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return is_bot(given.name or given.agent)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return cls(given.name or given.agent, view="history", samples=True)

    def take_seat(self, game: Any) -> Agent:
        if not isinstance(game, SpielGame):
            raise InputError("A bot plays OpenSpiel's games only. Name one with --env, such as openspiel/connect_four.")
        if game.view != "history":
            raise InputError("A bot can be the agent or an opponent, but it cannot stand in for another agent.")
        return BotAgent(self.bot, game.game)
