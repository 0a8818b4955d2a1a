"""Refuses an agent whose spaces are not the environment's."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from whyrl._core.agents.saved import Sb3Parts
from whyrl._core.errors import InputError
from whyrl._core.layout import Layout

_REMEDY = "Check --env, and apply the wrappers that the agent was trained under."


def require_matching_spaces(parts: Sb3Parts, observations: spaces.Space, actions: spaces.Space) -> None:
    expected, given = Layout.of(parts.policy.observation_space), Layout.of(observations)
    stacked = given
    if (frames := parts.origin.frame_stack) > 1 and given.shape:
        stacked = replace(given, shape=(*given.shape[:-1], frames * given.shape[-1]))
    if not _fits(parts.policy.observation_space, stacked):
        raise spaces_differ(expected, given)
    require_matching_actions(parts.policy.action_space, actions)
    for key, shape in parts.normalizer.shapes().items() if parts.normalizer else ():
        if shape not in [layout.parts.get(key, layout).shape for layout in (given, stacked)] or bool(key) != bool(
            given.parts
        ):
            raise InputError(
                f"The normalisation statistics have shape {shape}, but the observations are {given}. "
                "They belong to another agent."
            )


def spaces_differ(expected: Layout, given: Layout) -> InputError:
    return InputError(
        f"The observation spaces differ: the agent takes {expected}, the environment gives {given}. {_REMEDY}"
    )


def require_matching_actions(own: spaces.Space, actions: spaces.Space) -> None:
    if Layout.of(own) != Layout.of(actions):
        raise InputError(
            f"The action spaces differ: the agent gives {Layout.of(own)}, "
            f"the environment takes {Layout.of(actions)}. {_REMEDY}"
        )
    if isinstance(own, spaces.Box) and isinstance(actions, spaces.Box):
        bounds = np.array([[own.low, own.high], [actions.low, actions.high]])
        if not np.allclose(bounds[0], bounds[1], rtol=1e-3):
            raise InputError(f"The action bounds differ: the agent's are {own}, the environment's {actions}. {_REMEDY}")


def _fits(expected: spaces.Space, given: Layout) -> bool:
    if isinstance(expected, spaces.Dict):
        return expected.keys() == given.parts.keys() and all(_fits(expected[key], given.parts[key]) for key in expected)
    channels_first = replace(given, shape=(*given.shape[-1:], *given.shape[:-1]))
    return Layout.of(expected) in ((given, channels_first) if is_image_space(expected) else (given,))
