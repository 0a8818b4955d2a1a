"""Refuses an agent whose spaces are not the environment's."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from whyrl._core.agents.frame_stack import FrameStack, find_stack, fits, leaves
from whyrl._core.agents.normalizer import Normalizer
from whyrl._core.errors import InputError
from whyrl._core.layout import Layout

_REMEDY = "Check --env, and apply the wrappers that the agent was trained under."


def require_matching_spaces(
    policy: BasePolicy,
    normalizer: Normalizer | None,
    recorded_frames: int,
    observations: spaces.Space,
    actions: spaces.Space,
) -> FrameStack | None:
    """Returns the frame stack under which they match, if they need one."""
    expected = policy.observation_space
    given = leaves(observations)
    stack = find_stack(expected, observations, recorded_frames if recorded_frames > 1 else None)
    wanted = leaves(expected)
    if not (
        stack or (wanted.keys() == given.keys() and all(fits(wanted[key], Layout.of(given[key])) for key in given))
    ):
        raise spaces_differ(Layout.of(expected), Layout.of(observations))
    require_matching_actions(policy.action_space, actions)
    for key, shape in normalizer.shapes().items() if normalizer else ():
        if key not in given or shape not in (given[key].shape, stack and stack.stacked_shape(key)):
            raise InputError(
                f"The normalisation statistics have shape {shape}, but the observations are {Layout.of(observations)}. "
                "They belong to another agent."
            )
    return stack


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
