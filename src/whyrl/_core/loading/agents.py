"""Finds the format of whatever the user gave as an agent."""

import os
from typing import Any

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from whyrl._core.agents.agent import Agent
from whyrl._core.agents.foreign import Policy
from whyrl._core.agents.sb3_spaces import require_matching_actions, spaces_differ
from whyrl._core.catalog.agent_specs import CATALOG
from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.folders import finish_writing
from whyrl._core.loading.formats import registry
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Given, not_an_agent
from whyrl._core.loading.imports import import_attribute, names_attribute
from whyrl._core.rollout.task import Task


def read_agent(agent: Any, extractor: Any = None, base: Any = None, trust_code: bool = False) -> AgentFormat:
    """`extractor`, `base` and `trust_code` are as in `whyrl.load`."""
    given = Given(
        agent,
        registry.FORMATS,
        name=str(agent) if isinstance(agent, str | os.PathLike) else None,
        extractor=None if extractor is None else _extractor_class(extractor),
        base=None if base is None else lambda: read_agent(base, trust_code=trust_code),
        trusts_code=trust_code,
    )
    if given.path:
        finish_writing(given.path)
    found = given.format()
    if found is None:
        raise _unrecognized(given)
    return found.read(given)


def is_agent(name: str) -> bool:
    return Given(name, registry.FORMATS, name).format() is not None


def name_of(agent: Any) -> str:
    if isinstance(agent, Task):
        return agent.names[0]
    if isinstance(agent, Policy):
        return name_of(agent.function)
    return str(agent) if isinstance(agent, str | os.PathLike) else getattr(agent, "__name__", type(agent).__name__)


def companion(task: Task, other: Any) -> tuple[Agent, list[str]]:
    """A second agent in the task's environment, and the warnings from loading it."""
    if not isinstance(other, Task):
        found = read_agent(other)
        built = found.build(task.env_factory, BuildOptions())
        remedy = "Flags apply to the first agent alone, so in Python pass this one as a task from whyrl.load."
        return built.agent, [f"Of {name_of(other)}: {own} {remedy}" for own in (*found.warnings, *built.warnings)]
    if other.layout != task.layout:
        raise spaces_differ(other.layout, task.layout)
    require_matching_actions(other.actions.space, task.actions.space)
    return other.agent, [f"Of {name_of(other)}: {own}" for own in other.warnings if own not in task.warnings]


def _extractor_class(extractor: Any) -> type:
    extractor = import_attribute(extractor) if names_attribute(str(extractor)) else extractor
    if not (isinstance(extractor, type) and issubclass(extractor, BaseFeaturesExtractor)):
        raise InputError(f"extractor takes a subclass of BaseFeaturesExtractor, as module:Class, not {extractor!r}.")
    return extractor


def _unrecognized(given: Given) -> InputError:
    name = name_of(given.agent)
    if given.base:
        return InputError(f"base applies to the folder of a repaired function or module, and {name} is not one.")
    if given.extractor:
        return InputError(f"extractor applies to a saved Stable-Baselines3 agent, and {name} is not one.")
    if given.name is None:
        return not_an_agent(given.agent)
    return InputError(
        f"The agent {name!r} does not exist.{did_you_mean(name, CATALOG)} Give a Stable-Baselines3 zip, an RL Zoo run "
        "folder, an ONNX file, a folder from whyrl train, module:attribute, or a catalog name such as cartpole."
    )
