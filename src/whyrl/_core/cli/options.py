"""Each flag, with its help, once."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _panel(title: str | None) -> Any:
    def option(help: str, *names: str, **settings: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=title, **settings)

    return option


_general, _loading, _effect, _mask = map(_panel, (None, "Agent and environment", "What an effect is", "Masks"))

Agent = Annotated[
    str,
    typer.Argument(
        metavar="AGENT", help="A Stable-Baselines3 zip, an RL Zoo folder, module:attribute, cartpole or pendulum."
    ),
]
Seed = Annotated[int, _general("Episode i starts from seed + i. The same seed gives the same numbers.")]
Out = Annotated[Path, _general("The folder for result.json and report.html.", metavar="DIR")]
Budget = Annotated[
    int | None, _general("The most simulator steps to use, replayed ones included, after the self-check.")
]
Episodes = Annotated[int, _general("How many episodes to play.")]
EpisodesToExplain = Annotated[int | None, _general("How many episodes to play: 5, or at least 100 with --worst.")]
Worst = Annotated[int | None, _general("Explain only the K episodes with the lowest return.", metavar="K")]
Seeds = Annotated[str | None, _general("Explain these episodes, such as 3,17,42.")]
_METHODS = (
    "branch, statemask, ppomask, rice, edge, value, lazy, entropy, random, position, or a saved explainer's folder"
)
Method = Annotated[str | None, _general(f"One of {_METHODS}. By default, branch.")]
Methods = Annotated[str | None, _general(f"With commas, any of {_METHODS}. By default, branch,statemask,value,random.")]
Ratio = Annotated[float, _general("The largest share of steps to perturb: 0.1 is 10%.")]
MaxDrop = Annotated[float | None, _general("Exit with status 1 if random actions lower the mean return by more.")]
EpisodesToAttack = Annotated[int | None, _general("How many episodes to attack: 500, or fewer in a slow simulator.")]

Env = Annotated[str | None, _loading("A Gymnasium id or module:factory, if AGENT does not record it.")]
EnvKwargs = Annotated[str | None, _loading("""The environment's arguments, such as '{"g": 9.8}'.""", metavar="JSON")]
Normalization = Annotated[Path | None, _loading("A VecNormalize file, if it is not beside AGENT.", metavar="FILE")]
Stochastic = Annotated[bool, _loading("Sample the agent's actions.", "--stochastic")]
MaxSteps = Annotated[int | None, _loading("End each episode after this many steps.")]

Span = Annotated[int | None, _effect("Random actions in a row. By default it is chosen from the data.")]
Gamma = Annotated[float | None, _effect("The discount, 0.99 by default.")]
Horizon = Annotated[int | None, _effect("How many steps count, 100 by default.")]
ExcludeOwn = Annotated[bool, _effect("A random action is never the agent's own.", "--exclude-own")]

W = Annotated[float | None, _mask("A fixed reward for blinding. By default it adapts to the tolerance.", "--w")]
Tolerance = Annotated[float | None, _mask("The share of the return that the mask may cost, 0.005 by default.")]
