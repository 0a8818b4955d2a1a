"""OpenSpiel's bots as agents. A bot needs the game's state, which it rebuilds from the moves so far."""

import faulthandler
import multiprocessing
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import InputError, import_extra, require_int

_MOST_SIMULATIONS = 100_000
_USUAL_SIMULATIONS = 300  # For pricing a search whose size cannot be read.
_SECONDS_PER_PLY = 0.25e-6
_EXPLORATION = 2.0
_MEMORY_MB = 1000


def is_bot(agent: Any) -> bool:
    if isinstance(agent, str):
        return bool(re.fullmatch(r"mcts:[-\d]\S*", agent))
    return "pyspiel" in sys.modules and isinstance(agent, sys.modules["pyspiel"].Bot)


def _step_quietly(bot: Any, state: Any) -> None:
    faulthandler.disable()
    bot.step(state)


class BotAgent(Agent):
    repeatable = False

    def __init__(self, bot: Any, game: Any) -> None:
        """`bot` is a `pyspiel.Bot`, or "mcts:N" for a search of N simulations."""
        self._pyspiel = import_extra("pyspiel", "games")
        self._game = game
        self._bot = bot
        self._choose: Callable[[Any, int], int] = self._search if isinstance(bot, str) else self._ask
        self._tried_seats: set[int] = set()
        self._answers: dict[tuple[int, int], int] = {}
        self._simulations: Any = _USUAL_SIMULATIONS * isinstance(bot, self._pyspiel.MCTSBot)
        if isinstance(bot, str):
            self._simulations = int(count) if (count := bot.partition(":")[2]).isdecimal() else count
            require_int("The number of simulations", self._simulations, 2, _MOST_SIMULATIONS)
            self._require_searchable()
        plies = getattr(bot, "max_simulations", 0) * 3 + self._simulations  # A search in Python is slower.
        self.row_seconds = 30e-6 + plies * game.max_game_length() * _SECONDS_PER_PLY

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        actions = []
        for history, key in zip(observations["history"], keys.tolist(), strict=True):
            state = self._game.new_initial_state()
            for move in history[history >= 0].tolist():
                state.apply_action(move)
            actions.append(self._choose(state, key))
        return np.array(actions), memory

    act_as_alone = act

    def _require_searchable(self) -> None:
        kind = self._game.get_type()
        kinds = self._pyspiel.GameType
        if kind.information != kinds.Information.PERFECT_INFORMATION:
            raise InputError(f"In {kind.short_name}, mcts:N would see what is hidden. Give a pyspiel.Bot or a network.")
        if kind.reward_model != kinds.RewardModel.TERMINAL:
            raise InputError(
                f"mcts:N needs a game that pays only at its end, unlike {kind.short_name}. Give a network."
            )

    def _require_own_seat(self, state: Any) -> None:
        """A compiled bot that was made for another seat crashes its process, so it first moves in a spare one."""
        seat = state.current_player()
        compiled = type(self._bot) is self._pyspiel.Bot
        if compiled and seat not in self._tried_seats and "fork" in multiprocessing.get_all_start_methods():
            trial = multiprocessing.get_context("fork").Process(target=_step_quietly, args=(self._bot, state))
            trial.start()
            trial.join()
            if trial.exitcode:
                raise InputError(f"The bot failed at seat {seat}. Make it for that player, or change --seat.")
        self._tried_seats.add(seat)

    def _search(self, state: Any, key: int) -> int:
        rollouts = self._pyspiel.RandomRolloutEvaluator(1, key >> 33)
        settings = _EXPLORATION, self._simulations, _MEMORY_MB, True, key % 2**31, False
        return self._pyspiel.MCTSBot(self._game, rollouts, *settings).step(state)

    def _ask(self, state: Any, key: int) -> int:
        """A bot's own generator cannot be saved. Remembering its answer to each key makes a restore exact anyway."""
        if (question := (hash(tuple(state.history())), key)) not in self._answers:
            self._bot.restart()
            earlier = self._game.new_initial_state()
            for move in state.history():
                self._bot.inform_action(earlier, earlier.current_player(), move)
                earlier.apply_action(move)
            self._require_own_seat(state)
            self._answers[question] = self._bot.step(state)
        return self._answers[question]
