"""The commands about reasons and robustness: `why`, `sweep` and `train`."""

from pathlib import Path

import whyrl
from whyrl._core.cli import options as o
from whyrl._core.cli.running import axis as parse_axis
from whyrl._core.cli.running import numbers, run, run_saving, split_flags


def why(
    agent: o.Agent,
    instead_of: o.InsteadOf = ...,  # type: ignore[assignment]
    step: o.Step = None,
    along: o.Along = None,
    state: o.State = None,
    span: o.Held = 1,
    alpha: o.Disturbance = None,
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
    gamma: o.CriticsGamma = None,
    horizon: o.CriticsHorizon = None,
    simulate: o.Simulate = True,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/why"),
    log: o.Log = None,
    log_episodes: o.LogEpisodes = None,
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    extractor: o.Extractor = None,
    base: o.Base = None,
    stochastic: o.Stochastic = False,
    output: o.Output = None,
    action_scale: o.ActionScale = None,
    trust_code: o.TrustCode = False,
    seat: o.Seat = None,
    opponent: o.Opponent = None,
    assets: o.Assets = None,
    max_steps: o.MaxSteps = None,
    axis: o.Axis = None,
    delay: o.OneDelay = 0,
    action_noise: o.OneActionNoise = 0.0,
    observation_noise: o.OneObservationNoise = 0.0,
    reset_options: o.ResetOptions = None,
    parts: o.Parts = None,
    signals: o.Signals = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Compare the agent's action with an alternative, by reward component."""
    loading, asked = split_flags(locals(), own=("mass", "friction"))
    run(out, lambda: whyrl.why(whyrl.load(agent, **loading), **asked))


def sweep(
    agent: o.Agents,
    episodes: o.EpisodesEach = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/sweep"),
    fail_when: o.FailWhen = None,
    mass: o.Masses = None,
    friction: o.Frictions = None,
    axis: o.Axes = None,
    action_noise: o.ActionNoise = None,
    observation_noise: o.ObservationNoise = None,
    delay: o.Delay = None,
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    extractor: o.Extractor = None,
    base: o.Base = None,
    stochastic: o.Stochastic = False,
    output: o.Output = None,
    action_scale: o.ActionScale = None,
    trust_code: o.TrustCode = False,
    seat: o.Seat = None,
    opponent: o.Opponent = None,
    assets: o.Assets = None,
    max_steps: o.MaxSteps = None,
    reset_options: o.ResetOptions = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Find the mass, friction, noise or delay at which the agent fails."""
    loading, asked = split_flags(
        locals(), own=("mass", "friction", "axis", "action_noise", "observation_noise", "delay")
    )
    asked["axes"] = dict(map(parse_axis, asked.pop("axis") or ()))
    for name in ("mass", "friction", "action_noise", "observation_noise", "delay"):
        asked[name] = numbers(f"--{name.replace('_', '-')}", asked[name], int if name == "delay" else float)
    run(out, lambda: whyrl.sweep([whyrl.load(one, **loading) for one in agent], **asked))


def train(
    env: o.TrainingEnv = None,
    algo: o.Algo = None,
    out: o.TrainingOut = Path("out/train"),
    resume: o.Resume = False,
    seed: o.TrainingSeed = None,
    seeds: o.TrainingSeeds = None,
    steps: o.Steps = None,
    budget: o.Budget = None,
    time: o.Time = None,
    episodes: o.FinalEpisodes = None,
    env_kwargs: o.EnvKwargs = None,
    max_steps: o.MaxSteps = None,
    parts: o.Parts = None,
    alpha: o.Alpha = None,
    probabilistic: o.Probabilistic = False,
    minimax: o.Minimax = False,
    shared_critic: o.SharedCritic = False,
    ensemble: o.Ensemble = None,
    gamma: o.TrainingGamma = None,
    width: o.Width = None,
    batch: o.Batch = None,
    device: o.Device = "cpu",
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Train an action-robust agent, with a critic for each reward component."""
    loading, asked = split_flags(locals())
    asked["seeds"] = numbers("--seeds", seeds)
    run_saving(out, lambda: whyrl.train(out=out, **loading, **asked))
