"""Each flag, with its help, once."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _panel(title: str | None) -> Any:
    def option(help: str, *names: str, **settings: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=title, **settings)

    return option


_general, _loading, _effect, _mask = map(_panel, (None, "Agent and environment", "What an effect is", "Masks"))

_AGENT = (
    "a Stable-Baselines3 zip, an RL Zoo folder, an ONNX file, a folder from whyrl train or repair, module:attribute, "
    "or a catalog name: cartpole, cartpole-fragile, pendulum, cliffworld, pong, tic-tac-toe, connect-four, "
    "breakthrough, doudizhu, smax, you-shall-not-pass or kick-and-defend."
)
Agent = Annotated[str, typer.Argument(metavar="AGENT", help=f"One of: {_AGENT}")]
Seed = Annotated[int, _general("Episode i starts from seed + i. The same seed gives the same numbers.")]
Out = Annotated[Path, _general("The folder for result.json and report.html.", metavar="DIR")]
Budget = Annotated[
    int | None, _general("The most simulator steps to use, replayed ones included, after the self-check.")
]
Time = Annotated[
    str | None,
    _general("Stop within this time, such as 90s or 5m, loading and the report included.", metavar="DURATION"),
]
FailWhen = Annotated[
    str | None,
    _general(
        "When an episode has failed: terminated, truncated, 'return<X', info.KEY, 'not info.KEY', or a "
        "module:function of the episode. By default it is inferred from the environment.",
        metavar="RULE",
    ),
]
Episodes = Annotated[int, _general("How many episodes to play.")]
EpisodesToExplain = Annotated[int | None, _general("How many episodes to play: 5, or at least 100 with --worst.")]
EpisodesToDiagnose = Annotated[int | None, _general("How many episodes to play: up to 300, until enough have failed.")]
Failures = Annotated[int | None, _general("Diagnose the first K failures: 10, or all of --seeds.", metavar="K")]
Worst = Annotated[int | None, _general("Explain only the K episodes with the lowest return.", metavar="K")]
Seeds = Annotated[str | None, _general("Play these episodes, such as 3,17,42.")]
Log = Annotated[
    str | None,
    _general("Recorded episodes in place of new ones: a Minari dataset's folder or id, or an .npz.", metavar="PATH"),
]
LogEpisodes = Annotated[
    str | None, _general("Take these episodes of the log, counted from 0, such as 0,4.", metavar="N,...")
]
_METHODS = (
    "branch, statemask, statemask-forward, ppomask, rice, edge, value, lazy, entropy, random, position, "
    "a saved explainer's folder, "
    "or your own module:function from observations to scores"
)
Method = Annotated[str | None, _general(f"One of {_METHODS}. By default, branch.")]
Methods = Annotated[str | None, _general(f"With commas, any of {_METHODS}. By default, branch,statemask,value,random.")]
Ratio = Annotated[float, _general("The largest share of steps to perturb: 0.1 is 10%.")]
MaxDrop = Annotated[float | None, _general("Exit with status 1 unless the drop in return is shown to be within this.")]
EpisodesToAttack = Annotated[int | None, _general("How many episodes to attack: 500, or fewer in a slow simulator.")]

Env = Annotated[str | None, _loading("A Gymnasium id, module:factory or openspiel/NAME, if AGENT does not record it.")]
EnvKwargs = Annotated[str | None, _loading("The environment's arguments, such as g=9.8, or as JSON.", metavar="PAIRS")]
Normalization = Annotated[Path | None, _loading("A VecNormalize file, if not beside AGENT, or none.", metavar="FILE")]
Extractor = Annotated[str | None, _loading("A zip's custom features extractor.", metavar="MODULE:CLASS")]
Base = Annotated[str | None, _loading("The function or module that a repaired AGENT overrides.", metavar="MODULE:NAME")]
Output = Annotated[str | None, _loading("Which of a network's outputs is its action: a name or a position.")]
ActionScale = Annotated[
    str | None,
    _loading("For a network's actions: clip, rescale from ±1 to the bounds, tanh and then rescale, or none."),
]
TrustCode = Annotated[bool, _loading("Run the code in a TorchScript file.", "--trust-code")]
Expected = Annotated[float | None, _general("The return that the agent should score. By default, the recorded one.")]
Stochastic = Annotated[bool, _loading("Sample the agent's actions.", "--stochastic")]
Seat = Annotated[str | None, _loading("The agent's place in a game with other players: its number, or its name.")]
Opponent = Annotated[str | None, _loading("Who takes the other seats: an AGENT, random, or in OpenSpiel mcts:N.")]
Assets = Annotated[
    Path | None, _loading("A checkout of multiagent-competition, for the humanoid games.", metavar="DIR")
]
MaxSteps = Annotated[int | None, _loading("End each episode after this many steps.")]

_running = _panel("Where it runs")
Workers = Annotated[int | None, _running("Processes to use. By default all cores, where that pays.", metavar="N")]
Ray = Annotated[str | None, _running("Run the workers on Ray: HOST:PORT, auto or local.", metavar="ADDRESS")]
Device = Annotated[str, _running("Where the networks learn: cpu, cuda or cuda:N.")]

Span = Annotated[int | None, _effect("Perturbed actions in a row. By default it is chosen from the data.")]
Gamma = Annotated[float | None, _effect("The discount: 0.99, or 1 in a game that is won or lost.")]
Horizon = Annotated[int | None, _effect("How many steps count: 100, or all of such a game.")]
ExcludeOwn = Annotated[bool, _effect("A random action is never the agent's own.", "--exclude-own")]
Perturb = Annotated[
    str | None,
    _effect(
        "What replaces the agent's action: random (the default), repeat for the last action again, or its own action "
        "with noise, noise:SD (Gaussian) or noise:LOW,HIGH (uniform)."
    ),
]

W = Annotated[float | None, _mask("A fixed reward for blinding. By default it adapts to the tolerance.", "--w")]
Tolerance = Annotated[float | None, _mask("The share of the return that the mask may cost, 0.005 by default.")]

_PARTS = "keys of info with commas, or module:function"
Parts = Annotated[str | None, _loading(f"The reward's parts: {_PARTS}. By default they are looked for.")]
Signals = Annotated[str | None, _loading(f"Quantities to show beside the reward: {_PARTS}.")]

InsteadOf = Annotated[
    str,
    _general(
        "The alternative: an action's name, numbers with commas where _ keeps the agent's, an AGENT, best, "
        "or with --log, logged.",
        metavar="X",
    ),
]
Step = Annotated[int | None, _general("The step of the episode to ask about, counted from zero.", metavar="T")]
Along = Annotated[str | None, _general("Take the state from this other agent's episode.", metavar="AGENT")]
State = Annotated[str | None, _general("Or give the state: the observation, as numbers with commas.")]
Held = Annotated[int, _general("For how many steps the alternative is played.")]
Disturbance = Annotated[
    float | None, _general("An adversary's share in each action: that of the agent's training, or else one is fitted.")
]
_conditions = _panel("Conditions, as in one cell of a sweep")
Mass = Annotated[float, _conditions("Multiply the environment's mass.")]
Friction = Annotated[float, _conditions("Multiply the environment's friction.")]
Axis = Annotated[list[str] | None, _conditions("Set a constructor argument or attribute.", metavar="NAME=VALUE")]
OneDelay = Annotated[int, _conditions("Each action arrives so many steps late.")]
OneActionNoise = Annotated[float, _conditions("The share of a random action in each action.")]
OneObservationNoise = Annotated[
    float, _conditions("Gaussian noise on what the agent sees, in each entry's usual spread.")
]
ResetOptions = Annotated[str | None, _conditions("The options of every reset.", metavar="JSON")]
Simulate = Annotated[bool, _general("Measure in the simulator, or let the critic answer alone.")]
CriticsGamma = Annotated[float | None, _general("The discount: 0.99, or that of an agent from whyrl train.")]
CriticsHorizon = Annotated[int | None, _general("How many steps count: 100, or more where whyrl trained the critics.")]

Agents = Annotated[list[str], typer.Argument(metavar="AGENT...", help=f"One or more of: {_AGENT}")]
_factors = _panel("The grid")
_curve = _panel("The curves, of which '' leaves one out")
Masses = Annotated[str | None, _factors("Multipliers of mass. By default 0.5,0.6,...,1.5.")]
Frictions = Annotated[str | None, _factors("Multipliers of friction. By default 0.5,0.6,...,1.5.")]
Axes = Annotated[
    list[str] | None, _factors("A constructor argument or attribute. Up to two axes in all.", metavar="NAME=1,2,3")
]
ActionNoise = Annotated[str | None, _curve("Shares of a random action. By default 0,0.1,0.2,0.3,0.5,0.7.")]
ObservationNoise = Annotated[str | None, _curve("In each entry's usual spread. By default 0,0.05,0.1,0.2,0.4,0.8.")]
Delay = Annotated[str | None, _curve("In steps. By default 0,1,2,3,5,8.")]
EpisodesEach = Annotated[int | None, _general("Episodes for each setting: 10, or as many as the budget covers.")]

OldAgent = Annotated[str, typer.Argument(metavar="OLD", help=f"The agent to compare with. One of: {_AGENT}")]
NewAgent = Annotated[str, typer.Argument(metavar="NEW", help="The agent that would replace it, in any of those forms.")]
AllowedDrop = Annotated[float, _general("Exit with status 1 if the mean return falls by significantly more than this.")]
OldLoad = Annotated[
    str | None, _loading("Loading flags for OLD alone, such as normalization=old.pkl,stochastic=true.", metavar="PAIRS")
]
NewLoad = Annotated[str | None, _loading("Loading flags for NEW alone.", metavar="PAIRS")]

_learner = _panel("The learner")
TrainingEnv = Annotated[str | None, _general("A Gymnasium id or module:factory, with continuous actions.")]
Algo = Annotated[str | None, _general("ddpg, dr-ddpg, ar-ddpg or drnr-ddpg (the default), or the same with td3.")]
TrainingOut = Annotated[Path, _general("The folder for the agent, its checkpoints, logs and report.", metavar="DIR")]
Resume = Annotated[bool, _general("Go on with the run in --out, with its own settings.", "--resume")]
TrainingSeed = Annotated[
    int | None, _general("Of the training, and of the final evaluation's first episode. By default 0.")
]
TrainingSeeds = Annotated[str | None, _general("Train these seeds side by side, such as 0,1,2,3,4.")]
Steps = Annotated[
    int | None, _general("Training steps for each seed. By default 20,000 to 300,000, by episode length.")
]
FinalEpisodes = Annotated[int | None, _general("Episodes in the final evaluation, 20 by default.")]
Strategy = Annotated[
    str | None,
    _general(
        "rescue, patch, rice, correct, table, plain or random-starts. By default rescue for a Stable-Baselines3 "
        "agent, rice in a turn-based game, and otherwise patch."
    ),
]
TestEpisodes = Annotated[int | None, _general("How many test episodes to report on: 100, or fewer on a small budget.")]
RepairOut = Annotated[
    Path, _general("The folder for the repaired agent, its checkpoints and its report.", metavar="DIR")
]
ResumeRepair = Annotated[bool, _general("Go on with the run in --out. Repeat its other flags.", "--resume")]
Alpha = Annotated[float | None, _learner("The adversary's share in each action, 0.1 by default.")]
Probabilistic = Annotated[bool, _learner("The adversary instead takes over with probability alpha.", "--probabilistic")]
Minimax = Annotated[bool, _learner("The adversary answers each action with the worst corner of its box.", "--minimax")]
SharedCritic = Annotated[bool, _learner("One critic backbone, with a head for each part.", "--shared-critic")]
Ensemble = Annotated[int | None, _learner("How many sets of critics to train, 1 by default.")]
TrainingGamma = Annotated[float | None, _learner("The discount. By default 0.9 to 0.99, by episode length.")]
Width = Annotated[int | None, _learner("Of the networks' two hidden layers, 64 by default.")]
Batch = Annotated[int | None, _learner("Rows in an update, 64 by default.")]
