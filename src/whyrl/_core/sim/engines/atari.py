"""Atari. A game is saved and restored through the emulator's own state, and its wrappers through their fields."""

import copy
import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper, ClipRewardEnv, EpisodicLifeEnv

from whyrl._core.errors import import_extra
from whyrl._core.sim import fields
from whyrl._core.sim.engines.atari_frames import has_slow_frames, with_quick_frames
from whyrl._core.sim.engines.base import Engine, Preparation
from whyrl._core.sim.gym_lanes import Lane
from whyrl._core.sim.rng import layers

if TYPE_CHECKING:
    from whyrl._core.sim.env_factory import EnvFactory
    from whyrl._core.sim.ways import Way, WayMaker

_FRAME_SECONDS = 130e-6
_RESTORE_SECONDS = 0.9e-3
_COMPARED_FRAMES = 400
_SMALL_SCREEN = (84, 84)
_STATE = "the emulator's own state"
_STICKINESS = "repeat_action_probability"


class Atari(Engine):
    stock_packages = ("ale_py.", __name__)

    def recognises(self, env: gym.Env) -> bool:
        module = sys.modules.get("ale_py.env")
        return module is not None and isinstance(env.unwrapped, module.AtariEnv)

    def action_names(self, env: gym.Env) -> list[str]:
        core: Any = env.unwrapped
        return core.get_action_meanings() if isinstance(core.action_space, gym.spaces.Discrete) else []

    def register(self, env_id: str) -> None:
        named = env_id.startswith("ALE/") or env_id.endswith(("NoFrameskip-v4", "NoFrameskip-v0"))
        if named or importlib.util.find_spec("ale_py"):
            import_emulator()

    def prepare(self, env_factory: "EnvFactory", agent_sees: tuple[int, ...]) -> Preparation:
        done = Preparation()
        shown = env_factory.layout.shape
        if agent_sees[1:] == _SMALL_SCREEN and _SMALL_SCREEN not in (shown[:2], shown[1:]):
            import_extra("cv2", "atari")
            if _frames_per_step(env_factory.first) > 1:
                done.warnings.append(
                    "This game skips frames itself, and AtariWrapper skips four times as many. Unless the agent was "
                    "trained so, give the id that ends in NoFrameskip-v4."
                )
            env_factory.wrap(AtariWrapper)
            done.substitutions.append(
                "The agent sees 84×84 pixels, so Stable-Baselines3's AtariWrapper was applied with its defaults."
            )
        if _ends_with_a_life(env_factory.first):
            done.substitutions.append(
                "The wrappers end an episode with a lost life, so each is a new game's first life."
            )
        done.changes_score = _changes_the_score(env_factory.first)
        before = _sticky_play(env_factory.first)
        env_factory.wrap(_restorable)
        if before and before != _memory_in_play(env_factory.first):  # A few games press buttons within their reset.
            done.warnings.append(
                "In this game, a seed gives other sticky actions here than in your own script, so episodes do not "
                f"replay there. They do with --env-kwargs {_STICKINESS}=0."
            )
        return done

    def ways(self, maker: "WayMaker") -> Iterator["Way"]:
        if has_slow_frames(maker.env):
            make = partial(with_quick_frames, maker.env_factory.clone)
            yield maker.by_snapshot("atari", f"{_STATE}, with quicker wrappers", AtariState(), _RESTORE_SECONDS, make)
        yield maker.by_snapshot("atari", _STATE, AtariState(), _RESTORE_SECONDS)
        yield from maker.by_replay()

    def cloner(self, env: gym.Env) -> Callable[[], gym.Env]:
        """A deep copy or a pickle would rebuild the game from its constructor's arguments."""
        emulator, power_on, actions = handles = _handles(env)
        blueprint = fields.blueprint(env, handles)
        state = emulator.cloneState()
        game = env.unwrapped._game  # type: ignore[attr-defined]
        most_frames = emulator.getInt("max_num_frames_per_episode")

        def assemble() -> gym.Env:
            ale_py = import_emulator()
            other = ale_py.ALEInterface()
            other.setFloat(_STICKINESS, 0.0)
            other.setInt("max_num_frames_per_episode", most_frames)
            other.loadROM(ale_py.roms.get_rom_path(game))
            other.restoreState(state)
            return fields.twin(*blueprint, [other, power_on, copy.copy(actions)])

        return assemble

    def step_seconds(self, env: gym.Env) -> float:
        return _frames_per_step(env) * _FRAME_SECONDS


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


def _restorable(env: gym.Env) -> gym.Env:
    core: Any = env.unwrapped
    if not isinstance(core.ale, Console):
        core.ale = Console(core.ale, import_emulator().roms.get_rom_path(core._game))
    return _NewGame(env) if _ends_with_a_life(env) else env


def _sticky_play(env: gym.Env) -> bytes | None:
    """None where the emulator does no sticking that `Console` would take over."""
    return _memory_in_play(env) if env.unwrapped.ale.getFloat(_STICKINESS) else None  # type: ignore[attr-defined]


def _memory_in_play(env: gym.Env) -> bytes:
    core: Any = env.unwrapped
    core.reset(seed=0)
    actions = itertools.cycle(core.ale.getMinimalActionSet())
    shown = []
    for action in itertools.islice(actions, _COMPARED_FRAMES):
        core.ale.act(action)
        shown.append(core.ale.getRAM().tobytes())
    return b"".join(shown)


def _ends_with_a_life(env: gym.Env) -> bool:
    return any(isinstance(layer, EpisodicLifeEnv) for layer in layers(env))


def _changes_the_score(env: gym.Env) -> bool:
    """Training logs hold whole games' real scores, whatever the wrappers show."""
    return any(isinstance(layer, ClipRewardEnv | EpisodicLifeEnv) for layer in layers(env))


def _frames_per_step(env: gym.Env) -> int:
    skips = [getattr(layer, name, 1) for layer in layers(env) for name in ("_frameskip", "frame_skip", "_skip")]
    return int(np.prod([np.mean(skip) for skip in skips]))


def _handles(env: gym.Env) -> list[Any]:
    core: Any = env.unwrapped
    return [core.ale.emulator, core.ale.power_on, core._action_set]


class AtariState:
    replays = False

    def save(self, lane: Lane) -> tuple[Any, fields.Fields]:
        handles = _handles(lane.env)
        return handles[0].cloneState(), fields.Fields.of(lane.env, handles)

    def load(self, saved: tuple[Any, fields.Fields], lane: Lane, observation: np.ndarray) -> int:
        handles = _handles(lane.env)
        handles[0].restoreState(saved[0])
        saved[1].put(layers(lane.env), handles)
        return 0
