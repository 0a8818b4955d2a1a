"""Runs an ONNX file, whose inputs are the observation, then perhaps a mask of legal actions and a recurrent state."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from whyrl._core.agents.foreign import Memory, Network
from whyrl._core.agents.outputs import Outputs
from whyrl._core.costs import network_seconds
from whyrl._core.errors import InputError, import_extra
from whyrl._core.layout import Layout
from whyrl._core.storage import reading, refuse_oversized

MAX_BYTES = 2**30
_MOST_STATE_NUMBERS = 2**20
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")  # The key of a protobuf entry, and its value's length.
_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}  # The others are named as in NumPy.


class OnnxFile:
    def __init__(self, path: Path) -> None:
        onnxruntime = import_extra("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # Its errors are raised as well.
        with reading(path, "an ONNX model"):
            refuse_oversized(path, path.stat().st_size, MAX_BYTES)
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self.files = (path, *_external_weights(path))
        self._weights = sum(file.stat().st_size for file in self.files) // 4

    def network(self, layout: Layout) -> Network:
        inputs = {one.name: one for one in self._session.get_inputs()}
        # A Dict observation's entries go to the inputs of the same names, and a Tuple's to the first ones.
        seeing = list(layout.parts) if layout.kind == "dict" else list(inputs)[: len(layout.parts) or 1]
        if missing := [key for key in seeing if key not in inputs]:
            raise InputError(
                f"The ONNX model has no input for the observation's {missing[0]!r}, only {', '.join(inputs)}. "
                "Export it with input_names that match."
            )
        masks = [name for name in inputs if name not in seeing and "mask" in name.lower()]
        states = [name for name in inputs if name not in (*seeing, *masks)]
        if len(states) >= len(self._session.get_outputs()):
            raise InputError(
                f"The ONNX model's inputs {', '.join(states)} are neither the observation, nor a mask, nor a state "
                "that it gives back after the action. Export it without them."
            )
        names = [one.name for one in self._session.get_outputs()]
        next_states = [re.sub(r"_in$", "_out", name) for name in states]  # As ML-Agents names them.
        if not set(next_states) <= set(names):
            next_states = names[len(names) - len(states) :]
        shapes = {name: [size if isinstance(size, int) else 1 for size in one.shape] for name, one in inputs.items()}
        dtypes = {name: _DTYPES.get(one.type, one.type.removeprefix("tensor(")[:-1]) for name, one in inputs.items()}
        if any(np.prod(shapes[name], dtype=float) > _MOST_STATE_NUMBERS for name in states):
            raise InputError(f"The ONNX model's state has over {_MOST_STATE_NUMBERS:,} numbers. Check the file.")
        # A state's batch axis may be anywhere, so a recurrent model runs one lane at a time.
        batched = not states and all(one.shape and not isinstance(one.shape[0], int) for one in inputs.values())

        def run(observations: Any, memory: Memory, legal: np.ndarray | None) -> tuple[Outputs, Memory]:
            entries = (
                observations.values() if layout.kind == "dict" else observations if layout.parts else [observations]
            )
            feed = dict(zip(seeing, entries, strict=True))
            lanes = len(feed[seeing[0]])
            feed |= {name: np.ones((lanes, shapes[name][-1])) if legal is None else legal for name in masks}
            feed |= {name: part[0] for name, part in zip(states, memory, strict=True)}
            # A model exported from one observation has no batch axis.
            feed = {name: value[0] if value.ndim > len(shapes[name]) else value for name, value in feed.items()}
            outputs = self._session.run(None, {name: np.asarray(value, dtypes[name]) for name, value in feed.items()})
            named = dict(zip(names, outputs, strict=True))
            return named, [named.pop(name) for name in next_states]

        blanks = [np.zeros(shapes[name], dtypes[name]) for name in states]
        return Network(run, blanks, batched, network_seconds(self._weights))


def _external_weights(model: Path) -> list[Path]:
    """The files in its folder that its tensors name as their location."""
    content = model.read_bytes()
    names = {content[found.end() : found.end() + found[1][0]] for found in _LOCATION.finditer(content)}
    places = (Path(name.decode(errors="replace")) for name in sorted(names))
    inside = (model.parent / place for place in places if not place.is_absolute() and ".." not in place.parts)
    return [file for file in inside if os.path.isfile(file)]  # noqa: PTH113
