"""Each flag, with its help, once."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _panel(title: str | None) -> Any:
    def option(help: str, *names: str, **settings: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=title, **settings)

    return option


_general, _loading, _effect, _mask = map(
    _panel, (None, "Agent and environment", "How effects are measured", "Mask explainers")
)

_AGENT = (
    "a Stable-Baselines3 zip, an RL Zoo folder, an ONNX file, a folder from whyrl train or repair, module:attribute, "
    "or a catalog name: cartpole, cartpole-fragile, pendulum, cliffworld, pong, tic-tac-toe, connect-four, "
    "breakthrough, doudizhu, smax, you-shall-not-pass or kick-and-defend."
)
Agent = Annotated[str, typer.Argument(metavar="AGENT", help=f"One of: {_AGENT}")]
Seed = Annotated[int, _general("Episode i starts from seed + i. The same seed gives the same numbers.")]
Out = Annotated[Path, _general("The folder for result.json and report.html.", metavar="DIR")]
Budget = Annotated[
    int | None,
    _general("The maximum number of simulator steps. Replayed steps count, and the start-up check does not."),
]
Time = Annotated[
    str | None,
    _general("A wall-clock limit for the whole command, such as 90s or 5m.", metavar="DURATION"),
]
FailWhen = Annotated[
    str | None,
    _general(
        "What counts as a failed episode: terminated, truncated, 'return<X', info.KEY, 'not info.KEY', or a "
        "module:function of the episode. By default it is inferred from the environment.",
        metavar="RULE",
    ),
]
Episodes = Annotated[int, _general("How many episodes to play.")]
EpisodesToExplain = Annotated[
    int | None, _general("How many episodes to play. By default 5, or at least 100 with --worst.")
]
EpisodesToDiagnose = Annotated[
    int | None, _general("How many episodes to play. By default up to 300, until enough have failed.")
]
Failures = Annotated[
    int | None, _general("Diagnose the first K failures. By default 10, or all of --seeds.", metavar="K")
]
Worst = Annotated[int | None, _general("Explain only the K episodes with the lowest return.", metavar="K")]
Seeds = Annotated[str | None, _general("Play the episodes with these reset seeds, such as 3,17,42.")]
Log = Annotated[
    str | None,
    _general("Use recorded episodes: a Minari dataset's folder or id, or an .npz.", metavar="PATH"),
]
LogEpisodes = Annotated[
    str | None, _general("Take these episodes of the log, counted from 0, such as 0,4.", metavar="N,...")
]
_METHODS = (
    "branch, statemask, statemask-forward, ppomask, rice, edge, value, lazy, entropy, random, position, "
    "a saved explainer's folder, "
    "or your own module:function from observations to scores"
)
Method = Annotated[str | None, _general(f"The explainer: {_METHODS}. By default, branch.")]
Methods = Annotated[
    str | None, _general(f"The explainers, separated by commas: {_METHODS}. By default, branch,statemask,value,random.")
]
Ratio = Annotated[float, _general("The largest fraction of steps to perturb: 0.1 is 10%.")]
MaxDrop = Annotated[
    float | None, _general("Exit with status 1 unless the 95% interval of the drop in return is below this.")
]
EpisodesToAttack = Annotated[
    int | None, _general("How many episodes to attack. By default 500, or fewer in a slow simulator.")
]

Env = Annotated[str | None, _loading("A Gymnasium id, module:factory or openspiel/NAME, if AGENT does not record it.")]
EnvKwargs = Annotated[str | None, _loading("The environment's arguments, such as g=9.8, or as JSON.", metavar="PAIRS")]
Normalization = Annotated[
    Path | None,
    _loading("The agent's VecNormalize file, or none. By default it is looked for beside AGENT.", metavar="FILE"),
]
Extractor = Annotated[
    str | None, _loading("The class of a Stable-Baselines3 zip's custom features extractor.", metavar="MODULE:CLASS")
]
Base = Annotated[
    str | None, _loading("The original function or module, if AGENT is the repair of one.", metavar="MODULE:NAME")
]
Output = Annotated[str | None, _loading("Which of a network's outputs is its action: a name or a position.")]
ActionScale = Annotated[
    str | None,
    _loading(
        "How to map a network's output to actions: clip, rescale from ±1 to the bounds, tanh and then rescale, or none."
    ),
]
TrustCode = Annotated[bool, _loading("Run the code in a TorchScript file.", "--trust-code")]
Expected = Annotated[float | None, _general("The return that the agent should score. By default, the recorded one.")]
Stochastic = Annotated[
    bool, _loading("Sample actions from the policy, instead of acting deterministically.", "--stochastic")
]
Seat = Annotated[str | None, _loading("Which player the agent is in a multi-player game, by number or name.")]
Opponent = Annotated[str | None, _loading("The policy of the other players: an AGENT, random, or in OpenSpiel mcts:N.")]
Assets = Annotated[
    Path | None, _loading("A checkout of multiagent-competition, for the humanoid games.", metavar="DIR")
]
MaxSteps = Annotated[int | None, _loading("End each episode after this many steps.")]

_running = _panel("Where it runs")
Workers = Annotated[
    int | None, _running("Worker processes. By default all cores, if that is faster than one.", metavar="N")
]
Ray = Annotated[str | None, _running("Run the workers on Ray: HOST:PORT, auto or local.", metavar="ADDRESS")]
Device = Annotated[str, _running("The device for training the networks: cpu, cuda or cuda:N.")]

Span = Annotated[int | None, _effect("How many consecutive actions to perturb. By default it is chosen from the data.")]
Gamma = Annotated[float | None, _effect("The discount factor. By default 0.99, or 1 in a win-or-lose game.")]
Horizon = Annotated[
    int | None, _effect("How many steps of reward to count. By default 100, or all in a win-or-lose game.")
]
ExcludeOwn = Annotated[bool, _effect("Exclude the agent's own action when drawing a random one.", "--exclude-own")]
Perturb = Annotated[
    str | None,
    _effect(
        "What replaces the agent's action: random (the default), repeat for the last action again, or its own action "
        "with noise, noise:SD (Gaussian) or noise:LOW,HIGH (uniform)."
    ),
]

W = Annotated[
    float | None, _mask("A fixed bonus for replacing the agent's action. By default it adapts to --tolerance.", "--w")
]
Tolerance = Annotated[
    float | None,
    _mask("The fraction of the return that the mask may lose. By default 0.005, or 2.5 points of win rate in a game."),
]

_PARTS = "comma-separated keys of info, or module:function"
Parts = Annotated[str | None, _loading(f"The reward components: {_PARTS}. By default they are detected.")]
Signals = Annotated[str | None, _loading(f"Quantities to show beside the reward: {_PARTS}.")]

InsteadOf = Annotated[
    str,
    _general(
        "The alternative action: its name, comma-separated numbers (_ keeps the agent's value), another AGENT, "
        "best to search for one, or logged with --log.",
        metavar="X",
    ),
]
Step = Annotated[int | None, _general("The step of the episode to ask about, counted from zero.", metavar="T")]
Along = Annotated[str | None, _general("Take the state from this other agent's episode.", metavar="AGENT")]
State = Annotated[str | None, _general("Ask about this observation instead of a step, as comma-separated numbers.")]
Held = Annotated[int, _general("For how many steps the alternative is played.")]
Disturbance = Annotated[
    float | None,
    _general(
        "The adversary's weight in the executed action. By default that of the agent's training. For any other value, "
        "an adversary is trained first."
    ),
]
_conditions = _panel("Changes to the environment")
Mass = Annotated[float, _conditions("Multiply the environment's mass.")]
Friction = Annotated[float, _conditions("Multiply the environment's friction.")]
Axis = Annotated[list[str] | None, _conditions("Set a constructor argument or attribute.", metavar="NAME=VALUE")]
OneDelay = Annotated[int, _conditions("Delay each action by this many steps.")]
OneActionNoise = Annotated[
    float,
    _conditions("The weight of a random action that is mixed in, or its probability for discrete actions."),
]
OneObservationNoise = Annotated[float, _conditions("Gaussian observation noise, in standard deviations of each entry.")]
ResetOptions = Annotated[str | None, _conditions("The options to pass to every env.reset.", metavar="JSON")]
Simulate = Annotated[bool, _general("Measure by rollouts in the simulator, or use only the critic's estimate.")]
CriticsGamma = Annotated[
    float | None, _general("The discount factor. By default 0.99, or that of an agent from whyrl train.")
]
CriticsHorizon = Annotated[
    int | None, _general("How many steps of reward to count. By default 100, or more if whyrl trained the critics.")
]

Agents = Annotated[list[str], typer.Argument(metavar="AGENT...", help=f"One or more of: {_AGENT}")]
_factors = _panel("The grid")
_curve = _panel("The curves (pass '' to skip one)")
Masses = Annotated[str | None, _factors("Multipliers of mass. By default 0.5,0.6,...,1.5.")]
Frictions = Annotated[str | None, _factors("Multipliers of friction. By default 0.5,0.6,...,1.5.")]
Axes = Annotated[
    list[str] | None, _factors("A constructor argument or attribute. Up to two axes in all.", metavar="NAME=1,2,3")
]
ActionNoise = Annotated[
    str | None,
    _curve("Weights, or for discrete actions probabilities, of a random action. By default 0,0.1,0.2,0.3,0.5,0.7."),
]
ObservationNoise = Annotated[
    str | None, _curve("Noise levels, in standard deviations of each entry. By default 0,0.05,0.1,0.2,0.4,0.8.")
]
Delay = Annotated[str | None, _curve("Action delays, in steps. By default 0,1,2,3,5,8.")]
EpisodesEach = Annotated[
    int | None, _general("Episodes for each setting. By default 10, or as many as the budget covers.")
]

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
Resume = Annotated[bool, _general("Resume the run in --out, with its saved settings.", "--resume")]
TrainingSeed = Annotated[
    int | None, _general("The seed of training, and of the first evaluation episode. By default 0.")
]
TrainingSeeds = Annotated[str | None, _general("Train one agent for each of these seeds, such as 0,1,2,3,4.")]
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
TestEpisodes = Annotated[
    int | None, _general("How many test episodes to play. By default 100, or fewer on a small budget.")
]
RepairOut = Annotated[
    Path, _general("The folder for the repaired agent, its checkpoints and its report.", metavar="DIR")
]
ResumeRepair = Annotated[bool, _general("Resume the run in --out. Repeat its other flags.", "--resume")]
Alpha = Annotated[float | None, _learner("The adversary's weight in the executed action, 0.1 by default.")]
Probabilistic = Annotated[
    bool, _learner("Let the adversary replace the whole action, with probability alpha.", "--probabilistic")
]
Minimax = Annotated[
    bool,
    _learner(
        "Use the worst corner of the action space as the disturbance, instead of a learned adversary.", "--minimax"
    ),
]
SharedCritic = Annotated[
    bool, _learner("One critic backbone, with a head for each reward component.", "--shared-critic")
]
Ensemble = Annotated[int | None, _learner("How many sets of critics to train, 1 by default.")]
TrainingGamma = Annotated[float | None, _learner("The discount factor. By default 0.9 to 0.99, by episode length.")]
Width = Annotated[int | None, _learner("The width of the networks' two hidden layers, 64 by default.")]
Batch = Annotated[int | None, _learner("The minibatch size, 64 by default.")]
