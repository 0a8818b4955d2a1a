"""Small results of every kind, for the tests of their pages. Each is computed once."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import recording
import toys
import whyrl

STORED = Path(__file__).parent / "stored/1"
HOSTILE = "</script><img src=x onerror=alert(1)> $a^$ 速度"
_LOGS = tempfile.TemporaryDirectory(suffix=" it's $HOME")  # A command must quote this.


class Hostile(toys.Gate):
    observation_names = (HOSTILE,)
    action_names = ("<b>wait</b>", "<i>go</i>")


def at_seven(observation):
    return int(abs(observation[0] * 20 - 7) < 0.5)


@cache
def task(name):
    """All but the hostile ones are named as a command line names them."""
    if name.startswith("tic-tac-toe"):
        return whyrl.load(name, opponent="random")
    if name.startswith("hostile"):
        return whyrl.load(toys.always_one if name == "hostile passer" else toys.always_zero, Hostile)
    return {
        "gate": lambda: whyrl.load("reports:at_seven", "toys:Gate"),
        "moved gate": lambda: whyrl.load("reports:at_seven", "toys:Gate", env_kwargs={"gate": 9}, max_steps=30),
        "remote": lambda: whyrl.load("toys:always_one", "toys:RemoteGate"),
        "doors": lambda: whyrl.load("toys:first_door", "toys:Doors"),
        "cartpole": lambda: whyrl.load("recording:balancer", "recording:cartpole"),
        "falling cartpole": lambda: whyrl.load(
            "toys:always_zero", "CartPole-v1", max_steps=14, reset_options={"low": -0.04, "high": 0.04}
        ),
        "cliff": lambda: whyrl.load("cliffworld", signals=lambda seen, *rest: {HOSTILE: seen[1]}),
    }[name]()


@cache
def _log():
    log, _ = recording.record(recording.cartpole(), recording.balancer, 3, recording.PUSH)
    return recording.saved(Path(_LOGS.name), log, seed=3)


def _repair():
    """The stored one, with what later versions record beside it."""
    checked = whyrl.check(task("doors"), episodes=10, fail_when="return<1")
    return replace(whyrl.read(STORED / "table"), subject=checked.subject, failure=checked.failure)


def _sweep():
    curves = {"action_noise": [0, 0.3, 0.9], "observation_noise": [], "delay": [0]}
    return whyrl.sweep(task("gate"), axes={"gate": [7, 9]}, **curves, episodes=10, fail_when="return<1")


_BELOW_ONE = {"fail_when": "return<1", "budget": 3000}
_RECIPES = {
    "check": lambda: whyrl.check(task("moved gate"), episodes=2, fail_when="return<1"),
    "explain game": lambda: whyrl.explain(task("tic-tac-toe-weak"), episodes=1, budget=2500),
    "explain unchecked": lambda: whyrl.explain(task("remote"), "random", episodes=1, budget=500),
    "explain log": lambda: whyrl.explain(task("cartpole"), log=_log(), budget=20_000, span=1),
    "diagnose": lambda: whyrl.diagnose(task("falling cartpole"), episodes=4, failures=2, budget=10_000),
    "diagnose hostile": lambda: whyrl.diagnose(task("hostile"), episodes=2, failures=1, **_BELOW_ONE),
    "diagnose log": lambda: whyrl.diagnose(task("cartpole"), log=_log(), budget=20_000),
    "diff game": lambda: whyrl.diff(task("tic-tac-toe"), task("tic-tac-toe-weak"), episodes=3, budget=900),
    "diff hostile": lambda: whyrl.diff(task("hostile passer"), task("hostile"), episodes=2, **_BELOW_ONE),
    "why": lambda: whyrl.why(task("cliff"), step=1, instead_of="_,-1", budget=5000),
    "attack": lambda: whyrl.attack(task("moved gate"), "position", span=1, ratio=0.3, episodes=3, **_BELOW_ONE),
    "sweep": _sweep,
    "repair": _repair,
}
_STORED = ("explain", "compare", "why", "why_map", "sweep", "train")
NAMES = (*_RECIPES, *(f"stored {name}" for name in _STORED))


@cache
def result(name):
    return _RECIPES[name]() if name in _RECIPES else whyrl.read(STORED / name.removeprefix("stored "))
