"""highway-env. It is plain Python, so it is copied like any other environment, and only its names are known here."""

import importlib
import importlib.util
from typing import Any

import gymnasium as gym

from whyrl._core.sim.engines.base import Engine

_PACKAGE = "highway_env"


class Highway(Engine):
    stock_packages = (f"{_PACKAGE}.",)
    hides_state = True  # Only the nearest cars are shown.

    def recognises(self, env: gym.Env) -> bool:
        return any(kind.__module__.startswith(self.stock_packages) for kind in type(env.unwrapped).__mro__)

    def register(self, env_id: str) -> None:
        if importlib.util.find_spec(_PACKAGE):
            importlib.import_module(_PACKAGE)

    def observation_names(self, env: gym.Env) -> list[str]:
        observed = getattr(env.unwrapped, "observation_type", None)
        if observed is None or type(observed).__name__ != "KinematicObservation":
            return []
        vehicles = ["own", *(f"car {i}" for i in range(1, observed.vehicles_count))]
        return [f"{vehicle} {feature}" for vehicle in vehicles for feature in observed.features]

    def action_names(self, env: gym.Env) -> list[str]:
        core: Any = env.unwrapped
        actions = getattr(core.action_type, "actions", None)
        return [name.lower().replace("_", " ") for name in actions.values()] if isinstance(actions, dict) else []

    def offscreen_variables(self) -> dict[str, str]:
        return {"SDL_VIDEODRIVER": "offscreen"}  # Under "dummy" it draws only black.
