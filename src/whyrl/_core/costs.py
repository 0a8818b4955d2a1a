"""Nominal running times. Default budgets come from these and never from a clock, so a seed fixes the numbers."""

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_SECONDS_PER_CALL = 0.35e-6
_SECONDS_PER_WEIGHT = 3.5e-11


def nominal_seconds(work: Callable[[], object]) -> float:
    """Run `work` once and price it by the number of function calls that it makes."""
    calls = 0

    def count(frame: FrameType, event: str, argument: object) -> None:
        nonlocal calls
        calls += event in ("call", "c_call")

    profiler = sys.getprofile()
    collecting = gc.isenabled()
    gc.disable()  # A collection would add the calls of other objects' finalisers.
    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        if collecting:
            gc.enable()
    return calls * _SECONDS_PER_CALL


def network_seconds(weights: int) -> float:
    """One row of a large batch through a dense network."""
    return 0.8e-6 + weights * _SECONDS_PER_WEIGHT


def convolution_products(module: Any, run: Callable[[], object]) -> int:
    """The multiplications in a module's convolutions, which use each weight many times. `run` gives it one row."""
    import torch

    counts: list[int] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: counts.append(output.numel() * layer.weight[0].numel()))
        for layer in module.modules()
        if isinstance(layer, torch.nn.Conv2d)
    ]
    try:
        if hooks:
            run()
    finally:
        for hook in hooks:
            hook.remove()
    return sum(counts)
