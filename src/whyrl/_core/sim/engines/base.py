"""What whyrl does with any Gymnasium environment. An engine overrides only what is particular to it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from whyrl._core.failure import Termination
from whyrl._core.sim import copying
from whyrl._core.sim.batch_step import BatchStep
from whyrl._core.sim.stock_parts import Reader
from whyrl._core.sim.traits import traits_of

if TYPE_CHECKING:
    from whyrl._core.sim.env_factory import EnvFactory
    from whyrl._core.sim.ways import Way, WayMaker


class NoPicture(Exception):
    """Says why there are no frames."""


@dataclass
class Preparation:
    """What an engine did to a newly opened environment."""

    substitutions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    changes_score: bool = False  # Whether returns here differ from those that training logs hold.


class Engine:
    """Holds no state. Its methods take the environment with all its wrappers."""

    lanes = 64  # The most instances that step side by side.
    stock_packages: tuple[str, ...] = ()  # Modules that are known to hide no randomness.
    extras: Mapping[str, str] = {}  # For a package of environments, whyrl's extra that installs what it needs.
    scaled_factors: tuple[str, ...] = ()  # Those of "mass" and "friction" that `scale` applies.
    renders_slowly = False
    hides_state = False  # Whether its stock observations leave out things that the agent will meet.

    def recognises(self, env: gym.Env) -> bool:
        """Must not import an optional package."""
        return True

    def register(self, env_id: str) -> None:
        """Called for an id that Gymnasium does not know, to import whatever would register it."""

    def prepare(self, env_factory: "EnvFactory", agent_sees: tuple[int, ...]) -> Preparation:
        """Wraps a newly opened environment where it needs that."""
        return Preparation()

    def ways(self, maker: "WayMaker") -> Iterator["Way"]:
        """The ways to restore, fastest first. The self-check takes the first that proves exact."""
        yield from maker.by_own_state()
        yield from maker.by_copy()
        yield from maker.by_replay()

    def batch_step(self, env: gym.Env) -> BatchStep | None:
        """A quicker way to step many bare instances than one by one."""
        return traits_of(env).batch_step

    def cloner(self, env: gym.Env) -> Callable[[], gym.Env]:
        """A function that makes instances like `env`, and that can be pickled."""
        return copying.cloner(env)

    def step_seconds(self, env: gym.Env) -> float:
        """The nominal time that a step spends in compiled code, which counting Python calls cannot see."""
        return 0.0

    def scaled_attributes(self, env: gym.Env, factor: str) -> tuple[str, ...]:
        """The bare environment's attributes that a factor of "mass" or "friction" multiplies."""
        return (factor,) if isinstance(getattr(env.unwrapped, factor, None), Real) else ()

    def scale(self, env: gym.Env, factors: Mapping[str, float]) -> None:
        """Applies those of `scaled_factors` that are given."""

    def scaled_values(self, env: gym.Env, factor: str) -> np.ndarray:
        """A copy of what `scale` multiplies by this factor."""
        return np.zeros(0)

    def refresh(self, env: gym.Env, changed: Collection[str]) -> None:
        """Works out again whatever depends on these attributes, which have just been set."""

    def observation_names(self, env: gym.Env) -> list[str]:
        """Of a stock environment's own observation."""
        return []

    def action_names(self, env: gym.Env) -> list[str]:
        """Of a stock environment's Discrete actions, or of the entries of its Box."""
        return []

    def termination(self, env: gym.Env) -> Termination | None:
        """What it means when a failed episode of a stock environment terminates."""
        return None

    def reward_parts(self, env: gym.Env) -> Reader | None:
        """What splits a stock environment's own reward."""
        return None

    def place(self, env: gym.Env, observation: np.ndarray) -> None:
        """Puts `env` into the state that an observation shows. A trial decides whether this is trusted."""
        core: Any = env.unwrapped
        if hasattr(core, "set_state"):
            core.set_state(observation)
        elif isinstance(core.observation_space, gym.spaces.Discrete) and hasattr(core, "s"):
            core.s = int(observation)
        else:
            state = self._state_shown(env, observation)
            core.state = state.astype(np.asarray(core.state).dtype).reshape(np.shape(core.state))

    def impossible(self, env: gym.Env, observation: np.ndarray) -> str | None:
        """Why no state shows this observation, though it lies in the space."""
        return None

    def offscreen_variables(self) -> dict[str, str]:
        """Environment variables that rendering needs on Linux without a screen. May raise NoPicture."""
        return {}

    def set_up_rendering(self, env: gym.Env, size: tuple[int, int]) -> None:
        """Before the first frame. `size` is the width and height that a report shows."""

    def _state_shown(self, env: gym.Env, observation: np.ndarray) -> np.ndarray:
        """The value of the attribute `state` that gives this observation."""
        return observation
