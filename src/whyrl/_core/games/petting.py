"""One player of a PettingZoo environment, turn-based or parallel."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl._core.errors import InputError
from whyrl._core.games.table import Game, Seating, View, illegal
from whyrl._core.records import Turn
from whyrl._core.sim.traits import Traits

_LONGEST_GAME = 1000
_OWN_STREAM = 2**40  # Added to the seed, or the opponents would draw the very numbers that the game does.


def is_petting_zoo(env: Any) -> bool:
    module = sys.modules.get("pettingzoo")
    return module is not None and isinstance(env, module.AECEnv | module.ParallelEnv)


def petting_game(raw: Any, seating: Seating) -> Game:
    from pettingzoo import ParallelEnv
    from pettingzoo.utils.conversions import parallel_to_aec_wrapper

    if getattr(raw, "render_mode", None) == "human":
        raise InputError('The environment draws every step on screen. Make it without render_mode="human".')
    metadata = getattr(raw, "metadata", {})
    turn_based = not (isinstance(raw, ParallelEnv) or metadata.get("is_parallelizable"))
    turns = parallel_to_aec_wrapper(raw) if isinstance(raw, ParallelEnv) else raw
    turns.reset(seed=0)
    masked = _mask(turns, turns.agent_selection) is not None
    return (_MaskedGame if masked else _PettingGame)(turns, seating, turn_based, metadata)


def _mask(turns: Any, player: Any) -> np.ndarray | None:
    holders = [held for held in (turns.observe(player), turns.infos.get(player)) if isinstance(held, Mapping)]
    return next((np.array(held["action_mask"], bool).ravel() for held in holders if "action_mask" in held), None)


class _PettingGame(Game):
    def __init__(self, turns: Any, seating: Seating, turn_based: bool, metadata: dict[str, Any]) -> None:
        # The bare environment is a field too, so that its generators are near enough to be found.
        self._turns, self._core, self._players = turns, turns.unwrapped, list(turns.possible_agents)
        traits = Traits(decided_within=_LONGEST_GAME if turn_based else None, turn_based=turn_based)
        self.take_seats(list(map(str, self._players)), seating, traits)
        self.metadata = {"render_modes": metadata.get("render_modes", [])}  # type: ignore[misc]
        self._player, self._log = self._players[self.seat], list[Turn]()
        space = turns.observation_space(self._player)
        self.observation_space, self.action_space = _in_view(space, self.view), turns.action_space(self._player)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._turns.reset(seed=seed)
        return super().reset(seed=None if seed is None else seed + _OWN_STREAM)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._play(action, own=True)
        return self._let_others_move()

    def turns(self) -> list[Turn]:
        return list(self._log)

    def render(self) -> Any:
        mode, self._core.render_mode = getattr(self._core, "render_mode", None), "rgb_array"
        try:
            return self._core.render()
        finally:
            self._core.render_mode = mode

    def close(self) -> None:
        self._turns.close()

    def _begin(self, seed: int | None) -> Any:
        # The game may be over before this player's first turn. A step then collects its result.
        self._log = []
        return self._let_others_move()[0]

    def _play(self, action: Any, own: bool) -> None:
        if not self._is_out(self._turns.agent_selection):
            self._log += [Turn(own, str(action))] if self.traits.turn_based else []
            self._turns.step(action)

    def _let_others_move(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        turns = self._turns
        while (mover := turns.agent_selection) != self._player:
            if not turns.agents:
                raise InputError(f"The game ended without a last turn for {self._player}. Choose another --seat.")
            if self._is_out(mover):
                turns.step(None)
            else:
                self._play(
                    self._move_of(self._players.index(mover), partial(self._observe, mover), _mask(turns, mover)),
                    own=False,
                )
        seen, *outcome = turns.last()
        return _in_view(seen, self.view), *outcome

    def _is_out(self, player: Any) -> bool:
        return self._turns.terminations[player] or self._turns.truncations[player]

    def _observe(self, player: Any, view: View) -> Any:
        return _in_view(self._turns.observe(player), view)


class _MaskedGame(_PettingGame):
    def action_masks(self) -> np.ndarray:
        legal = _mask(self._turns, self._player)
        return np.ones(spaces.flatdim(self.action_space), bool) if legal is None or not legal.any() else legal

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, spaces.Discrete) and not self.action_masks()[action]:
            raise illegal("The agent", action)
        return super().step(action)


def _in_view(seen: Any, view: View) -> Any:
    """Of an observation, or of its space."""
    wrapped = isinstance(seen, Mapping) and set(seen) == {"observation", "action_mask"}
    return seen["observation"] if wrapped and view == "bare" else seen
