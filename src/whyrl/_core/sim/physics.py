"""Changes an environment: its mass and friction by a factor, or any constructor argument or attribute to a value."""

import inspect
import operator
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from whyrl._core.errors import InputError, did_you_mean, require_number
from whyrl._core.sim.engines import engine_of
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.sim.rng import layers

FACTORS = ("mass", "friction")
MAX_FACTOR = 1000


def require_factor(name: str, factor: object) -> None:
    require_number(name, factor, 0, MAX_FACTOR, above_low=name == "mass")


def scalable(env: gym.Env) -> list[str]:
    engine = engine_of(env)
    return [name for name in FACTORS if name in engine.scaled_factors or engine.scaled_attributes(env, name)]


def varied(env_factory: EnvFactory, factors: Mapping[str, float], values: Mapping[str, Any]) -> EnvFactory:
    core = env_factory.first.unwrapped
    settings = dict(values)
    for name, factor in factors.items():
        if name not in scalable(env_factory.first):
            raise InputError(
                f"This environment has no {name} that whyrl can scale. Give it a number as its attribute {name!r}, "
                "or change one of its own parameters with --env-kwargs, or in a sweep with --axis NAME=1,2,3."
            )
        scaled = engine_of(env_factory.first).scaled_attributes(env_factory.first, name)
        settings |= {attribute: factor * settings.get(attribute, getattr(core, attribute)) for attribute in scaled}
    # A constructor also works out whatever depends on its argument, which setting an attribute would not.
    arguments = {name: value for name, value in settings.items() if _takes(env_factory, name)}
    attributes = {name: value for name, value in settings.items() if name not in arguments}
    changed = env_factory.changed(arguments, partial(_edit, factors, attributes))
    engine = engine_of(changed.first)
    scaled_values = {name: engine.scaled_values(changed.first, name) for name in factors}
    changed.first.reset(seed=0)
    for name, before in scaled_values.items():
        if not np.array_equal(
            after := engine.scaled_values(changed.first, name), before
        ):  # As in domain randomisation.
            env_factory.first.reset(seed=0)
            if not np.allclose(after, factors[name] * engine.scaled_values(env_factory.first, name)):
                raise InputError(
                    f"The environment's reset overwrites the model's {name}, so whyrl cannot scale it. "
                    "Give the constructor an argument that scales it, and change that with --axis."
                )
    for name, value in attributes.items():
        if isinstance(value, Real | str) and getattr(*_holder(changed.first, name)) != value:
            raise InputError(f"The environment's reset overwrites {name!r}. Make it an argument of the constructor.")
    return changed


def _takes(env_factory: EnvFactory, name: str) -> bool:
    if env_factory.constructor is None:
        return False
    parameters = inspect.signature(env_factory.constructor).parameters
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return name in parameters or (passes_on and name in inspect.signature(type(env_factory.first.unwrapped)).parameters)


def _holder(env: gym.Env, path: str) -> tuple[Any, str]:
    """The object that holds a possibly dotted attribute, looking from the bare environment outwards."""
    owner, _, name = path.rpartition(".")
    for layer in reversed(layers(env)):
        try:
            operator.attrgetter(path)(layer)
        except AttributeError:
            continue
        return operator.attrgetter(owner)(layer) if owner else layer, name
    known = [name for name in vars(env.unwrapped) if not name.startswith("_")]
    raise InputError(
        f"{path!r} is neither an argument of the environment's constructor nor one of its attributes."
        f"{did_you_mean(path, known)} It has {', '.join(known[:30])}."
    )


def _edit(factors: Mapping[str, float], attributes: Mapping[str, Any], env: gym.Env) -> None:
    for path, value in attributes.items():
        setattr(*_holder(env, path), value)
    engine = engine_of(env)
    engine.refresh(env, attributes.keys())
    if factors:
        engine.scale(env, factors)
