"""What `repair` settles before any training: the strategy, the folder, and each arm's share of the budget."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from whyrl._core.arguments.explainer_request import Method, Request
from whyrl._core.checkpoints import require_same_settings
from whyrl._core.errors import InputError, did_you_mean
from whyrl._core.failure import Condition, FailureRule
from whyrl._core.folders import require_replaceable
from whyrl._core.importance.explainer import Explainer, lacks_restores
from whyrl._core.judge.failure import resolve_rule
from whyrl._core.planning import Plan, step_seconds
from whyrl._core.records import EffectSettings, Episode
from whyrl._core.repair_records import Recipe, RepairSettings
from whyrl._core.retrain import files
from whyrl._core.retrain.arms import AMENDING, CONTROLS, GUIDED, PERIODS, RESCUE
from whyrl._core.retrain.repairable import fine_tuning_of, format_of
from whyrl._core.rollout.defaults import default_budget
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task
from whyrl._core.schedule import phases
from whyrl._core.schedule.budget import BudgetTooSmall, rounded
from whyrl._core.seeds import private_episode_seeds
from whyrl._core.sim.probes import FEWEST_PROBES
from whyrl._core.storage import RESULT_FILES, spare_agents, spare_training

_TEST_EPISODES = 100
# Of each arm.
_EFFORT = 4
_MOST_STEPS = 400_000
_MOST_OFF_POLICY_STEPS = 150_000  # Its updates take far longer than its steps, and need fewer.
_LEAST_STEPS = 1000
_SELECTING = (10, 300)
_ACCEPTING_PER_SELECTING = 4
_GROWTH = 3  # A repaired agent's episodes may be this much longer.
_WITH_JUDGING = 1.6  # A run's steps over those of its training, roughly.
# The time that learning adds to a step, roughly.
_ON_POLICY_SECONDS = 1e-4
_OFF_POLICY_SECONDS = 1e-3

_COMPARED_STEPS = 10
_OTHER_MACHINE = 1e-3  # What its rounding may change.


def choose_strategy(task: Task, strategy: str | None, method: Method | None) -> str:
    known = (RESCUE, *GUIDED, *CONTROLS)
    fine_tuning = fine_tuning_of(task)
    tunable = fine_tuning is not None
    can_rescue = fine_tuning is not None and fine_tuning.learns_from_rescues
    lack = lacks_restores(task)
    if task.agent.amendment is not None:
        raise InputError("This agent already has an override. Repair the original, with a larger --budget.")
    if not strategy and can_rescue and not (lack or method is not None or task.settings.whole_moves):
        return RESCUE
    strategy = strategy or ("correct" if not tunable else "plain" if lack else task.settings.repair_strategy)
    if strategy not in known:
        raise InputError(
            f"Unknown strategy {strategy!r}.{did_you_mean(str(strategy), known)} Give one of {', '.join(known)}."
        )
    if not tunable and strategy not in AMENDING:
        raise InputError(
            f"{strategy} fine-tunes a network, and {format_of(task).why_untrainable}. Use correct or table."
        )
    if strategy == RESCUE and not can_rescue:
        raise InputError(f"rescue needs a Stable-Baselines3 agent. Use {task.settings.repair_strategy}.")
    if lack and strategy != "plain":
        raise InputError(f"{strategy} {lack}. Only an agent that can be trained can be repaired here, by plain.")
    if method is not None and strategy not in GUIDED:
        raise InputError(f"The strategy {strategy} uses no explainer. Drop --method.")
    return strategy


def require_free(folder: Path) -> None:
    spare_training(folder)
    if taken := [
        name for name in (files.MODEL_FILE, files.STATISTICS_FILE, files.ONNX_FILE) if (folder / name).exists()
    ]:
        raise InputError(f"{folder} holds a {taken[0]}, which a repair never overwrites. Choose another --out.")
    spare_agents(folder)
    require_replaceable(folder, RESULT_FILES)


def require_same_rule(earlier: str | None, given: FailureRule | None) -> None:
    """A resumed run keeps its rule, so `fail_when` may be left out."""
    if given and given.fail_when != earlier:
        had = f"--fail-when {earlier!r}" if earlier else "the default failure rule"
        raise InputError(f"The run to resume has {had}, not {given.fail_when!r}. Repeat its command.")


def resumed_rule(run: files.RepairRun, given: FailureRule | None) -> FailureRule:
    rule = run.rule or FailureRule((Condition("below", run.failing_below),))
    require_same_rule(rule.fail_when, given)
    if not given and rule.conditions[0].kind == "function":  # A name in a file is never imported.
        raise InputError(f"The run to resume defines failure by the function {rule.fail_when}. Repeat its --fail-when.")
    return given or rule


def usual_steps_each(task: Task) -> int:
    """Of the strategy, and of each control."""
    fine_tuning = fine_tuning_of(task)
    most = _MOST_OFF_POLICY_STEPS if fine_tuning and fine_tuning.off_policy else _MOST_STEPS
    return min(most, default_budget(task, _EFFORT))


def run_plan(task: Task, strategy: str, checkpoints: bool, resumed: bool) -> Plan:
    fine_tuning = fine_tuning_of(task)
    arms = len({strategy, *CONTROLS})
    learning_seconds = _OFF_POLICY_SECONDS if fine_tuning and fine_tuning.off_policy else _ON_POLICY_SECONDS
    return Plan(
        f"repair the agent by {strategy} and train its controls",
        _WITH_JUDGING * arms * usual_steps_each(task),
        seconds=math.inf,
        step_seconds=step_seconds(task) + learning_seconds,
        sizes_itself=True,
        checkpoints=checkpoints,
        resumed=resumed,
    )


def begin(
    manager: RolloutManager,
    asked: Request,
    strategy: str,
    episodes: int | None,
    budget: int | None,
    given: FailureRule | None,
) -> tuple[files.RepairRun, Explainer | None]:
    task = manager.task
    guided = strategy in GUIDED
    manager.audit([manager.play_reported(private_episode_seeds(manager.seed, "first look", 1)[0])])
    settings = _plan(manager, asked.settings, strategy, asked.name(task) if guided else None, episodes, budget)
    played = _selecting_episodes(manager, settings, given)
    rule = resolve_rule(manager, given, played)
    bar = rule.failing_below([episode.return_ for episode in played], [rule.failed(episode) for episode in played])
    before = manager.budget.spent
    explainer = None
    with manager.budget.steps(phases.REPAIR_EXPLAINING * settings.steps_each):
        if guided:
            asked.settle_span(manager)
            explainer = asked.explainer(manager)
    settings = replace(settings, span=asked.settings.span)
    run = files.RepairRun(settings, task.names, bar, manager.budget.spent - before, conditions=task.conditions)
    return replace(run, rule=rule, recipe=task.origin.source.recipe, behaviour=_behaviour(task)), explainer


def require_same_task(task: Task, earlier: files.RepairRun | Path | None) -> None:
    """Equal names are not enough: a factory or a file may have changed. A finished run is given by its folder."""
    recipe = files.read_description(earlier).recipe if isinstance(earlier, Path) else earlier and earlier.recipe
    if recipe:
        # As they would be read back, so that a tuple equals its list.
        was, now = (TypeAdapter(Recipe).dump_python(own, mode="json") for own in (recipe, task.origin.source.recipe))
        require_same_settings(was, now, "Repeat its command.")
    was_seen = earlier.behaviour if isinstance(earlier, files.RepairRun) else []
    is_seen = _behaviour(task)
    if len(was_seen) == len(is_seen) and not np.allclose(was_seen, is_seen, _OTHER_MACHINE, _OTHER_MACHINE):
        raise InputError(
            "The run cannot resume: the agent or the environment no longer behaves as it did. "
            "Repeat its command on the same files, or choose another --out."
        )


def _behaviour(task: Task) -> list[float]:
    """Of the first steps of the self-check, which a simulator that cannot be restored would not repeat."""
    if not task.world.can_restore or task.world.start.agent_keeps_state:
        return []
    probes = task.world.start.probes[:FEWEST_PROBES]
    parts = [(task.layout.numbers(probe.observations), probe.actions, probe.rewards) for probe in probes]
    return [float(np.abs(values[:_COMPARED_STEPS]).mean()) for own in parts for values in own]


def _selecting_episodes(manager: RolloutManager, settings: RepairSettings, given: FailureRule | None) -> list[Episode]:
    seeds = private_episode_seeds(manager.seed, "selecting", settings.selecting_episodes)
    if given and given.needs_info:  # Bulk play may run on arrays, which give none.
        return list(manager.play_each_reported(seeds))
    played = manager.play(seeds, "validation", observations=False)
    if len(played) < len(seeds):
        raise BudgetTooSmall("to evaluate the agents")
    return list(played)


def _plan(
    manager: RolloutManager,
    effect: EffectSettings,
    strategy: str,
    method: str | None,
    episodes: int | None,
    budget: int | None,
) -> RepairSettings:
    """A budget leaves room for judging agents whose episodes have grown longer."""
    length = manager.typical_length
    arms = len({strategy, *CONTROLS})
    each = usual_steps_each(manager.task)
    if budget:
        length = min(_GROWTH * length, manager.longest, manager.task.settings.decided_within)
        each = int(manager.budget.share(phases.REPAIR_TRAINING) / arms)
    share = phases.REPAIR_SELECTING_ON_ARRAYS if manager.world.has_arrays and not budget else phases.REPAIR_SELECTING
    selecting = int(np.clip(share * each / length, *_SELECTING))
    episodes = episodes or (
        int(np.clip(phases.REPAIR_TESTS.share * budget / (1 + arms) / length, 10, _TEST_EPISODES))
        if budget
        else _TEST_EPISODES
    )
    # Among few episodes, one outlier can hide a large gain.
    accepting = max(_ACCEPTING_PER_SELECTING * selecting, min(episodes, _TEST_EPISODES))
    judging = length * ((1 + arms * PERIODS) * selecting + 2 * accepting + (1 + arms) * episodes)
    if budget and (each := int(0.97 * (manager.budget.left - judging) / arms)) < max(judging / 4 / arms, _LEAST_STEPS):
        least = rounded(manager.budget.spent + 1.4 * judging + 1100 * arms)
        raise BudgetTooSmall(f"to train and to evaluate {arms} agents", f"Give at least {least:,}, leave it out")
    if budget:  # The controls are validated too, as far as that leaves steps to train.
        each = max(each - int(length * accepting * (arms - 1) / arms), min(each, _LEAST_STEPS), each // 2)
    return RepairSettings(
        **vars(effect),
        strategy=strategy,
        method=method,
        seed=int(manager.seed),
        episodes=int(episodes),
        budget=budget and int(budget),
        steps_each=each,
        selecting_episodes=selecting,
        accepting_episodes=accepting,
    )
