"""The explainers by name: fitting one, and opening a saved one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

import torch
from pydantic import TypeAdapter
from safetensors.torch import load as safetensors_load

from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.folders import finish_writing
from whyrl._core.importance.branch import Branch, Measured
from whyrl._core.importance.controls import Entropy, Position, Random
from whyrl._core.importance.edge import Edge
from whyrl._core.importance.explainer import DESCRIPTION_FILE, FORMAT, WEIGHTS_FILE, Description, Explainer, Options
from whyrl._core.importance.function import FunctionExplainer, ScoreFunction
from whyrl._core.importance.lazy import Lazy
from whyrl._core.importance.statemask import ForwardStateMask, PpoMask, Rice, StateMask
from whyrl._core.importance.value import Value
from whyrl._core.networks import one_thread
from whyrl._core.records import EffectSettings, Training
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.recording import Trajectory
from whyrl._core.rollout.task import Task
from whyrl._core.seeds import seeded_globals
from whyrl._core.storage import PathLike, read_limited, read_versioned, reading

METHODS: dict[str, type[Explainer]] = {
    "branch": Branch,
    "statemask": StateMask,
    "statemask-forward": ForwardStateMask,
    "ppomask": PpoMask,
    "rice": Rice,
    "edge": Edge,
    "value": Value,
    "lazy": Lazy,
    "entropy": Entropy,
    "random": Random,
    "position": Position,
}

_MAX_DESCRIPTION_BYTES = 16 * 2**20
_MAX_WEIGHTS_BYTES = 2**30


def default_method(task: Task) -> str:
    return "branch" if task.world.can_restore else "statemask"


def require_known(name: str) -> type[Explainer]:
    if name not in METHODS:
        raise InputError(
            f"Unknown method {name!r}.{did_you_mean(name, METHODS)} "
            f"Give one of {', '.join(METHODS)}, the folder of a saved explainer, or your own module:function."
        )
    return METHODS[name]


def require_suitable(name: str, task: Task, options: Options) -> None:
    """Refuse a mismatch before any work."""
    method = require_known(name)
    for option in fields(options):
        if getattr(options, option.name) is not None and option.name not in method._options:
            takers = [other for other, kind in METHODS.items() if option.name in kind._options]
            raise InputError(f"{name} takes no {option.name}. That is a setting of {' and '.join(takers)}.")
    if lack := method._lacks(task):
        working = [other for other, kind in METHODS.items() if not kind._lacks(task)]
        raise InputError(f"{name} {lack}. These methods work here: {', '.join(working)}.")


def fit_method(name: str, manager: RolloutManager, settings: EffectSettings, options: Options) -> Explainer:
    before = manager.budget.spent
    with _fitting(name, manager):
        explainer = METHODS[name](_description(name, manager.task, settings), manager.task)
        training = explainer._fit(manager, options)
    return _with_training(explainer, replace(training, steps=manager.budget.spent - before))


def fit_to_episodes(
    name: str, task: Task, settings: EffectSettings, seed: int, episodes: Iterable[Trajectory]
) -> Explainer:
    """Without a simulator."""
    with seeded_globals(seed, "fit", name), torch.enable_grad(), one_thread():
        explainer = METHODS[name](_description(name, task, settings), task)
        return _with_training(explainer, explainer._fit_to_log(episodes, seed))


def function_explainer(function: ScoreFunction, task: Task, settings: EffectSettings) -> Explainer:
    return FunctionExplainer(_description(function.name, task, settings), function)


def branch_fitted_to(
    manager: RolloutManager, settings: EffectSettings, private: list[Measured], reported: Measured | None, steps: int
) -> Explainer:
    """To effects that are measured already: in private episodes, for so many `steps`, and perhaps in reported ones."""
    with _fitting("branch", manager):
        explainer = Branch(_description("branch", manager.task, settings), manager.task)
        figures = explainer._fit_to(private + ([reported] if reported else [])).figures
    borrowed = {"reported_states": len(reported[0])} if reported else {}
    return _with_training(explainer, Training(steps, figures | borrowed))


@contextmanager
def _fitting(name: str, manager: RolloutManager) -> Iterator[None]:
    manager.budget.announce(f"Fitting {name}")
    with seeded_globals(manager.seed, "fit", name), torch.enable_grad():
        yield


def _description(name: str, task: Task, settings: EffectSettings) -> Description:
    return Description(name, *task.names, task.layout, settings, Training(), None, task.agent.memory_size > 0)


def _with_training(explainer: Explainer, training: Training) -> Explainer:
    if not all(weights.isfinite().all() for weights in explainer._network.parameters()):
        raise InputError(
            f"Fitting {explainer.method} diverged: its weights are not finite. Try another --seed or --method."
        )
    explainer._description = replace(explainer._description, training=training)
    return explainer


def load_explainer(folder: PathLike, task: Task | None = None) -> Explainer:
    """Open an explainer that `Explainer.save` or `whyrl explain` wrote.

    `value`, `lazy` and `entropy` may read the agent's own networks, and then need the `task` to score anything.
    """
    path, weights_path = (Path(folder).expanduser() / name for name in (DESCRIPTION_FILE, WEIGHTS_FILE))
    finish_writing(path.parent)
    with reading(path, "a saved explainer"):
        description = TypeAdapter(Description).validate_python(read_versioned(path, FORMAT, _MAX_DESCRIPTION_BYTES))
    with reading(weights_path, "this explainer's weights"), seeded_globals("load"):
        weights = safetensors_load(read_limited(weights_path, _MAX_WEIGHTS_BYTES))
        with torch.device("meta"):  # Sizes come from the file, so nothing is allocated until the weights agree.
            explainer = require_known(description.method)(description, task)
        explainer._network.load_state_dict(weights, assign=True)
    return explainer
