"""Imports a `module:attribute` that the user typed. Names that come from files never get here."""

import importlib
import operator
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from whyrl._core.errors import InputError, brief, users_traceback
from whyrl._core.sim.porting import without_logs


def names_attribute(text: str) -> bool:
    return re.fullmatch(r"[\w.]+:[\w.]+", text) is not None


def import_module(name: str) -> ModuleType:
    """The current folder is searched too, as `python -m` would."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        # A script that parses its arguments gets its defaults.
        with mock.patch.object(sys, "argv", [name]), without_logs():
            return importlib.import_module(name.removesuffix(".py"))
    except SystemExit as error:
        raise InputError(
            f"The module {name} exits when it is imported, perhaps for want of arguments. "
            f'Move that code under if __name__ == "__main__".{users_traceback(error)}'
        ) from error
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        remedy = "Run whyrl in its folder, or install it." if is_missing else f"Mend that.{users_traceback(error)}"
        raise InputError(f"The module {name} could not be imported ({brief(error)}). {remedy}") from error


def import_attribute(text: str) -> Any:
    module, _, attribute = text.partition(":")
    imported = import_module(module)
    try:
        return operator.attrgetter(attribute)(imported)
    except AttributeError as error:
        raise InputError(f"The module {module} has no attribute {attribute}. Check its spelling.") from error
