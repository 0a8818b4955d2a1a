"""What networks from other libraries share. A format of one says only how to run it."""

from abc import abstractmethod
from functools import partial
from typing import cast

from whyrl._core.actions import ActionSet
from whyrl._core.agents.agent import Agent
from whyrl._core.agents.foreign import ForeignAgent, Network
from whyrl._core.agents.origin import Setup, Variant
from whyrl._core.agents.outputs import Head, require_action_scale
from whyrl._core.agents.stateful import StatefulAgent
from whyrl._core.layout import Layout
from whyrl._core.loading.formats.base import (
    AgentFormat,
    BuildOptions,
    Built,
    first_observation,
    sampling_variant,
    scale_variants,
)
from whyrl._core.sim.env_factory import EnvFactory

_UNSCALED = (
    "The network's actions stop at ±1, which are not the environment's bounds, as with an exported SAC or TD3 actor. "
    "Give --action-scale rescale to map them onto the bounds, or --action-scale none if they are meant as they are."
)


class ForeignFormat(AgentFormat):
    @abstractmethod
    def network(self, layout: Layout) -> Network:
        """For observations of this layout."""

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        network = self.network(env_factory.layout)
        normalizer = options.read_normalizer()
        actions = ActionSet(env_factory.first.action_space)
        example = first_observation(env_factory)
        require_action_scale(options.action_scale, actions)
        how = normalizer, options.stochastic, options.output, options.action_scale
        build = partial(ForeignAgent, network, env_factory.layout, actions, example, *how)
        agent: Agent = build() if network.source is None else StatefulAgent(network.source, build)
        inner = cast(ForeignAgent, agent.inner if isinstance(agent, StatefulAgent) else agent)
        head = inner.head
        is_unscaled = options.action_scale is None and inner.stops_at_one
        variants = [Variant(f"its action is the output {name}", "output", name, True) for name in head.others]
        variants += scale_variants(options, actions, suspected=is_unscaled or bool(head.others))
        variants += [sampling_variant(options)] if head.kind in ("scores", "probabilities") else []
        variants += [Variant("it was not trained with these statistics", "normalization", "none")] if normalizer else []
        return Built(agent, Setup(_readings(head), None, tuple(variants)), (_UNSCALED,) * is_unscaled)


def _readings(head: Head) -> tuple[str, ...]:
    readings = []
    if head.others:
        others = " or ".join(head.others)
        readings.append(f"The network's output {head.name} is played. If its action is {others}, give --output.")
    if head.kind == "gaussian":
        readings.append("The output is twice as long as an action, so its first half is taken as the mean.")
    return tuple(readings)
