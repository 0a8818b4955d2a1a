"""Python that makes a task's environment without whyrl, for a page to show. Nothing here runs it."""

import gymnasium as gym

from whyrl._core.rollout.task import Task
from whyrl._core.sim.rng import layers

# Those that change neither the actions nor the rewards, or whose changes are already in the replayed actions.
_HARMLESS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "TimeFeatureWrapper", "FlattenObservation"),
    *("FrameStackObservation", "Delay", "ActionNoise", "ObservationNoise", "ResetOptions", "_KeepsInfo"),
    "LoggedResets",
)


def setup_code(task: Task) -> str:
    """Where plain Gymnasium cannot make it, a line for the user to fill in."""
    if task.world.start.saves_starts:
        return "env = ...  # Your environment. Its reset(seed) does not repeat, so it must be put into this start."
    recipe = task.origin.source.recipe
    spec = gym.registry.get(task.names[1]) if recipe.env_id else None
    has_physics = task.conditions.keys() & {"mass", "friction", "axes"}
    is_bare = all(type(wrapper).__name__ in _HARMLESS for wrapper in layers(task.env_factory.first)[:-1])
    if not (spec and is_bare) or has_physics:
        physics = ", with its physics changed as here" if has_physics else ""
        return f"env = ...  # Your environment{physics}."
    package = str(spec.entry_point).partition(".")[0]
    imports = ["import gymnasium as gym"] + [f"import {package}"] * (package.isidentifier() and package != "gymnasium")
    arguments = f", **{recipe.env_kwargs!r}" if recipe.env_kwargs else ""
    return "\n".join([*imports, f"env = gym.make({spec.id!r}{arguments})"])
