"""Opens the folder that `repair` wrote as an agent."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from whyrl._core.actions import ActionSet
from whyrl._core.agents import saved
from whyrl._core.agents.agent import Agent, Origin
from whyrl._core.agents.onnx_file import OnnxFile
from whyrl._core.catalog import agent_specs
from whyrl._core.catalog.game_specs import is_listed_opponent
from whyrl._core.errors import InputError
from whyrl._core.retrain import files
from whyrl._core.retrain.amendments import AMENDMENTS, Amended
from whyrl._core.robust.files import read_trained
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.storage import REPAIRED_FILE


@dataclass
class Repaired:
    base: Any  # The agent under the repair, in any form that `agents.build` takes.
    origin: Origin
    folder: Path
    description: files.Description

    @property
    def statistics(self) -> Path | None:
        return self.folder / files.STATISTICS_FILE if files.STATISTICS_FILE in self.description.files else None

    def finish(self, base: Any, env_factory: EnvFactory) -> Agent:
        if files.NETWORK_FILE in self.description.files:
            files.load_weights(base.network, self.folder / files.NETWORK_FILE)
        if self.description.amendment is None:
            return base
        with seeded_globals("build"):
            amendment = AMENDMENTS[self.description.amendment](
                env_factory.layout, actions := ActionSet(env_factory.first.action_space)
            )
        files.load_weights(amendment, self.folder / files.AMENDMENT_FILE)
        return Amended(base, amendment, actions)


def read_repaired(folder: Path, extractor: type | None, given: Any) -> Repaired:
    """`given` is the agent that the user named as the base, if any."""
    if not (folder / REPAIRED_FILE).exists():
        raise InputError(f"{folder} holds a repair that has not finished. Repeat its command with --resume.")
    description = files.read_description(folder)
    recipe = description.recipe
    if (description.base == "given") != (given is not None):
        raise InputError(
            f"{folder} holds the repair of an agent that is code, which whyrl never loads from a file. "
            "Name that agent again with --base module:attribute (in Python, base=agent)."
            if given is None
            else f"{folder} holds its whole agent. Drop --base."
        )
    base = _base(description, folder, extractor) if given is None else given
    origin = replace(getattr(base, "origin", Origin()), catalog_name=recipe.catalog_name, seat=recipe.seat)
    origin.env_id, origin.env_kwargs, origin.wrappers = recipe.env_id, recipe.env_kwargs, recipe.wrappers
    origin.frame_stack, origin.recorded_returns = recipe.frame_stack, description.returns
    origin.opponent = recipe.opponent if is_listed_opponent(recipe.opponent) else None
    if hasattr(base, "origin"):
        base.origin = origin
    return Repaired(base, origin, folder, description)


def _base(description: files.Description, folder: Path, extractor: type | None) -> Any:
    name = description.recipe.catalog_name
    if description.base == "sb3":
        return saved.read_saved(folder / files.MODEL_FILE, extractor or agent_specs.extractor_of(name))
    if description.base == "catalog" and name not in agent_specs.CATALOG:
        raise InputError(f"{folder} repairs the catalog's {name!r}, which this whyrl lacks. Upgrade whyrl.")
    return {
        "robust": lambda: read_trained(folder),
        "onnx": lambda: OnnxFile(folder / files.ONNX_FILE),
        "douzero": lambda: agent_specs.douzero(None),
        "catalog": lambda: agent_specs.CATALOG[str(name)](),
    }[description.base]()
