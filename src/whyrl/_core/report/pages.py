"""Fills the page templates. Every value is escaped, and a page loads nothing from anywhere."""

import base64
import functools
from typing import Any

import jinja2

from whyrl._core.report import commands, glossary, links, log_findings, words


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("whyrl._core.report")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    modules = {"words": words, "log_findings": log_findings, "commands": commands, "glossary": glossary, "links": links}
    templates.globals |= modules | {"log": None, "reach": {}, "explainers": (), "strategies": ()}
    templates.filters |= {"number": words.number, "percent": words.percent, "linked": links.linked}
    return templates


def render(template: str, **values: Any) -> str:
    """A page with players gives their `reach`, and any page the `explainers` and `strategies` that it names."""
    return _templates().get_template(template).render(values)


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
