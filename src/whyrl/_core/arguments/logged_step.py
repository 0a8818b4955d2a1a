"""The step of a log that `why` is asked about."""

from collections.abc import Sequence
from typing import Any

from whyrl._core.arguments.counterfactual_query import CounterfactualQuery, QueryState
from whyrl._core.errors import InputError, require_int
from whyrl._core.log_records import LogSummary
from whyrl._core.logs.opening import open_log
from whyrl._core.logs.played import replay_all
from whyrl._core.logs.replay import without_simulator
from whyrl._core.logs.selection import Selection, chosen_episodes, logged_seeds
from whyrl._core.report import log_findings
from whyrl._core.rollout.manager import RolloutManager
from whyrl._core.rollout.task import Task
from whyrl._core.storage import PathLike

LOGGED = "logged"


def select_one(
    task: Task, log: PathLike, positions: Sequence[int] | None, seed: int, step: int | None, along: Any
) -> Selection:
    if step is None or along is not None:
        raise InputError("With --log, name the state with --step T alone, and leave out --state and --along.")
    opened = open_log(log)
    if positions is None and opened.count > 1:
        indices = [index for index, own in enumerate(logged_seeds(opened)) if own == seed]
    else:
        indices = chosen_episodes(opened, positions, None, None, 1)
    if len(indices) != 1:
        raise InputError(
            f"{opened.path} holds {opened.count:,} episodes, and why asks about one. "
            f"Give --log-episodes with one position, from 0 to {opened.count - 1}."
        )
    selection = Selection(task, opened, indices)
    _require_step(selection, step, selection.read(indices[0]).length)
    return selection


def alternative(selection: Selection, instead_of: Any, step: int, span: int) -> Any:
    """`instead_of` itself, unless it asks for the logged action."""
    if not (isinstance(instead_of, str) and instead_of.strip().lower() == LOGGED):
        return instead_of
    require_int("span", span, 1)
    actions = selection.read(selection.indices[0]).actions[step : step + span]
    if len(actions) < span or (actions != actions[0]).any():
        raise InputError(
            f"The log does not hold one action for {span} steps from step {step}. Give a shorter --span, or test the "
            "whole override with whyrl diagnose --log."
        )
    return actions[0].astype(selection.task.actions.space.dtype).tolist()


def query_state(
    query: CounterfactualQuery, manager: RolloutManager | None, selection: Selection, step: int
) -> tuple[QueryState, LogSummary]:
    """It is measured only if the replay follows the log beyond that step."""
    [index] = selection.indices
    [replayed] = replay_all(selection, manager, [index]) if manager else [without_simulator(selection, index)]
    log = selection.summary([replayed.entry])
    query.follows_log = True
    query.warnings += [*selection.log.notes, *log_findings.notes(log)]
    episode = replayed.episode
    if manager and episode and (replayed.stands_for_log or step < episode.length):
        _require_step(selection, step, episode.length)
        if not query.unmeasured:
            manager.audit([episode])
    else:
        episode = replayed.recorded
        told = log_findings.replay(replayed.entry)
        if replayed.last_observation is None:
            raise InputError(f"{told} It holds no observations either, so the state at step {step} is unknown.")
        if manager:
            query.unmeasured = f"the simulator does not follow the log to that step ({replayed.entry.reason})"
    assert episode
    query.check_simulator(None)
    return QueryState(episode.observations[[step]], episode, step), log


def _require_step(selection: Selection, step: int, length: int) -> None:
    if step >= length:
        raise InputError(
            f"Step {step} is past the end of episode {selection.indices[0]} of the log, which has {length:,} steps. "
            f"Give a --step from 0 to {length - 1}."
        )
