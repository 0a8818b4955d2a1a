"""Explain trained reinforcement-learning agents, and check every explanation against the simulator.

task = whyrl.load(agent, env)
result = whyrl.explain(task, episodes=5, seed=0)
result.save("out")
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from whyrl._core.errors import InputError

if _typing.TYPE_CHECKING:
    from whyrl._core.agents.foreign import Policy
    from whyrl._core.importance.methods import load_explainer
    from whyrl._core.workflows.attack import attack
    from whyrl._core.workflows.calibrate import SafetyMargin, calibrate
    from whyrl._core.workflows.check import check
    from whyrl._core.workflows.compare import compare
    from whyrl._core.workflows.diagnose import diagnose
    from whyrl._core.workflows.diff import diff
    from whyrl._core.workflows.explain import demo, explain
    from whyrl._core.workflows.fit import fit
    from whyrl._core.workflows.load import load
    from whyrl._core.workflows.read import read
    from whyrl._core.workflows.repair import repair
    from whyrl._core.workflows.sweep import sweep
    from whyrl._core.workflows.train import train
    from whyrl._core.workflows.why import why
    from whyrl._core.workflows.why_map import why_map

__all__ = [
    "InputError",
    "Policy",
    "SafetyMargin",
    "attack",
    "calibrate",
    "check",
    "compare",
    "demo",
    "diagnose",
    "diff",
    "explain",
    "fit",
    "load",
    "load_explainer",
    "read",
    "repair",
    "sweep",
    "train",
    "why",
    "why_map",
]

# The command registers the environments only once it has work: Gymnasium would double the time of `--help`.
if not _sys.argv[0].endswith(("/bin/whyrl", "\\Scripts\\whyrl")):
    _importlib.import_module("whyrl._core.sim.registration")

# Imported on first use, since PyTorch takes seconds. Any other function lives in the workflow of its own name.
_MODULES = {
    "Policy": "agents.foreign",
    "SafetyMargin": "workflows.calibrate",
    "demo": "workflows.explain",
    "load_explainer": "importance.methods",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in __all__:
        raise AttributeError(f"module 'whyrl' has no attribute {name!r}")
    return getattr(_importlib.import_module(f"whyrl._core.{_MODULES.get(name, f'workflows.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
