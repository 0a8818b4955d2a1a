"""`whyrl.train`: a robust agent whose critics can explain it."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from whyrl._core.arguments.checks import episode_seeds
from whyrl._core.arguments.training_setup import open_task, set_up
from whyrl._core.checkpoints import find_earlier_run, require_same_settings
from whyrl._core.durations import Duration
from whyrl._core.folders import claimed, require_replaceable
from whyrl._core.planning import Plan, within_limits
from whyrl._core.records import Episode
from whyrl._core.report import train as report
from whyrl._core.result import Result, read_result
from whyrl._core.robust import files
from whyrl._core.robust.logs import tensorboard
from whyrl._core.robust.model import RobustAgent
from whyrl._core.robust.trainer import Trainer
from whyrl._core.robust.updates import require_device
from whyrl._core.rollout.interventions import blind_always
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.schedule.budget import Limits
from whyrl._core.storage import RESULT_FILES, PathLike, spare_agents
from whyrl._core.why_records import Run, TrainSettings

_AGENT_FILES = (files.DESCRIPTION_FILE, files.WEIGHTS_FILE)
_MAY_CHANGE_ON_RESUMING = ("max_steps", "budget")  # An agent that learns to last can outgrow both.
_HOW_IT_RUNS = ("out", "resume", "time", "device", "workers", "ray")
_WITH_EVALUATION = 1.4  # A run's steps over those of its training, roughly.
_UPDATE_SECONDS = 1.5e-3  # For each step of one seed, roughly. Seeds side by side share much of it.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainResult(Result):
    """Once saved, its folder loads as the agent of `best_seed`. With several seeds, each also has a folder `seed-N`."""

    _command = "train"

    settings: TrainSettings
    parts: list[str]
    best_seed: int  # On validation episodes.
    mean_return: float
    runs: list[Run]
    episodes: list[Episode]
    random_returns: list[float] = field(default_factory=list)  # Of random actions, from the same seeds.

    def save(self, folder: PathLike) -> None:
        there = Path(folder, files.WEIGHTS_FILE).expanduser()
        if not there.is_file() or there.read_bytes() != vars(self)["_agents"].get("", {}).get(files.WEIGHTS_FILE):
            spare_agents(folder)
        self._write(folder)

    def _attachments(self) -> dict[str, bytes]:
        agents = vars(self)["_agents"].items()
        return {str(Path(name, file)): content for name, agent in agents for file, content in agent.items()}

    def _page(self) -> str:
        records = self.subject, self.settings, self.runs, self.best_seed, self.random_returns
        return report.page(self.findings, self.warnings, *records)

    def _attach(self, folder: Path) -> None:
        vars(self)["_agents"] = {
            name: {file: (folder / name / file).read_bytes() for file in _AGENT_FILES}
            for name in _folders(self.settings.seeds, self.best_seed)
            if all((folder / name / file).is_file() for file in _AGENT_FILES)
        }


def train(
    env: Any = None,
    algo: str | None = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    seed: int | None = None,
    seeds: Sequence[int] | None = None,
    steps: int | None = None,
    budget: int | None = None,
    time: Duration | None = None,
    episodes: int | None = None,
    alpha: float | None = None,
    probabilistic: bool = False,
    minimax: bool = False,
    shared_critic: bool = False,
    ensemble: int | None = None,
    gamma: float | None = None,
    width: int | None = None,
    batch: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    max_steps: int | None = None,
    parts: Any = None,
    device: str = "cpu",
    workers: int | None = None,
    ray: str | None = None,
) -> TrainResult:
    """Train one of ddpg, dr-ddpg, ar-ddpg and drnr-ddpg (the default), or the same with td3.

    `dr` learns a critic for each reward component. `ar` trains against an adversary whose action is mixed into the
    agent's with the weight `alpha`. `drnr` does both. With `minimax`, the disturbance is the corner of the action space
    that the critics rate worst, instead of a learned adversary's action.

    One agent is trained for each of `seeds`, for `steps` steps. `budget` limits the total of simulator steps, and
    `time` chooses a budget that fits it. `episodes` is the size of the final evaluation. The environment is given as in
    `load`.

    `out` receives checkpoints, TensorBoard logs and the result. `resume` continues the run in that folder, with its
    saved settings. With a CUDA `device`, the networks train there. The seeds are divided among `workers`, as in
    `explain`.
    """
    asked = {name: value for name, value in locals().items() if name not in _HOW_IT_RUNS}
    require_device(device)
    folder = None if out is None else Path(out).expanduser()
    with claimed(folder):
        return _train(asked, folder, resume, time, device, workers, ray)


def _train(
    asked: dict[str, Any],
    folder: Path | None,
    resume: bool,
    time: Duration | None,
    device: str,
    workers: int | None,
    ray: str | None,
) -> TrainResult:
    earlier = find_earlier_run(
        folder,
        resume,
        kind="a training run",
        checkpoint=files.CHECKPOINT,
        holds_run=files.holds_agent,
        read_finished=_read_finished,
        require_free=_require_free,
    )
    task, given = open_task(asked, earlier.settings if earlier else None)
    settings, _ = set_up(task, given, given.get("budget"))
    if earlier:
        fixed = {name: value for name, value in asdict(settings).items() if name not in _MAY_CHANGE_ON_RESUMING}
        require_same_settings(asdict(earlier.settings), fixed, "Leave it out, or choose another --out.")
    if isinstance(earlier, TrainResult):
        return earlier

    checkpoint = earlier
    spent = checkpoint.progress.steps_used if checkpoint else 0

    def plan() -> Plan:
        return Plan(
            f"train {settings.algo}",
            _WITH_EVALUATION * settings.steps * len(settings.seeds),
            seconds=math.inf,
            step_seconds=task.world.clocked_alone_seconds + _UPDATE_SECONDS / math.sqrt(len(settings.seeds)),
            sizes_itself=True,
            scales=asked["steps"] is None,
            is_complete=lambda result: asked["steps"] is not None,
            checkpoints=folder is not None,
            resumed=checkpoint is not None,
        )

    def work(limits: Limits) -> TrainResult:
        own, periods = set_up(task, given, limits.budget)
        saved_in = None if limits.trial else folder
        with running(task, own.seed, limits.less(spent), workers=workers, ray=ray) as manager:
            trainer = Trainer(manager, own, checkpoint.plan if checkpoint else periods, own.seeds, str(device))
            if checkpoint and folder:
                files.restore_checkpoint(folder, trainer, checkpoint, own)
            manager.budget.announce(f"Training {own.algo}")
            with tensorboard(saved_in, own.seeds, trainer.progress.curves) if saved_in else nullcontext(None) as log:
                for _ in trainer.periods():
                    if saved_in and log:
                        log()
                        files.write_checkpoint(saved_in, trainer, own)
            return _conclude(manager, trainer, own, spent)

    result = within_limits(task, plan, work, settings.budget, time, workers)
    if folder:
        result._write(folder)
        files.CHECKPOINT.remove(folder)
    return result


def _require_free(folder: Path) -> None:
    spare_agents(folder)
    require_replaceable(folder, [*RESULT_FILES, *_AGENT_FILES])


def _read_finished(folder: Path) -> TrainResult:
    return read_result(folder, [TrainResult])


def _conclude(manager: RolloutManager, trainer: Trainer, settings: TrainSettings, spent_before: int) -> TrainResult:
    runs = []
    played = {}
    agents = {}
    for index, (seed, curve, kept) in enumerate(
        zip(settings.seeds, trainer.progress.curves, trainer.progress.kept, strict=True)
    ):
        model = trainer.model(index)
        model.remember(trainer.replay.features[index])
        played[seed] = [
            manager.play_alone(episode, manager.world.single, RobustAgent(model)).episode()
            for episode in episode_seeds(settings.seed, settings.episodes)
        ]
        returns = [episode.return_ for episode in played[seed]]
        runs.append(Run(seed, curve.steps[kept], curve.returns[kept] if curve.returns else None, returns, curve))
        agents[seed] = files.agent_files(model, settings, returns)
    best = max(runs, key=lambda run: run.validation or 0)
    seeds = episode_seeds(settings.seed, settings.episodes)
    random_returns = [own.return_ for own in manager.play(seeds, "baseline", blind_always, observations=False)]
    period = trainer.plan.steps // trainer.plan.periods
    result = TrainResult(
        findings=report.findings(settings, model.parts, runs, best, random_returns),
        warnings=[*manager.task.warnings, *report.divergences(runs), *report.unseen_ends(played[best.seed], period)],
        subject=manager.task.subject,
        steps_used=spent_before + manager.budget.spent,
        settings=settings,
        parts=model.parts,
        best_seed=best.seed,
        mean_return=float(np.mean(best.returns)),
        runs=runs,
        episodes=played[best.seed],
        random_returns=random_returns,
    )
    vars(result)["_agents"] = {name: agents[seed] for name, seed in _folders(settings.seeds, best.seed).items()}
    return result


def _folders(seeds: list[int], best: int) -> dict[str, int]:
    return {f"seed-{seed}": seed for seed in seeds if len(seeds) > 1} | {"": best}
