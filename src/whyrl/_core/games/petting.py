"""One player of a PettingZoo environment, turn-based or parallel."""

import copy
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl._core.errors import InputError
from whyrl._core.games.opponents import Playing, View, illegal, play_alone
from whyrl._core.games.table import MOST_DEALS, Game, Seating, never_moves
from whyrl._core.records import Turn
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.sim.batch_step import Stepped
from whyrl._core.sim.traits import Traits

_LONGEST_GAME = 1000
_OWN_STREAM = 2**40  # Added to the seed, or the opponents would draw the very numbers that the game does.
_OPEN_BOARDS = ("tictactoe_", "connect_four_", "chess_", "go_")  # Any other game may hide something.
_LATE_MASK = "The game shows an action_mask only after its start. Have it give one from reset on, for every player."


def is_petting_zoo(env: Any) -> bool:
    module = sys.modules.get("pettingzoo")
    return module is not None and isinstance(env, module.AECEnv | module.ParallelEnv)


def petting_game(raw: Any, seating: Seating) -> Game:
    from pettingzoo import ParallelEnv
    from pettingzoo.utils.conversions import aec_to_parallel

    if getattr(raw, "render_mode", None) == "human":
        raise InputError('The environment draws every step on screen. Make it without render_mode="human".')
    if isinstance(raw, ParallelEnv):
        return _Simultaneous(raw, seating, Traits())
    metadata = getattr(raw, "metadata", {})
    if metadata.get("is_parallelizable"):  # Taken in turns, a later seat would meet moves that are already made.
        return _Simultaneous(aec_to_parallel(raw), seating, Traits())
    hidden = not metadata.get("name", "").startswith(_OPEN_BOARDS)
    return _InTurns(raw, seating, Traits(decided_within=_LONGEST_GAME, turn_based=True, hidden=hidden))


class _PettingGame(Game):
    def __init__(self, raw: Any, seating: Seating, traits: Traits) -> None:
        # The bare environment is a field too, so that its generators are near enough to be found.
        self._raw = raw
        self._core = raw.unwrapped
        self._players = list(raw.possible_agents)
        self.take_seats(list(map(str, self._players)), seating, traits)
        self.metadata = {"render_modes": getattr(raw, "metadata", {}).get("render_modes", [])}  # type: ignore[misc]
        self._player = self._players[self.seat]
        self.observation_space = _in_view(raw.observation_space(self._player), self.view)
        self.action_space = raw.action_space(self._player)
        self._options: dict[str, Any] = {}
        self._unpaid = 0.0  # What this player earned before its first turn.
        # Some games give a mask only to the player who is to move.
        showing = {self._deal(0), self._player}.intersection(raw.agents)
        has_masks = any(self._mask(player) is not None for player in showing)
        self._is_masked = has_masks and isinstance(self.action_space, spaces.Discrete | spaces.MultiDiscrete)

    def __getattr__(self, name: str) -> Any:
        """Only a game with masks has `action_masks`."""
        if name == "action_masks" and self._is_masked:
            return self._own_mask
        raise AttributeError(name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._options = options or {}
        return super().reset(seed=None if seed is None else seed + _OWN_STREAM)

    def _turn(self, action: Any) -> Playing[Stepped]:
        space = self.action_space
        if isinstance(space, spaces.Discrete) and not self._own_mask()[action - space.start]:
            raise illegal("The agent", action) if self._is_masked else InputError(_LATE_MASK)
        seen, reward, terminated, truncated, info = yield from self._play(action)
        reward, self._unpaid = reward + self._unpaid, 0.0
        return seen, reward, terminated, truncated, info

    def render(self) -> Any:
        if pygame := sys.modules.get("pygame"):  # A game that is made without a render mode skips this.
            pygame.font.init()
        mode = getattr(self._core, "render_mode", None)
        self._core.render_mode = "rgb_array"
        try:
            return self._core.render()
        finally:
            self._core.render_mode = mode

    def close(self) -> None:
        self._raw.close()

    def _begin(self, seed: int | None) -> Any:
        seed = None if seed is None else seed - _OWN_STREAM
        for _ in range(MOST_DEALS):  # A game may end before this player's first turn.
            self._deal(seed)
            self._unpaid = 0.0
            if self._reach_first_turn():
                return self._observe(self._player, self.view)
            [seed] = private_episode_seeds(int(self.np_random.integers(2**31)), "deal", 1)
        raise never_moves(self._player)

    def _observe(self, player: Any, view: View) -> Any:
        return _in_view(self._shown(player)[0], view)

    def _mask(self, player: Any) -> np.ndarray | None:
        holders = [held for held in self._shown(player) if isinstance(held, Mapping) and "action_mask" in held]
        if not holders:
            return None
        mask = holders[0]["action_mask"]
        return np.array(np.hstack(mask) if isinstance(mask, tuple) else mask, bool).ravel()

    def _own_mask(self) -> np.ndarray:
        legal = self._mask(self._player)
        return np.ones(spaces.flatdim(self.action_space), bool) if legal is None else legal

    def _choice_of(self, player: Any) -> Playing[Any]:
        return self._move_of(self._players.index(player), partial(self._observe, player), self._mask(player))

    def _reset_raw(self, seed: int | None) -> Any:
        return self._raw.reset(seed=seed, **({"options": copy.deepcopy(self._options)} if self._options else {}))

    def _deal(self, seed: int | None) -> Any:
        """Resets the game, and gives a player who is to move."""
        raise NotImplementedError

    def _reach_first_turn(self) -> bool:
        raise NotImplementedError

    def _shown(self, player: Any) -> tuple[Any, Any]:
        """Its observation and its info."""
        raise NotImplementedError

    def _play(self, action: Any) -> Playing[Stepped]:
        raise NotImplementedError


class _Simultaneous(_PettingGame):
    def _deal(self, seed: int | None) -> Any:
        self._observations, self._infos = self._reset_raw(seed)
        return self._raw.agents[0]

    def _reach_first_turn(self) -> bool:
        for _ in range(_LONGEST_GAME):  # A player may join later.
            if self._player in self._raw.agents or not self._raw.agents:
                break
            rewards, *_ = play_alone(self._step_all(None))
            self._unpaid += rewards.get(self._player, 0.0)
        return self._player in self._raw.agents

    def _shown(self, player: Any) -> tuple[Any, Any]:
        return self._observations[player], self._infos.get(player)

    def _play(self, action: Any) -> Playing[Stepped]:
        own = self._player
        rewards, terminated, truncated = yield from self._step_all(action)
        return self._observe(own, self.view), rewards[own], terminated[own], truncated[own], self._infos.get(own, {})

    def _step_all(self, action: Any) -> Playing[list[Any]]:
        """The rewards, terminations and truncations by player."""
        actions = {}
        for player in self._raw.agents:
            actions[player] = action if player == self._player else (yield from self._choice_of(player))
        self._observations, *outcome, self._infos = self._raw.step(actions)
        return outcome


class _InTurns(_PettingGame):
    def turns(self) -> list[Turn]:
        return list(self._log)

    def _deal(self, seed: int | None) -> Any:
        self._reset_raw(seed)
        self._log: list[Turn] = []
        return self._raw.agent_selection

    def _reach_first_turn(self) -> bool:
        play_alone(self._let_others_move())
        self._unpaid = self._raw.last(observe=False)[1]
        return not self._is_out(self._player)

    def _shown(self, player: Any) -> tuple[Any, Any]:
        return self._raw.observe(player), self._raw.infos.get(player)

    def _play(self, action: Any) -> Playing[Stepped]:
        self._log.append(Turn(True, str(action)))
        self._raw.step(action)
        yield from self._let_others_move()
        seen, *outcome = self._raw.last()
        return _in_view(seen, self.view), *outcome

    def _let_others_move(self) -> Playing[None]:
        while (mover := self._raw.agent_selection) != self._player:
            if not self._raw.agents:
                raise InputError(f"The game ended without a last turn for {self._player}. Choose another --seat.")
            action = None if self._is_out(mover) else (yield from self._choice_of(mover))
            self._log += [] if action is None else [Turn(False, str(action))]
            self._raw.step(action)

    def _is_out(self, player: Any) -> bool:
        return self._raw.terminations[player] or self._raw.truncations[player]


def _in_view(seen: Any, view: View) -> Any:
    """Of an observation, or of its space."""
    wrapped = isinstance(seen, Mapping) and set(seen) == {"observation", "action_mask"}
    return seen["observation"] if wrapped and view == "bare" else seen
