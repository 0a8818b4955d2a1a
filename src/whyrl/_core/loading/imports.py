"""Imports a `module:attribute` that the user typed. Names that come from files never get here."""

import importlib
import operator
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from whyrl._core.errors import InputError, brief


def names_attribute(text: str) -> bool:
    return re.fullmatch(r"[\w.]+:[\w.]+", text) is not None


def import_module(name: str) -> ModuleType:
    """The current folder is searched too, as `python -m` would."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return importlib.import_module(name.removesuffix(".py"))
    except Exception as error:
        raise InputError(
            f"The module {name} could not be imported ({brief(error)}). Run whyrl in its folder, or install it."
        ) from error


def import_attribute(text: str) -> Any:
    module, _, attribute = text.partition(":")
    imported = import_module(module)
    try:
        return operator.attrgetter(attribute)(imported)
    except AttributeError as error:
        raise InputError(f"The module {module} has no attribute {attribute}. Check its spelling.") from error
