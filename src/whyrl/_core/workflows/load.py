"""`whyrl.load`: an agent and an environment, in any of the forms that people have them, become a task."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from whyrl._core.agents.outputs import ActionScale
from whyrl._core.loading.agents import name_of, read_agent
from whyrl._core.loading.conditions import Conditions, under
from whyrl._core.loading.environments import EnvRequest
from whyrl._core.loading.formats.base import BuildOptions
from whyrl._core.loading.games import Players
from whyrl._core.loading.plain_arguments import plain_arguments
from whyrl._core.loading.tasks import make_task
from whyrl._core.rollout.task import Task
from whyrl._core.storage import PathLike


def load(
    agent: Any,
    env: Any = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    normalization: PathLike | None = None,
    stochastic: bool = False,
    output: str | int | None = None,
    action_scale: ActionScale | None = None,
    trust_code: bool = False,
    max_steps: int | None = None,
    parts: Any = None,
    signals: Any = None,
    extractor: Any = None,
    seat: int | str | None = None,
    opponent: Any = None,
    assets: PathLike | None = None,
    base: Any = None,
    mass: float = 1.0,
    friction: float = 1.0,
    axes: Mapping[str, Any] | None = None,
    delay: int = 0,
    action_noise: float = 0.0,
    observation_noise: float = 0.0,
    reset_options: Mapping[str, Any] | None = None,
    log: PathLike | None = None,
) -> Task:
    """Pair an agent with its environment.

    `agent` is a Stable-Baselines3 zip or RL Zoo folder, an ONNX file, a folder from `train` or `repair`, a catalog
    name, "module:attribute", a live model, a `torch.nn.Module`, a `Policy`, or a function from one observation to one
    action. `env` is a Gymnasium id, "module:factory", a factory or an instance; it is optional where the agent
    records it. `normalization` names a VecNormalize file that whyrl would not find by itself, `extractor` is the
    class of a zip's custom features extractor, and `max_steps` adds a time limit. `base` is the original function
    or module, if `agent` is its repair. A `normalization` of "none" applies no statistics.

    For a network of another library, `output` names the one that is its action, and `action_scale` is "clip",
    "rescale" from ±1 to the bounds, "tanh" and then rescale, or "none". `trust_code` allows a TorchScript file.

    `parts` splits the reward: keys of `info`, names for the entries of a vector reward, or a function from
    (observation, action, reward, next observation, info) to a dict of numbers. `signals` names, in the same way,
    quantities to show beside the reward.

    For a game with other players, `env` is a catalog game, "openspiel/NAME", a `pyspiel.Game`, or a PettingZoo or
    PySC2 environment. `seat` is the agent's player. `opponent` plays all others: an agent in any form,
    "random", "mcts:N", or a dict of those by seat. `assets` is the checkout that the two humanoid games need.

    `mass`, `friction`, `axes`, `delay`, `action_noise` and `observation_noise` take one value each, and give the task
    of that cell of a `sweep`. `reset_options` go to every reset.

    Without an environment, `log` supplies the spaces. The task then works only on logs, with unchecked answers.
    """
    arguments = dict(locals())
    conditions = Conditions(mass, friction, axes, delay, action_noise, observation_noise, reset_options)
    found = read_agent(agent, extractor, base, trust_code)
    request = EnvRequest(env, env_kwargs, max_steps, Players(seat, opponent, assets))
    options = BuildOptions(normalization, stochastic, None if output is None else str(output), action_scale)
    task = under(make_task(found, name_of(agent), request, options, parts, signals, log), conditions)
    task.load_arguments = plain_arguments(arguments)
    task.reload = partial(load, **arguments)
    return task
