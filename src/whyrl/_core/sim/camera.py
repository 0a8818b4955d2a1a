"""Renders chosen steps of a recorded episode by playing it again, and only if it does play the same."""

import io
import math
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from whyrl._core.errors import brief
from whyrl._core.records import Frames
from whyrl._core.sim import rng
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.engines.base import Engine
from whyrl._core.sim.engines.base import NoPicture as NoPicture
from whyrl._core.sim.placing import Place
from whyrl._core.sim.traits import traits_of
from whyrl._core.sim.world import World

_SIZE = (360, 270)


class Camera:
    def __init__(self, world: World, env: gym.Env, slow: bool, has_time: Callable[[], bool]) -> None:
        self.slow = slow
        self._world = world
        self._env = env
        self._has_time = has_time

    def shoot(
        self,
        seed: int,
        actions: list[Any],
        rewards: np.ndarray,
        steps: Collection[int],
        reseed: tuple[int, int] | None = None,
        place: Place | None = None,
    ) -> Frames:
        """Frame t shows the state before action t. `reseed` is the step and key at which a branch was reseeded."""
        env = self._env
        images = {}
        env.reset(seed=seed)
        if place:
            place.apply(env)
        for step in range(max(steps) + 1):
            if not self._has_time():
                raise NoPicture("the time ran out")
            if step in steps:
                images[step] = _encoded(env.render())
            if reseed and step == reseed[0]:
                rng.redraw(env, reseed[1])
            if step < max(steps):
                reward = env.step(actions[step])[1]
                self._world.step_counter.steps += 1
                if not np.isclose(np.asarray(reward).sum(), rewards[step], rtol=1e-3, atol=1e-3):
                    raise NoPicture("the environment plays differently while it renders")
        return Frames.of(images, env.unwrapped.turns() if traits_of(env).turn_based else [])  # type: ignore[attr-defined]


def renders(world: World) -> bool:
    return "rgb_array" in world.env_factory.first.metadata.get("render_modes", ())


@contextmanager
def camera(world: World, has_time: Callable[[], bool] = lambda: True) -> Iterator[Camera]:
    """Raises NoPicture for anything that goes wrong inside: a renderer must not cost the user their result."""
    env_factory = world.env_factory
    if not renders(world):
        raise NoPicture("the environment has no rgb_array render mode")
    if not world.can_restore:
        raise NoPicture("the episodes cannot be played again")
    engine = engine_of(env_factory.first)
    try:
        with _offscreen(engine):
            env = env_factory.first if world.is_lone_instance else env_factory.another(rendering=True)
            core: Any = env.unwrapped
            mode = core.render_mode
            core.render_mode = "rgb_array"
            try:
                engine.set_up_rendering(env, _SIZE)
                yield Camera(world, env, engine.renders_slowly, has_time)
            finally:
                core.render_mode = mode
                if core is not env_factory.first.unwrapped:  # A factory may hand out one and the same instance.
                    env.close()
    except NoPicture:
        raise
    except Exception as error:
        raise NoPicture(f"rendering failed ({brief(error)})") from error


def _encoded(pixels: Any) -> bytes:
    if pixels is None:
        raise NoPicture('the environment drew nothing, so make it with render_mode="rgb_array"')
    image = Image.fromarray(np.asarray(pixels, np.uint8)).convert("RGB")
    file = io.BytesIO()
    if (zoom := min(_SIZE[0] // image.width, _SIZE[1] // image.height)) > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image = image.reduce(math.ceil(max(image.width / _SIZE[0], image.height / _SIZE[1])))
    image.save(file, "WEBP", quality=70, method=0)
    return file.getvalue()


@contextmanager
def _offscreen(engine: Engine) -> Iterator[None]:
    """On Linux without a screen, tells the renderers so, unless the user has."""
    drivers = {}
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        drivers = {name: "dummy" for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if name not in os.environ}
        drivers |= engine.offscreen_variables()
    os.environ.update(drivers)
    try:
        yield
    finally:
        for name in drivers:
            del os.environ[name]
