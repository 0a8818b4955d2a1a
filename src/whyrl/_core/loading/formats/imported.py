"""A `module:attribute` that the user typed. It stands for an agent of another format, so this has no instances."""

from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.loading.imports import import_attribute, names_attribute


class ImportedName(AgentFormat):
    @classmethod
    def recognizes(cls, given: Given) -> bool:
        return given.name is not None and names_attribute(given.name)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        return given.read_object(import_attribute(str(given.name)))
