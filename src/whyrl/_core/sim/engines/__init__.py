"""One object for each physics engine or emulator. To add one, write a subclass of `Engine` and list it here."""

import gymnasium as gym

from whyrl._core.sim.engines import atari, base, box2d, classic, highway, mujoco

ENGINES: list[base.Engine] = [
    mujoco.Mujoco(),
    mujoco.BuiltOnMujoco(),
    atari.Atari(),
    box2d.Box2D(),
    classic.Classic(),
    highway.Highway(),
]
_GENERIC = base.Engine()


def engine_of(env: gym.Env) -> base.Engine:
    """The first engine that recognises `env`, or else the one for any Gymnasium environment."""
    return next((engine for engine in ENGINES if engine.recognises(env)), _GENERIC)
