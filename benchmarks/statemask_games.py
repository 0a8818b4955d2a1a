"""The StateMask paper's games, and explainers fitted to them once for all experiments."""

import time
from pathlib import Path
from typing import NamedTuple

from common import FULL, OUT, zoo

import whyrl

METHODS = ("statemask", "edge", "value", "lazy", "branch")  # The paper's four, and ours.
CHEAP = ("CartPole", "Pendulum", "tic-tac-toe")
SLOW = ("connect-four", "breakthrough", "doudizhu", "pong", "smax", "you-shall-not-pass", "kick-and-defend")
WEAK = ("connect-four-weak", "breakthrough-weak", "pong-weak", "kick-and-defend-weak")
_FULL_BUDGET = 20_000_000  # Of a fit.


class Case(NamedTuple):
    game: str
    number: int

    def __str__(self) -> str:
        return f"{self.game}/{self.number}"

    @property
    def seed(self) -> int:
        """Far enough apart that no two cases share a test episode."""
        return 1000 * self.number

    @property
    def episodes(self) -> int:
        return 500 if FULL or self.game in CHEAP else 100

    @property
    def folder(self) -> Path:
        return OUT / "statemask" / str(self)

    def load(self):
        if self.game in ("CartPole", "Pendulum"):
            return whyrl.load(zoo(f"ppo/{self.game}-v1_1"))
        humanoid = self.game.startswith(("you-shall", "kick"))
        return whyrl.load(self.game, assets=zoo("").parent / "competition" if humanoid else None)

    def fitted(self, task, method: str, w: float | None = None):
        folder = self.folder / (method if w is None else f"{method} w={w:g}")
        if not (folder / "explainer.json").exists():
            start, span = time.perf_counter(), None if method == "branch" else 1  # Only `branch` learns by the span.
            whyrl.fit(task, method, seed=self.seed, span=span, w=w, budget=_FULL_BUDGET if FULL else None).save(folder)
            print(f"fitted {folder} in {time.perf_counter() - start:.0f} s", flush=True)
        return whyrl.load_explainer(folder, task)


def cases(games: tuple[str, ...], words: list[str]) -> list[Case]:
    """`words` from the command line narrow them down, as `pong` or `CartPole/2`."""
    every = [Case(game, number) for number in range(3) for game in games if FULL or game in CHEAP or not number]
    return [case for case in every if not words or case.game in words or str(case) in words]
