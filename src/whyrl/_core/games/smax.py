"""One allied unit in JaxMARL's SMAX, scenario 2s3z: a stand-in for StarCraft II, not the game itself."""

import functools
import io
import sys
from typing import Any
from unittest import mock

import numpy as np
from gymnasium import spaces

from whyrl._core.agents.agent import Agent
from whyrl._core.errors import import_extra
from whyrl._core.games.canvas import GREY, HEIGHT, INK, OWN, WIDTH, blank, font
from whyrl._core.games.opponents import illegal
from whyrl._core.games.table import CopiedCheaply, Seating
from whyrl._core.sim.traits import Traits

_ALLIES = 5
_STOP = 4
_NEAREST_VIEW = 10  # The picture follows the fight, and shows at least this many units of the map.
_MOVES = ("north", "east", "south", "west", "stop", *(f"attack {enemy}" for enemy in range(5)))
_WIDE_BATCH = 64  # JAX compiles once for each size of batch, so there are only two: one lane, and this many.


class _Engine:
    """Compiled functions over a battle held as one flat array, which is cheap to pass and never changes."""

    def __init__(self) -> None:
        # Its import lists its optional parts, after pointing both streams back at the process's first ones.
        with mock.patch.multiple(sys, stdout=io.StringIO(), __stdout__=io.StringIO(), stderr=sys.stderr):
            smax = import_extra("jaxmarl.environments.smax", "smax")
        import jax
        from jax.flatten_util import ravel_pytree
        from jaxmarl.environments.smax import heuristic_enemy as heuristic

        self.env = env = smax.HeuristicEnemySMAX(scenario=smax.map_name_to_scenario("2s3z"))
        policy = jax.vmap(heuristic.create_heuristic_policy(env, team=0))
        jnp = jax.numpy

        def act(keys: Any, memory: Any, seen: Any) -> Any:
            """Memory is a unit's target and the enemy that it last attacked, plus one, so that it starts as zeros."""
            actions, plan = policy(
                keys, heuristic.HeuristicPolicyState(memory[:, :2], memory[:, 2].astype(int) - 1), seen
            )
            return actions, jnp.column_stack([plan.default_target, plan.last_attacked_enemy + 1])

        def shown(state: Any, memory: Any) -> Any:
            seen, legal = (
                jnp.stack([by_unit[unit] for unit in env.agents])
                for by_unit in (env.get_obs(state), env.get_avail_actions(state))
            )
            return ravel_pytree((state, memory))[0], seen, legal

        def step(flat: Any, keys: Any, seat: Any, action: Any) -> Any:
            state, memory = self.unravel(flat)
            actions, memory = act(keys[1:], memory, shown(state, memory)[1])
            orders = dict(zip(env.agents, actions.at[seat].set(action), strict=True))
            _, state, rewards, dones, _ = env.step_env(keys[0], state, orders)
            return *shown(state, memory), rewards[env.agents[0]], dones["__all__"]

        blank_memory = jnp.zeros((_ALLIES, 3))
        example = jax.eval_shape(env.reset, jax.random.PRNGKey(0))[1]
        self.unravel = ravel_pytree(
            (jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), example), blank_memory)
        )[1]
        self.reset = jax.jit(lambda key: shown(env.reset(key)[1], blank_memory))
        self.step = jax.jit(step)
        self.act = jax.jit(act)


_engine = functools.cache(_Engine)


def _jax_keys(keys: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(keys, np.uint64).view(np.uint32).reshape(-1, 2)


class Smax(CopiedCheaply):
    def __init__(self, seating: Seating) -> None:
        env = _engine().env
        self.take_seats(env.agents, seating, Traits(decided_within=env.max_steps + 1, unseen_seconds=480e-6))
        self.observation_space = spaces.Box(-np.inf, np.inf, (env.obs_size,))
        self.action_space = spaces.Discrete(len(_MOVES))
        others = [unit for unit in env.all_agents if unit != env.agents[self.seat]]
        self.observation_names = [f"{unit} {feature}" for unit in others for feature in env.unit_features]
        self.observation_names += [f"own {feature}" for feature in env.own_features]

    def action_masks(self) -> np.ndarray:
        return self._legal

    def move_names(self) -> dict[int, str]:
        return {int(action): _MOVES[action] for action in np.flatnonzero(self._legal)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._legal[action]:
            raise illegal("The agent", action)
        keys = _jax_keys(self.np_random.bit_generator.random_raw(1 + _ALLIES))
        *shown, reward, ended = map(np.asarray, _engine().step(self._battle, keys, self.seat, int(action)))
        return self._take(*shown), float(reward), bool(ended), False, {}

    def render(self) -> Any:
        (image, pen) = blank()
        env = _engine().env
        state = _engine().unravel(self._battle)[0].state
        places = np.asarray(state.unit_positions)
        fighting = places[np.asarray(state.unit_alive)] if np.any(state.unit_alive) else places
        middle = (fighting.min(axis=0) + fighting.max(axis=0)) / 2
        scale = 0.8 * HEIGHT / max(np.ptp(fighting, axis=0).max(), _NEAREST_VIEW)
        pixels = ((places - middle) * (scale, -scale) + (WIDTH / 2, HEIGHT / 2)).tolist()
        kinds = np.asarray(state.unit_types)
        health = np.asarray(state.unit_health) / np.asarray(env.unit_type_health)[kinds]
        for unit, (x, y) in enumerate(pixels):
            if health[unit] > 0:
                pen.circle((x, y), 15, OWN if unit == self.seat else "#b5cdf5" if unit < _ALLIES else GREY, INK, 2)
                pen.text(
                    (x, y), env.unit_type_shorthands[kinds[unit]], "white" if unit == self.seat else INK, font(20), "mm"
                )
                pen.line((x - 15, y - 21, x - 15 + 30 * health[unit], y - 21), "#2e9e5b", 5)
        return np.asarray(image)

    def _begin(self, seed: int | None) -> Any:
        return self._take(*map(np.asarray, _engine().reset(_jax_keys(self.np_random.bit_generator.random_raw(1))[0])))

    def _take(self, battle: np.ndarray, seen: np.ndarray, legal: np.ndarray) -> np.ndarray:
        self._battle, self._legal = battle, legal[self.seat].astype(bool)
        return seen[self.seat].copy()


class HeuristicUnit(Agent):
    """JaxMARL's heuristic policy, which every other unit follows too."""

    repeatable = False  # It chases a visible enemy chosen at random.
    memory_size = 3
    call_seconds = 150e-6
    row_seconds = 5e-6

    def act(
        self, observations: np.ndarray, memory: np.ndarray, legal: np.ndarray | None, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        lanes = len(keys)
        width = 1 if len(keys) == 1 else _WIDE_BATCH
        batches = np.resize(np.arange(lanes), (-(-lanes // width), width))
        answers = [_engine().act(_jax_keys(keys[rows]), memory[rows], observations[rows]) for rows in batches]
        actions, memory = (np.concatenate(column)[:lanes] for column in zip(*answers, strict=True))
        # The policy goes on giving orders to a dead unit.
        return actions if legal is None else np.where(legal[np.arange(lanes), actions], actions, _STOP), memory
