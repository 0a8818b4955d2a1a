"""A folder from `whyrl repair`: an agent of another format, perhaps under an override."""

from dataclasses import dataclass, replace
from pathlib import Path

from whyrl._core.actions import ActionSet
from whyrl._core.catalog.game_specs import is_listed_opponent
from whyrl._core.errors import InputError
from whyrl._core.loading.formats.base import AgentFormat, BuildOptions, Built, Given
from whyrl._core.retrain import files
from whyrl._core.retrain.amendments import AMENDMENTS, Amended
from whyrl._core.retrain.repairable import NOT_STORED
from whyrl._core.seeds import seeded_globals
from whyrl._core.sim.env_factory import EnvFactory
from whyrl._core.storage import REPAIRED_FILE, holds_repair


@dataclass(frozen=True, eq=False)
class RepairedFolder(AgentFormat):
    takes_extractor = True
    takes_base = True

    base: AgentFormat
    folder: Path
    description: files.Description

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return given.path is not None and holds_repair(given.path)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        folder = given.path
        assert folder
        if not (folder / REPAIRED_FILE).exists():
            raise InputError(f"{folder} holds a repair that has not finished. Repeat its command with --resume.")
        description = files.read_description(folder)
        recipe = description.recipe
        base = _read_base(folder, description, given).with_repaired_weights(folder, description)
        environment = replace(
            base.environment,
            env_id=recipe.env_id,
            env_kwargs=recipe.env_kwargs,
            wrappers=tuple(recipe.wrappers),
            frame_stack=recipe.frame_stack,
            seat=recipe.seat,
            opponent=recipe.opponent if is_listed_opponent(recipe.opponent) else None,
        )
        return cls(
            replace(base, environment=environment),
            folder,
            description,
            training=replace(base.training, returns=tuple(description.returns)),
            environment=environment,
            substitutions=base.substitutions,
            catalog_name=recipe.catalog_name,
            files=base.files,
            view=base.view,
            samples=base.samples,
        )

    def with_defaults(self, options: BuildOptions) -> BuildOptions:
        recipe = self.description.recipe
        scale = options.action_scale or recipe.action_scale
        return replace(options, output=options.output or recipe.output, action_scale=scale)

    def build(self, env_factory: EnvFactory, options: BuildOptions) -> Built:
        if not options.normalization and files.STATISTICS_FILE in self.description.files:
            options = replace(options, normalization=self.folder / files.STATISTICS_FILE)
        built = self.base.build(env_factory, self.with_defaults(options))
        if self.description.amendment is None:
            return built
        actions = ActionSet(env_factory.first.action_space)
        with seeded_globals("build"):
            amendment = AMENDMENTS[self.description.amendment](env_factory.layout, actions)
        files.load_weights(amendment, self.folder / files.AMENDMENT_FILE)
        return replace(built, agent=Amended(built.agent, amendment, actions))

    def base_format(self) -> type[AgentFormat]:
        return self.base.base_format()


def _read_base(folder: Path, description: files.Description, given: Given) -> AgentFormat:
    if description.base == NOT_STORED:
        if given.base is None:
            raise InputError(
                f"{folder} holds the repair of an agent that is code, which whyrl never loads from a file. "
                "Name that agent again with --base module:attribute (in Python, base=agent)."
            )
        return given.base()
    if given.base is not None:
        raise InputError(f"{folder} holds its whole agent. Drop --base.")
    for candidate in given.formats:
        if candidate.stored_as == description.base:
            return candidate.reopen(folder, description, given)
    raise InputError(f"{folder} holds an agent of the format {description.base!r}, which whyrl lacks. Upgrade whyrl.")
