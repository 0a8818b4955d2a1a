"""Checks what was asked of `train`, and fills in the rest from the length of the environment's episodes."""

import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np

from whyrl._core.actions import ActionSet
from whyrl._core.agents.origin import EnvRecord, Origin, Setup
from whyrl._core.arguments.checks import episode_seeds, require_run
from whyrl._core.errors import InputError, did_you_mean, require_int, require_number
from whyrl._core.loading.environments import EnvRequest, is_id, open_environment, split
from whyrl._core.loading.formats.base import BuildOptions
from whyrl._core.loading.formats.function import Function
from whyrl._core.records import MAX_EPISODES
from whyrl._core.robust.trainer import ROUND, Plan
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall
from whyrl._core.seeds import seeded_globals
from whyrl._core.why_records import TrainSettings

ALGORITHMS = [f"{prefix}{base}" for base in ("ddpg", "td3") for prefix in ("", "dr-", "ar-", "drnr-")]
ALPHA = 0.1
WIDTH = 64
BATCH = 64
EPISODES = 20
MAX_SEEDS = 64
MAX_STEPS = 10**8
MAX_FEATURES = 4096
MAX_MINIMAX_ENTRIES = 6
_STEPS = (20_000, 300_000)
_STEPS_PER_EPISODE_STEP = 400
_OPEN_ENDED_LENGTH = 300
_PERIODS = 40
_FEWEST_PERIODS = 4
_SETTLING_SHARE = 0.2
_VALIDATION_EPISODES = 6


def open_task(asked: dict[str, Any], earlier: TrainSettings | None) -> tuple[Task, dict[str, Any]]:
    """Also gives the arguments. What was not asked for is taken from the `earlier` run, if there is one."""
    given = {name: value for name, value in asked.items() if value is not None and value is not False}
    if earlier:
        stored = {name: value for name, value in asdict(earlier).items() if name in asked and value is not None}
        if earlier.unrecorded_kwargs and not {"env", "env_kwargs"} <= given.keys():
            raise InputError(
                f"The run's files could not hold its env_kwargs ({', '.join(earlier.unrecorded_kwargs)}). "
                "To resume it, give the environment and those arguments again."
            )
        given = stored | {"env": None} | given
    # An id from a file is only looked up, where one that the user typed may be imported.
    recorded = EnvRecord(env_id=earlier.env_id if earlier else None)
    if given.setdefault("env", None) is None and not recorded.env_id:
        raise InputError("Name the environment to train in, such as --env whyrl/CliffWorld-v0.")
    _design(given)
    task = _task(given, recorded, given.setdefault("algo", "drnr-ddpg"))
    require_run(task, given.setdefault("seed", 0), given.get("budget"))
    return task, given


def set_up(task: Task, given: dict[str, Any], budget: int | None) -> tuple[TrainSettings, Plan]:
    seed = given["seed"]
    require_int("The number of seeds", len(given.get("seeds", [seed])), 1, MAX_SEEDS)
    seeds = episode_seeds(seed, 1, given.get("seeds"))
    world = task.world
    shares_state = world.lanes.max_lanes == 1 and not (world.start.problem or world.start.saves_starts)
    if len(seeds) > 1 and (shares_state or world.copies_differ):
        raise InputError("Instances of this environment are not independent, so train one seed at a time, with --seed.")
    length = _episode_length(task)
    gamma = given.get("gamma", float(np.clip(round(1 - 3 / length, 3), 0.9, 0.99)))
    require_number("gamma", gamma, 0, 0.9999, above_low=True)
    plan, episodes = _plan(given, length, len(seeds), budget)
    settings = TrainSettings(
        **_design(given),
        gamma=float(gamma),
        algo=given["algo"],
        **_recorded_environment(given, task),
        parts=list(parts) if isinstance(parts := task.split.parts, list) else [],
        seed=int(seed),
        seeds=seeds,
        steps=plan.steps,
        episodes=episodes,
        budget=budget and int(budget),
    )
    return settings, plan


def _design(given: dict[str, Any]) -> dict[str, Any]:
    if (algo := given.get("algo", "drnr-ddpg")) not in ALGORITHMS:
        raise InputError(
            f"Unknown algo {algo!r}.{did_you_mean(str(algo), ALGORITHMS)} Give one of {', '.join(ALGORITHMS)}."
        )
    robust = algo.startswith(("ar-", "drnr-"))
    base = algo.rpartition("-")[2]
    require_number("alpha", alpha := given.get("alpha", ALPHA * robust), 0, 1)
    if not robust and (alpha or given.get("probabilistic") or given.get("minimax")):
        raise InputError(
            f"{algo} has no adversary, so it takes no alpha, probabilistic or minimax. Use ar-{base} or drnr-{base}."
        )
    if given.get("minimax") and (given.get("probabilistic") or not alpha):
        raise InputError("minimax needs an alpha above 0, and does not work with probabilistic. Drop one of them.")
    sizes = {}
    for name, usual, most in (("ensemble", 1, 32), ("width", WIDTH, 2048), ("batch", BATCH, 8192)):
        require_int(name, given.get(name, usual), 1, most)
        sizes[name] = int(given.get(name, usual))
    options = {name: bool(given.get(name)) for name in ("probabilistic", "minimax", "shared_critic")}
    return {"twins": base == "td3", "by_part": algo.startswith("dr"), "alpha": float(alpha)} | sizes | options


def _task(given: dict[str, Any], recorded: EnvRecord, algo: str) -> Task:
    """With an idle agent, which is all that the self-check needs."""
    with seeded_globals("load"):
        opened = open_environment(EnvRequest(given["env"], given.get("env_kwargs"), given.get("max_steps")), recorded)
        actions = ActionSet(opened.env_factory.first.action_space)
        idle = Function(lambda observation: (actions.low + actions.high) / 2).build(opened.env_factory, BuildOptions())
    name = opened.name
    origin = Origin(environment=recorded, setup=Setup(opened.substitutions))
    task = Task(idle.agent, opened.env_factory, origin, algo, name, False, split(given.get("parts"), None))
    task.warnings += opened.warnings
    if not task.actions.continuous:
        raise InputError(
            f"{algo} needs continuous actions, and {name} has discrete ones: {task.actions.layout}. Train with another "
            "library, such as Stable-Baselines3's DQN or PPO; whyrl why and explain work on that agent too."
        )
    if given.get("minimax") and task.actions.width > MAX_MINIMAX_ENTRIES:
        raise InputError(
            f"minimax tries every corner of the actions, so it takes up to {MAX_MINIMAX_ENTRIES} entries, and {name} "
            f"has {task.actions.width}. Drop it, and a network plays the adversary."
        )
    if task.layout.feature_count > MAX_FEATURES:
        raise InputError(
            f"{algo} takes observations of up to {MAX_FEATURES:,} numbers, not {task.layout}. Give it fewer."
        )
    return task


def _episode_length(task: Task) -> int:
    """Where failures end episodes and nothing else does, a trained agent will outlast the idle one by far."""
    probes = task.world.start.probes
    lengths = {task.world.first_length, *(probe.length for probe in probes if probe.ended)}
    open_ended = len(lengths) > 1 and all(probe.terminated for probe in probes if probe.ended)
    return task.time_limit or max(*lengths, _OPEN_ENDED_LENGTH * open_ended)


def _plan(given: dict[str, Any], length: int, seeds: int, budget: int | None) -> tuple[Plan, int]:
    """And the size of the final evaluation. Under a budget, every evaluated episode is priced at its full length."""
    episodes = given.get("episodes", EPISODES)
    steps = given.get("steps")
    require_int("episodes", episodes, 1, MAX_EPISODES)
    validations = np.inf
    fewest = _FEWEST_PERIODS * ROUND
    if steps is not None:
        require_int("steps", steps, fewest, MAX_STEPS)
    if budget:
        each = budget // seeds
        episodes = given.get("episodes", int(np.clip(phases.TRAIN_EVALUATION * each / length, 1, EPISODES)))
        validations = min(phases.TRAIN_VALIDATION * each // length, _VALIDATION_EPISODES * _PERIODS)
        room = int(each - (episodes + validations) * length)
        if room < (steps or fewest):
            left = f"it leaves {max(room, 0):,} steps a seed for training, and {steps or fewest:,} are needed"
            raise BudgetTooSmall(f"to train: {left}", "Raise it, leave it out")
        steps = steps or min(room, MAX_STEPS)
    steps = steps or int(np.clip(_STEPS_PER_EPISODE_STEP * length, *_STEPS))
    # Each period starts new episodes, so it must be long enough to finish some.
    periods = int(np.clip(steps // max(2 * length, 10 * ROUND), _FEWEST_PERIODS, _PERIODS))
    settling = max(1, round(_SETTLING_SHARE * periods))
    validated = int(min(_VALIDATION_EPISODES, validations / (periods - settling - 1)))
    return Plan(periods, settling, steps // ROUND * ROUND, validated), int(episodes)


def _recorded_environment(given: dict[str, Any], task: Task) -> dict[str, Any]:
    """A name of code is not recorded as the way to make it, since a file must never make whyrl import anything."""
    arguments = given.get("env_kwargs", {})
    is_plain = _is_plain(arguments)
    name = task.names[1]
    limit = given.get("max_steps")
    return {
        "env": name,
        "env_id": name if is_plain and is_id(given["env"]) else None,
        "env_kwargs": json.loads(json.dumps(arguments)) if is_plain else {},
        "unrecorded_kwargs": [] if is_plain else sorted(arguments),
        "max_steps": limit and int(limit),
    }


def _is_plain(value: Any) -> bool:
    """Whether JSON gives it back, but for tuples becoming lists."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(entry) for key, entry in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value))
