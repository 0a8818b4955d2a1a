"""The `whyrl` command. Nothing heavy is imported until a command runs, so that `--help` is quick."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

import whyrl
from whyrl._core.cli import options as o
from whyrl._core.errors import InputError
from whyrl._core.storage import check_writable

app = typer.Typer(
    help="Explain trained reinforcement-learning agents, and check every explanation against the simulator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(seed: o.Seed = 0, out: o.Out = Path("out/demo")) -> None:
    """Explain a bundled agent that swings a pendulum up."""
    _run(out, lambda: whyrl.demo(seed=seed))


@app.command()
def check(
    agent: o.Agent,
    episodes: o.Episodes = 10,
    seed: o.Seed = 0,
    out: o.Out = Path("out/check"),
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    stochastic: o.Stochastic = False,
    max_steps: o.MaxSteps = None,
) -> None:
    """Is this my agent? Can its simulator be restored exactly?"""
    load = _loader(agent, env, env_kwargs, normalization, stochastic, max_steps)
    _run(out, lambda: whyrl.check(load(), episodes=episodes, seed=seed))


@app.command()
def explain(
    agent: o.Agent,
    method: o.Method = None,
    episodes: o.EpisodesToExplain = None,
    worst: o.Worst = None,
    seeds: o.Seeds = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    out: o.Out = Path("out/explain"),
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    stochastic: o.Stochastic = False,
    max_steps: o.MaxSteps = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    exclude_own: o.ExcludeOwn = False,
    w: o.W = None,
    tolerance: o.Tolerance = None,
) -> None:
    """Which moments decided each episode?"""
    load, named = (
        _loader(agent, env, env_kwargs, normalization, stochastic, max_steps),
        _whole_numbers("--seeds", seeds),
    )
    effect: dict[str, Any] = {"span": span, "gamma": gamma, "horizon": horizon, "exclude_own": exclude_own}
    which: dict[str, Any] = {"episodes": episodes, "worst": worst, "seeds": named, "seed": seed}
    _run(out, lambda: whyrl.explain(load(), method, budget=budget, w=w, tolerance=tolerance, **which, **effect))


@app.command()
def compare(
    agent: o.Agent,
    methods: o.Methods = None,
    episodes: o.Episodes = 100,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    out: o.Out = Path("out/compare"),
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    stochastic: o.Stochastic = False,
    max_steps: o.MaxSteps = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    exclude_own: o.ExcludeOwn = False,
    w: o.W = None,
) -> None:
    """Which explainer can I trust on this agent?"""
    load = _loader(agent, env, env_kwargs, normalization, stochastic, max_steps)
    effect: dict[str, Any] = {"span": span, "gamma": gamma, "horizon": horizon, "exclude_own": exclude_own}
    names = None if methods is None else [name.strip() for name in methods.split(",") if name.strip()]
    _run(out, lambda: whyrl.compare(load(), names, episodes=episodes, seed=seed, budget=budget, w=w, **effect))


@app.command()
def attack(
    agent: o.Agent,
    method: o.Method = None,
    ratio: o.Ratio = 0.1,
    max_drop: o.MaxDrop = None,
    episodes: o.EpisodesToAttack = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    out: o.Out = Path("out/attack"),
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    stochastic: o.Stochastic = False,
    max_steps: o.MaxSteps = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    exclude_own: o.ExcludeOwn = False,
) -> None:
    """What do a few well-timed mistakes cost?"""
    load = _loader(agent, env, env_kwargs, normalization, stochastic, max_steps)
    effect: dict[str, Any] = {"span": span, "gamma": gamma, "horizon": horizon, "exclude_own": exclude_own}
    size: dict[str, Any] = {"ratio": ratio, "episodes": episodes, "seed": seed, "budget": budget}
    if _run(out, lambda: whyrl.attack(load(), method, max_drop=max_drop, **size, **effect)).passed is False:
        raise typer.Exit(1)


def _loader(
    agent: str,
    env: str | None,
    env_kwargs: str | None,
    normalization: Path | None,
    stochastic: bool,
    max_steps: int | None,
) -> Callable[[], Any]:
    try:
        arguments = json.loads(env_kwargs) if env_kwargs else None
    except ValueError as error:
        example = """'{"g": 9.8, "is_slippery": false}'"""
        raise InputError(f"--env-kwargs is not JSON ({error}). Write it like this: {example}") from error
    return lambda: whyrl.load(
        agent, env, env_kwargs=arguments, normalization=normalization, stochastic=stochastic, max_steps=max_steps
    )


def _whole_numbers(flag: str, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(word) for word in text.replace(",", " ").split()]
    except ValueError as error:
        raise InputError(f"{flag} takes whole numbers with commas, such as 3,17,42, not {text!r}.") from error


def _run(out: Path, work: Callable[[], Any]) -> Any:
    check_writable(out)
    result = work()
    result.save(out)
    print(f"{result!r}\nReport: {out / 'report.html'}")
    return result


def main() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="whyrl")
    except InputError as error:
        print(f"whyrl: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(3)
