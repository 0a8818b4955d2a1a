"""The `whyrl` command. Nothing heavy is imported until a command runs, so that `--help` is quick."""

import os
import sys
import traceback
from pathlib import Path

import typer

import whyrl
from whyrl._core.cli import options as o
from whyrl._core.cli import robust
from whyrl._core.cli.running import numbers, own_loading, run, run_saving, split_flags
from whyrl._core.errors import InputError
from whyrl._core.schedule.clock import as_command
from whyrl._core.storage import EXPLAINER_FILES

app = typer.Typer(
    help="Explain trained reinforcement-learning agents, and check every explanation against the simulator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(seed: o.Seed = 0, out: o.Out = Path("out/demo")) -> None:
    """Explain a bundled agent that swings a pendulum up."""
    run(out, lambda: whyrl.demo(seed=seed), EXPLAINER_FILES)


@app.command()
def check(
    agent: o.Agent,
    episodes: o.Episodes = 10,
    seed: o.Seed = 0,
    out: o.Out = Path("out/check"),
    expected: o.Expected = None,
    fail_when: o.FailWhen = None,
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
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
    axis: o.Axis = None,
    delay: o.OneDelay = 0,
    action_noise: o.OneActionNoise = 0.0,
    observation_noise: o.OneObservationNoise = 0.0,
    reset_options: o.ResetOptions = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Check that the agent loads correctly, and that its simulator's state can be restored."""
    loading, asked = split_flags(locals())
    run(out, lambda: whyrl.check(whyrl.load(agent, **loading), **asked))


@app.command()
def diagnose(
    agent: o.Agent,
    episodes: o.EpisodesToDiagnose = None,
    failures: o.Failures = None,
    seeds: o.Seeds = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/diagnose"),
    log: o.Log = None,
    log_episodes: o.LogEpisodes = None,
    fail_when: o.FailWhen = None,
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
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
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
    """Find failed episodes, and the smallest change of actions that saves each."""
    loading, asked = split_flags(locals())
    asked["seeds"] = numbers("--seeds", seeds)
    run(out, lambda: whyrl.diagnose(whyrl.load(agent, **loading), **asked))


@app.command()
def diff(
    old: o.OldAgent,
    new: o.NewAgent,
    episodes: o.Episodes = 100,
    max_drop: o.AllowedDrop = 0.0,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/diff"),
    fail_when: o.FailWhen = None,
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    extractor: o.Extractor = None,
    base: o.Base = None,
    stochastic: o.Stochastic = False,
    output: o.Output = None,
    action_scale: o.ActionScale = None,
    old_load: o.OldLoad = None,
    new_load: o.NewLoad = None,
    trust_code: o.TrustCode = False,
    seat: o.Seat = None,
    opponent: o.Opponent = None,
    assets: o.Assets = None,
    max_steps: o.MaxSteps = None,
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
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
    """Compare two agents on the same episodes, and exit with status 1 if the new one is worse."""
    loading, asked = split_flags(locals())
    agents = [(asked.pop(side), own_loading(f"{side}_load", asked.pop(f"{side}_load"))) for side in ("old", "new")]
    if not run(out, lambda: whyrl.diff(*(whyrl.load(agent, **loading | own) for agent, own in agents), **asked)).passed:
        raise typer.Exit(1)


@app.command()
def explain(
    agent: o.Agent,
    method: o.Method = None,
    episodes: o.EpisodesToExplain = None,
    worst: o.Worst = None,
    seeds: o.Seeds = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/explain"),
    log: o.Log = None,
    log_episodes: o.LogEpisodes = None,
    fail_when: o.FailWhen = None,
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
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
    axis: o.Axis = None,
    delay: o.OneDelay = 0,
    action_noise: o.OneActionNoise = 0.0,
    observation_noise: o.OneObservationNoise = 0.0,
    reset_options: o.ResetOptions = None,
    parts: o.Parts = None,
    signals: o.Signals = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    exclude_own: o.ExcludeOwn = False,
    perturb: o.Perturb = None,
    w: o.W = None,
    tolerance: o.Tolerance = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Find the steps at which the agent's actions mattered most to the return."""
    loading, asked = split_flags(locals())
    asked["seeds"] = numbers("--seeds", seeds)
    run(out, lambda: whyrl.explain(whyrl.load(agent, **loading), **asked), EXPLAINER_FILES)


@app.command()
def compare(
    agent: o.Agent,
    methods: o.Methods = None,
    episodes: o.Episodes = 100,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/compare"),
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
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
    axis: o.Axis = None,
    delay: o.OneDelay = 0,
    action_noise: o.OneActionNoise = 0.0,
    observation_noise: o.OneObservationNoise = 0.0,
    reset_options: o.ResetOptions = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    exclude_own: o.ExcludeOwn = False,
    perturb: o.Perturb = None,
    w: o.W = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Test which explainer finds the important steps best for this agent."""
    loading, asked = split_flags(locals())
    asked["methods"] = None if methods is None else [name.strip() for name in methods.split(",") if name.strip()]
    run(out, lambda: whyrl.compare(whyrl.load(agent, **loading), **asked))


@app.command()
def attack(
    agent: o.Agent,
    method: o.Method = None,
    ratio: o.Ratio = 0.1,
    max_drop: o.MaxDrop = None,
    episodes: o.EpisodesToAttack = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.Out = Path("out/attack"),
    fail_when: o.FailWhen = None,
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
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
    axis: o.Axis = None,
    delay: o.OneDelay = 0,
    action_noise: o.OneActionNoise = 0.0,
    observation_noise: o.OneObservationNoise = 0.0,
    reset_options: o.ResetOptions = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    exclude_own: o.ExcludeOwn = False,
    perturb: o.Perturb = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Measure the drop in return when actions are perturbed at the most important steps."""
    loading, asked = split_flags(locals())
    if run(out, lambda: whyrl.attack(whyrl.load(agent, **loading), **asked)).passed is False:
        raise typer.Exit(1)


@app.command()
def repair(
    agent: o.Agent,
    strategy: o.Strategy = None,
    method: o.Method = None,
    episodes: o.TestEpisodes = None,
    seed: o.Seed = 0,
    budget: o.Budget = None,
    time: o.Time = None,
    out: o.RepairOut = Path("out/repair"),
    resume: o.ResumeRepair = False,
    fail_when: o.FailWhen = None,
    env: o.Env = None,
    env_kwargs: o.EnvKwargs = None,
    normalization: o.Normalization = None,
    extractor: o.Extractor = None,
    stochastic: o.Stochastic = False,
    output: o.Output = None,
    action_scale: o.ActionScale = None,
    trust_code: o.TrustCode = False,
    seat: o.Seat = None,
    opponent: o.Opponent = None,
    assets: o.Assets = None,
    max_steps: o.MaxSteps = None,
    mass: o.Mass = 1.0,
    friction: o.Friction = 1.0,
    axis: o.Axis = None,
    delay: o.OneDelay = 0,
    action_noise: o.OneActionNoise = 0.0,
    observation_noise: o.OneObservationNoise = 0.0,
    reset_options: o.ResetOptions = None,
    span: o.Span = None,
    gamma: o.Gamma = None,
    horizon: o.Horizon = None,
    perturb: o.Perturb = None,
    workers: o.Workers = None,
    ray: o.Ray = None,
) -> None:
    """Retrain the agent on its failures, and test the result against plain fine-tuning."""
    loading, asked = split_flags(locals())
    run_saving(out, lambda: whyrl.repair(whyrl.load(agent, **loading), out=out, **asked))


for command in (robust.why, robust.sweep, robust.train):
    app.command()(command)


def main() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    arguments = sys.argv[1:]
    del sys.argv[1:]  # The user's own code may parse the command line too.
    try:
        with as_command():
            app(arguments, prog_name="whyrl")
    except InputError as error:
        print(f"whyrl: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        traceback.print_exc()
        sys.exit(3)
