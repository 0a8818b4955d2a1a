"""The StateMask paper's games, and explainers fitted to them once for all experiments."""

import time
from pathlib import Path
from typing import NamedTuple

from common import FULL, OUT, RESULTS, zoo

import whyrl

FORWARD = "statemask-forward"
METHODS = ("statemask", "edge", "value", "lazy")  # The paper's four.
CHEAP = ("CartPole", "Pendulum", "tic-tac-toe")
SLOW = ("connect-four", "breakthrough", "doudizhu", "pong", "smax", "you-shall-not-pass", "kick-and-defend")
WEAK = ("connect-four-weak", "breakthrough-weak", "pong-weak", "kick-and-defend-weak")
_FULL_BUDGET = 20_000_000  # Of a fit.
_AUTHORS_NOISE = "noise:-1,2"


def named(method: str, w: float | None) -> str:
    return method if w is None else f"{method} w={w:g}"


class Setup(NamedTuple):
    """How a game's mask is trained and tested. The span is one that `explain` chooses there by itself."""

    budget: int
    span: int
    test_episodes: int
    perturb: str | None = None


SETUPS = {
    "CartPole": Setup(7_000_000, 8, 1000),
    "Pendulum": Setup(7_000_000, 3, 1000),
    "tic-tac-toe": Setup(250_000, 1, 1000),
    "connect-four": Setup(300_000, 1, 1000),
    "breakthrough": Setup(600_000, 1, 1000),
    "doudizhu": Setup(150_000, 1, 1000),
    "pong": Setup(400_000, 1, 400),
    "smax": Setup(800_000, 8, 400),
    "you-shall-not-pass": Setup(1_500_000, 8, 400, _AUTHORS_NOISE),
    "kick-and-defend": Setup(1_500_000, 8, 400, _AUTHORS_NOISE),
}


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
    def setup(self) -> Setup:
        return SETUPS[self.game.removesuffix("-weak")]

    @property
    def episodes(self) -> int:
        """Of a comparison of all methods."""
        return 500 if FULL or self.game in CHEAP else 100

    def load(self):
        if self.game in ("CartPole", "Pendulum"):
            return whyrl.load(zoo(f"ppo/{self.game}-v1_1"))
        humanoid = self.game.startswith(("you-shall", "kick"))
        return whyrl.load(self.game, assets=zoo("").parent / "competition" if humanoid else None)

    def fitted(self, task, method: str, w: float | None = None):
        """A strong agent's usual mask takes longest to fit and serves every experiment, so it is kept with the results.

        Every other explainer has its default budget.
        """
        is_usual_mask = method == "statemask" and w is None and self.game not in WEAK
        name = named(method, w)
        folder: Path = RESULTS / "masks" / str(self) if is_usual_mask else OUT / "statemask" / str(self) / name
        if not (folder / "explainer.json").exists():
            start = time.perf_counter()
            budget = _FULL_BUDGET if FULL else self.setup.budget if is_usual_mask else None
            span = self.setup.span if is_usual_mask else None if method == "branch" else 1
            asked = {"span": span, "perturb": self.setup.perturb, "w": w, "budget": budget}
            whyrl.fit(task, method, seed=self.seed, workers=1, **asked).save(folder)
            print(f"fitted {folder} in {time.perf_counter() - start:.0f} s", flush=True)
        return whyrl.load_explainer(folder, task)


def cases(games: tuple[str, ...], words: list[str]) -> list[Case]:
    """`words` from the command line narrow them down, as `pong` or `CartPole/2`."""
    every = [Case(game, number) for number in range(3) for game in games if FULL or game in CHEAP or not number]
    return [case for case in every if not words or case.game in words or str(case) in words]
