"""The name of a bundled agent. It stands for an agent of another format, so this class has no instances."""

from dataclasses import replace
from pathlib import Path

from whyrl._core.catalog.agent_specs import CATALOG
from whyrl._core.errors import InputError
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.retrain.files import Description
from whyrl._core.retrain.repairable import IN_CATALOG


class CatalogName(AgentFormat):
    stored_as = IN_CATALOG

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return given.name in CATALOG

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        bundled = CATALOG[str(given.name)]()
        return replace(given.read_object(bundled), catalog_name=given.name)

    @classmethod
    def reopen(cls, folder: Path, description: Description, given: Given) -> AgentFormat:
        name = description.recipe.catalog_name
        if name not in CATALOG:
            raise InputError(f"{folder} repairs the catalog's {name!r}, which this whyrl lacks. Upgrade whyrl.")
        return given.read_object(CATALOG[name]())
