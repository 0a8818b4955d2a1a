"""A Stable-Baselines3 zip, an RL Zoo folder, or a bundled policy."""

from pathlib import Path

from whyrl._core.agents.saved import Sb3Parts, read_saved
from whyrl._core.catalog.agent_specs import extractor_of
from whyrl._core.loading.formats import sb3
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.retrain.files import MODEL_FILE, Description


class SavedSb3(sb3.Sb3Format):
    takes_extractor = True
    stored_as = sb3.STORED_AS

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return given.path is not None or isinstance(given.agent, Sb3Parts)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return cls._of(read_saved(given.path, given.extractor) if given.path else given.agent)

    @classmethod
    def reopen(cls, folder: Path, description: Description, given: Given) -> AgentFormat:
        extractor = given.extractor or extractor_of(description.recipe.catalog_name)
        return cls._of(read_saved(folder / MODEL_FILE, extractor))

    @classmethod
    def _of(cls, parts: Sb3Parts) -> AgentFormat:
        return cls(
            parts.policy,
            parts.algorithm_settings,
            parts.normalizer,
            parts.normalization,
            parts.other_statistics,
            warnings=parts.warnings,
            training=parts.training,
            environment=parts.environment,
            substitutions=parts.substitutions,
            view=sb3.view_of(parts.policy),
        )
