"""Turns the episodes and steps that a sentence names into links to the page's players.

It reads the sentence itself, since a stored result holds its findings as plain text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from markupsafe import Markup, escape

from whyrl._core.report.commands import RUN

_EPISODE = re.compile(r"\b[Ee]pisode (\d+)\b")
_STEP = re.compile(r"\bsteps? (\d+)(?:–\d+)?\b")
_FURTHER_STEP = re.compile(r"(?:, | and )(\d+)(?:–\d+)?(?=[.,](?!\d)| and )")  # As in "steps 3, 7 and 9–12."
_FLAG = re.compile(r"(?<= )--[a-z][a-z-]{0,24}")

Reach = Mapping[int | None, range]  # The steps that a page can show, by episode. A page without episodes uses None.


class Place(NamedTuple):
    episode: int | None
    step: int | None

    @property
    def address(self) -> str:
        return "#" + "&".join(f"{name}={value}" for name, value in self._asdict().items() if value is not None)


def places(sentences: Iterable[str]) -> list[Place]:
    """In the order in which they are named."""
    return [place for sentence in sentences for _, place in _mentions(sentence.partition(RUN)[0], None)]


def steps_of(named: Iterable[Place], episode: int) -> list[int]:
    return [place.step for place in named if place.episode == episode and place.step is not None]


def opening(findings: Iterable[str], reach: Reach) -> str:
    """The address of the first step that the findings name, or an empty one."""
    return next((own.address for own in places(findings) if own.step is not None and _shows(reach, own)), "")


def linked(sentence: str, reach: Reach, episode: int | None = None) -> Markup:
    """`episode` is the one that is meant where the sentence names none."""
    text, run, command = sentence.partition(RUN)
    pieces = []
    done = 0
    for (start, end), place in _mentions(text, episode):
        if _shows(reach, place):
            pieces += [text[done:start], Markup('<a href="{}">{}</a>').format(place.address, text[start:end])]
            done = end
    ending = Markup('{}<code class="command">{}</code>').format(run, command) if run else ""
    return Markup().join([*map(_with_whole_flags, [*pieces, text[done:]]), ending])


def _with_whole_flags(text: str) -> Markup:
    """A browser would break the line after a flag's hyphen."""
    return Markup(_FLAG.sub(r'<span class="flag">\g<0></span>', str(escape(text))))


def _mentions(text: str, episode: int | None) -> Iterator[tuple[tuple[int, int], Place]]:
    """Where the text names each step, or else the episode. A sentence is about one episode."""
    named = _EPISODE.search(text)
    episode = int(named[1]) if named else episode
    for first in _STEP.finditer(text):
        yield first.span(), Place(episode, int(first[1]))
        end = first.end()
        while first[0].startswith("steps") and (further := _FURTHER_STEP.match(text, end)):
            end = further.end()
            yield (further.start(1), end), Place(episode, int(further[1]))
    if named and not _STEP.search(text):
        yield named.span(), Place(episode, None)


def _shows(reach: Reach, place: Place) -> bool:
    return place.episode in reach and (place.step is None or place.step in reach[place.episode])
