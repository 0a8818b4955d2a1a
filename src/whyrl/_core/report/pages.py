"""Fills the page templates. Every value is escaped, and a page loads nothing from anywhere."""

import base64
import functools
from typing import Any

import jinja2
import numpy as np

from whyrl._core.records import Frames
from whyrl._core.report import log_findings, words


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("whyrl._core.report")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.globals |= {"words": words, "log_findings": log_findings, "log": None}
    templates.filters |= {"number": words.number, "percent": words.percent}
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def short_numbers(values: np.ndarray) -> list[Any]:
    return np.char.mod("%.5g", values.astype(float)).astype(float).tolist()


def frame_urls(frames: Frames | None) -> list[tuple[int, str]]:
    return [(step, data_url(image, "webp")) for step, image in frames.images().items()] if frames else []
