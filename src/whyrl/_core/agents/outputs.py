"""Works out which of a network's outputs is its action, and what stands between that and the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch

from whyrl._core.actions import ActionSet
from whyrl._core.errors import InputError

Outputs = dict[str, np.ndarray]  # By name, or by position where they have none.
ActionScale = Literal["none", "clip", "rescale", "tanh"]
Kind = Literal["actions", "scores", "probabilities", "gaussian"]

_NO_ACTION = re.compile(r"value|log_?p|std|sigma|scale|version|memory|shape|state|recurrent|entropy|^vf?$", re.I)
_ACTION = re.compile(r"action|logits|probs|^mu$|mean|^act$", re.I)
_ROUNDING = 1e-4


def flattened(answer: Any, name: str = "") -> Outputs:
    """Networks often give a deviation, a value or a state too, in tuples or a dict."""
    if isinstance(answer, torch.distributions.Distribution):
        answer = answer.logits if isinstance(answer, torch.distributions.Categorical) else answer.mode
    if isinstance(answer, Mapping):
        parts = dict(answer)
    elif isinstance(answer, tuple | list) and not _is_one_array(answer):
        parts = dict(zip(getattr(answer, "_fields", range(len(answer))), answer, strict=True))
    else:
        return {} if answer is None else {name or "0": as_array(answer)}
    nested = (flattened(part, f"{name}.{key}" if name else str(key)) for key, part in parts.items())
    return {key: output for outputs in nested for key, output in outputs.items()}


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _is_one_array(answer: tuple[Any, ...] | list[Any]) -> bool:
    """Plain numbers are the entries of one action, and a list of arrays holds a row for each lane."""
    plain = (int, float, np.generic, *((list, np.ndarray) if isinstance(answer, list) else ()))
    return all(isinstance(entry, plain) or getattr(entry, "shape", None) == () for entry in answer)


@dataclass(frozen=True)
class Head:
    """The output that is played."""

    name: str
    kind: Kind
    others: tuple[str, ...]  # That could be the action just as well.


def find_head(outputs: Outputs, actions: ActionSet, asked: str | None, samples: bool) -> Head:
    """`outputs` are for one observation."""
    kinds = {name: kind for name, output in outputs.items() if (kind := _kind(output, actions))}
    listed = ", ".join(f"{name} of shape {output.shape}" for name, output in outputs.items()) or "none"
    if asked is not None:
        name = dict(zip(map(str, range(len(outputs))), outputs, strict=True)).get(asked, asked)
        name = asked if asked in outputs else name
        if name not in kinds:
            raise InputError(f"The agent's output {asked!r} is no action of {actions.layout}. Its outputs: {listed}.")
        return Head(name, kinds[name], ())
    if len(outputs) == 1 and not kinds:  # Its first action gets the message that says what is wrong with it.
        return Head(next(iter(outputs)), "actions", ())
    named = [name for name in kinds if not _NO_ACTION.search(name)]
    labelled = [name for name in named if _ACTION.search(name)]
    if not (candidates := labelled or named or list(kinds)[: len(outputs) == 1]):
        raise InputError(
            f"None of the agent's outputs is an action of {actions.layout}, or a score for each one. Its outputs: "
            f"{listed}. Check --env, or name one with --output."
        )

    def rank(name: str) -> tuple[bool, bool]:
        return samples and kinds[name] == "actions", ("deterministic" in name) == samples

    first, *others = sorted(candidates, key=rank)
    rivals = [name for name in others if not labelled and not np.array_equal(outputs[name], outputs[first])]
    return Head(first, kinds[first], tuple(rivals))


def _kind(output: np.ndarray, actions: ActionSet) -> Kind | None:
    if output.dtype.kind not in "biuf":
        return None
    if actions.continuous:
        kinds: dict[int, Kind] = {actions.width: "actions", 2 * actions.width: "gaussian"}
        return kinds.get(output.size)
    sizes = actions.layout.sizes
    if output.size == sum(sizes) > actions.width:
        totals = np.add.reduceat(output.ravel().astype(float), np.cumsum([0, *sizes[:-1]]))
        return "probabilities" if output.min() >= 0 and np.allclose(totals, 1, atol=_ROUNDING) else "scores"
    return "actions" if output.size == actions.width and not (output.astype(float) % 1).any() else None


def require_action_scale(scale: Any, actions: ActionSet) -> None:
    if scale not in (None, *get_args(ActionScale)):
        raise InputError(f"action_scale is one of {', '.join(get_args(ActionScale))}, not {scale!r}.")
    if scale not in (None, "none") and not actions.continuous:
        raise InputError(f"action_scale is for continuous actions, and these are {actions.layout}. Drop it.")


def scaled(outputs: np.ndarray, scale: ActionScale | None, actions: ActionSet) -> np.ndarray:
    """`rescale` maps −1 to 1 onto the bounds, and `tanh` squashes before that."""
    if scale in (None, "none"):
        return outputs
    flat = actions.checked(outputs).reshape(len(outputs), -1)
    if scale == "clip":
        return flat.clip(actions.low, actions.high)
    unit = np.tanh(flat) if scale == "tanh" else flat.clip(-1, 1)
    return actions.low + (unit + 1) / 2 * (actions.high - actions.low)
