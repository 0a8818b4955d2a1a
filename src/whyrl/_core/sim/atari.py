"""Saves and restores an Atari game through the emulator's own state, and its wrappers through their fields."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv

from whyrl._core.errors import import_extra
from whyrl._core.sim import fields
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.rng import layers

LANES = 16  # An emulator takes a fifth of a second to start.
FRAME_SECONDS = 130e-6
_STICKINESS = "repeat_action_probability"


def is_atari(env: gym.Env) -> bool:
    module = sys.modules.get("ale_py.env")
    return module is not None and isinstance(env.unwrapped, module.AtariEnv)


def names_atari(env_id: str) -> bool:
    return env_id.startswith("ALE/") or env_id.endswith(("NoFrameskip-v4", "NoFrameskip-v0"))


def import_emulator() -> Any:
    """Importing it registers the games."""
    ale_py = import_extra("ale_py", "atari")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return ale_py


class Console:
    """Stands in for an environment's emulator, and plays exactly as it would.

    The emulator's saved state omits the action that may stick, so the sticking is done here, with the same draws.
    """

    def __init__(self, emulator: Any, rom: Any) -> None:
        self.emulator = emulator
        self._stickiness = emulator.getFloat(_STICKINESS)
        emulator.setFloat(_STICKINESS, 0.0)
        emulator.loadROM(rom)
        self.power_on = emulator.cloneState()
        self._generator = np.random.RandomState(0)
        self.loadROM(rom)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "emulator":  # Copying asks for these before there are any fields.
            raise AttributeError(name)
        return getattr(self.emulator, name)

    def loadROM(self, rom: Any) -> None:
        """Every seeded reset calls this, and a real load would take as long as 500 steps."""
        self.emulator.restoreState(self.power_on)
        self._generator.seed(self.emulator.getInt("random_seed") % 2**32)
        self._held: tuple[Any, ...] = (0,)

    def act(self, *action: Any) -> float:
        # The emulator draws a word of the same Mersenne Twister for each of two players. So does one float.
        if not self._stickiness or self._generator.random_sample() >= self._stickiness:
            self._held = action
        return self.emulator.act(*self._held)


class _NewGame(gym.Wrapper):
    """After a lost life, `EpisodicLifeEnv` would ignore the seed and play on."""

    def reset(self, **arguments: Any) -> Any:
        for layer in layers(self.env):
            if isinstance(layer, EpisodicLifeEnv):
                layer.was_real_done = True
        return self.env.reset(**arguments)


def restorable(env: gym.Env) -> gym.Env:
    core: Any = env.unwrapped
    if not isinstance(core.ale, Console):
        core.ale = Console(core.ale, import_emulator().roms.get_rom_path(core._game))
    return _NewGame(env) if ends_with_a_life(env) else env


def ends_with_a_life(env: gym.Env) -> bool:
    return any(isinstance(layer, EpisodicLifeEnv) for layer in layers(env))


def changes_the_score(env: gym.Env) -> bool:
    """Training logs hold whole games' real scores, whatever the wrappers show."""
    return any(isinstance(layer, ClipRewardEnv | EpisodicLifeEnv) for layer in layers(env))


def frames_per_step(env: gym.Env) -> int:
    skips = [getattr(layer, name, 1) for layer in layers(env) for name in ("_frameskip", "frame_skip", "_skip")]
    return int(np.prod([np.mean(skip) for skip in skips]))


def _engine(env: gym.Env) -> list[Any]:
    core: Any = env.unwrapped
    return [core.ale.emulator, core.ale.power_on, core._action_set]


def cloner(env: gym.Env) -> Callable[[], gym.Env]:
    """A deep copy or a pickle would rebuild the game from its constructor's arguments."""
    emulator, power_on, actions = engine = _engine(env)
    blueprint, state = fields.blueprint(env, engine), emulator.cloneState()
    game, most_frames = env.unwrapped._game, emulator.getInt("max_num_frames_per_episode")  # type: ignore[attr-defined]

    def assemble() -> gym.Env:
        other = (ale_py := import_emulator()).ALEInterface()
        other.setFloat(_STICKINESS, 0.0)
        other.setInt("max_num_frames_per_episode", most_frames)
        other.loadROM(ale_py.roms.get_rom_path(game))
        other.restoreState(state)
        return fields.twin(*blueprint, [other, power_on, copy.copy(actions)])

    return assemble


class AtariState:
    replays = False

    def save(self, lane: Lane) -> tuple[Any, fields.Fields]:
        engine = _engine(lane.env)
        return engine[0].cloneState(), fields.Fields.of(lane.env, engine)

    def load(self, saved: tuple[Any, fields.Fields], lane: Lane, observation: np.ndarray) -> int:
        engine = _engine(lane.env)
        engine[0].restoreState(saved[0])
        saved[1].put(layers(lane.env), engine)
        return 0
