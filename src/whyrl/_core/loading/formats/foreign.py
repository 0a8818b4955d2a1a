"""What networks from other libraries share. A format of one says only how to run it."""

from abc import abstractmethod
from functools import partial

from whyrl._core.actions import ActionSet
from whyrl._core.agents.foreign import ForeignAgent, Network
from whyrl._core.agents.stateful import StatefulAgent
from whyrl._core.layout import Layout
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built, first_observation
from whyrl._core.sim.env_factory import EnvFactory


class ForeignFormat(AgentFormat):
    @abstractmethod
    def network(self, layout: Layout) -> Network:
        """For observations of this layout."""

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        network = self.network(env_factory.layout)
        normalizer = options.read_normalizer()
        actions = ActionSet(env_factory.first.action_space)
        example = first_observation(env_factory)
        build = partial(ForeignAgent, network, env_factory.layout, actions, example, normalizer, options.stochastic)
        return Built(build() if network.source is None else StatefulAgent(network.source, build))
