"""Sends a task and its jobs to a worker. These pickles only ever pass between the processes of one run."""

import io
import pickle
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from whyrl._core.errors import StartAgain, brief
from whyrl._core.networks import one_thread
from whyrl._core.rollout.task import Task
from whyrl._core.schedule.budget import Budget, Limits
from whyrl._core.seeds import derive, seeded_globals
from whyrl._core.sim.self_check import Mismatch

_QUESTIONS = 8


class Failure(NamedTuple):
    text: str
    is_traceback: bool


class Common:
    """Objects that both sides hold, so that a job or a saved state names them instead of carrying them."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects = objects
        self._numbers = {id(entry): number for number, entry in enumerate(objects)}

    def dumps(self, value: Any) -> bytes:
        numbers = self._numbers

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, entry: Any) -> int | None:
                return numbers.get(id(entry))

        Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        objects = self._objects

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return objects[number]

        return Unpickler(io.BytesIO(data)).load()


def answers(task: Task) -> np.ndarray:
    """A few of the agent's actions, which its copy in a worker must repeat."""
    probe = task.world.start.probes[0]
    agent = task.agent.quick
    rows = np.linspace(0, probe.length - 1, _QUESTIONS).astype(int)
    legal = None if probe.legal is None else probe.legal[rows]
    with seeded_globals("answers"):
        return task.actions.checked(
            agent.act(probe.observations[rows], agent.blank_memory(len(rows)), legal, derive(rows))[0]
        )


def pack(task: Task, budget: Budget, expected: np.ndarray) -> tuple[Common, bytes]:
    objects = [task, task.world, task.agent, task.agent.quick, *task.world.shared_by_lanes()]
    return Common([budget, *objects]), cloudpickle.dumps((objects, expected))


_settled: tuple[Common, Budget]  # In a worker, which serves one task.


def settle(cargo: bytes) -> Failure | None:
    """Rebuilds the task, and holds it against the episodes that the original played."""
    global _settled
    try:
        with one_thread(), seeded_globals("settle"):
            objects, expected = pickle.loads(cargo)
            task = objects[0]
            common = Common([budget := Budget(task.world.step_counter, Limits()), *objects])
            task.world.check_copy(lambda states: common.loads(common.dumps(states)))
            if not np.allclose(answers(task), expected, atol=1e-4):  # Another machine may round differently.
                raise Mismatch("the agent's actions differed, so it may have a generator or a memory of its own")
    except Mismatch as mismatch:
        return Failure(f"in a worker's copy, {mismatch}", False)
    except ImportError as error:
        return Failure(f"a worker lacks a module: {brief(error)}", False)
    except Exception:
        return Failure(traceback.format_exc(), True)
    _settled = common, budget
    return None


def perform(job: bytes) -> bytes | Failure:
    """The job's result, or the reason to start again, and its steps."""
    common, budget = _settled
    try:
        with one_thread():
            before = budget.spent
            try:
                result = common.loads(job)()
            except StartAgain as cause:
                result = cause
            return common.dumps((result, budget.spent - before))
    except Exception:
        return Failure(traceback.format_exc(), True)
