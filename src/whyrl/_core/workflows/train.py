"""`whyrl.train`: a robust agent whose critics can explain it."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whyrl._core.arguments.checks import episode_seeds
from whyrl._core.arguments.training_setup import set_up
from whyrl._core.checkpoints import find_earlier_run, require_same_settings
from whyrl._core.records import Episode
from whyrl._core.report import train as report
from whyrl._core.result import Result, read_result
from whyrl._core.robust import files
from whyrl._core.robust.logs import tensorboard
from whyrl._core.robust.model import RobustAgent
from whyrl._core.robust.trainer import Trainer
from whyrl._core.robust.updates import require_device
from whyrl._core.rollout.manager import RolloutManager, running
from whyrl._core.storage import PathLike, spare_training, write_files
from whyrl._core.why_records import Run, TrainSettings

_AGENT_FILES = (files.DESCRIPTION_FILE, files.WEIGHTS_FILE)
_MAY_CHANGE_ON_RESUMING = ("max_steps", "budget")  # An agent that learns to last can outgrow both.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainResult(Result):
    """Saved, its folder is an agent. Of several seeds that is `best_seed`, and each also has a folder `seed-N`."""

    _command = "train"

    settings: TrainSettings
    parts: list[str]
    best_seed: int  # On validation episodes.
    mean_return: float
    runs: list[Run]
    episodes: list[Episode]

    def save(self, folder: PathLike) -> None:
        there = Path(folder, files.WEIGHTS_FILE).expanduser()
        if not there.is_file() or there.read_bytes() != vars(self)["_agents"].get("", {}).get(files.WEIGHTS_FILE):
            spare_training(folder)
        self._write(folder)

    def _write(self, folder: PathLike) -> None:
        for name, agent in vars(self)["_agents"].items():
            write_files(Path(folder, name), agent)
        super()._write(folder)

    def _page(self) -> str:
        return report.page(self.findings, self.warnings, self.subject, self.settings, self.runs, self.best_seed)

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
    episodes: int | None = None,
    alpha: float | None = None,
    probabilistic: bool = False,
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

    `dr` learns a critic for each part of the reward, `ar` trains against an adversary with a share `alpha` of each
    action, and `drnr` does both. `seeds` train side by side, for `steps` each; `budget` limits all simulator steps.
    `out` receives checkpoints, TensorBoard logs and at last the result. With `resume`, the run in it goes on, with
    its own settings. `episodes` is the size of the final evaluation. The environment is given as in `load`.
    With a CUDA `device`, the networks learn there. The seeds are shared out among `workers`, as in `explain`.
    """
    asked = {
        name: value for name, value in locals().items() if name not in ("out", "resume", "device", "workers", "ray")
    }
    require_device(device)
    folder = None if out is None else Path(out).expanduser()
    earlier = find_earlier_run(
        folder,
        resume,
        kind="a training run",
        checkpoint=files.CHECKPOINT,
        holds_run=files.holds_agent,
        read_finished=_read_finished,
        require_free=spare_training,
    )
    task, settings, plan = set_up(asked, earlier.settings if earlier else None)
    if earlier:
        fixed = {name: value for name, value in asdict(settings).items() if name not in _MAY_CHANGE_ON_RESUMING}
        require_same_settings(asdict(earlier.settings), fixed, "Leave it out, or choose another --out.")
    if isinstance(earlier, TrainResult):
        return earlier

    spent = earlier.progress.steps_used if earlier else 0
    with running(task, settings.seed, (settings.budget or math.inf) - spent, workers=workers, ray=ray) as manager:
        trainer = Trainer(manager, settings, earlier.plan if earlier else plan, settings.seeds, str(device))
        if earlier and folder:
            files.restore_checkpoint(folder, trainer, earlier)
        logging = tensorboard(folder, settings.seeds, trainer.progress.curves) if folder else nullcontext(None)
        with manager.budget.stage(title=f"Training {settings.algo}"), logging as log:
            for _ in trainer.periods():
                if folder and log:
                    log()
                    files.write_checkpoint(folder, trainer, settings)
        result = _conclude(manager, trainer, settings, spent)
    if folder:
        result._write(folder)
        files.CHECKPOINT.remove(folder)
    return result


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
    result = TrainResult(
        findings=report.findings(settings, model.parts, runs, best),
        warnings=[*manager.task.warnings, *report.divergences(runs)],
        subject=manager.task.subject,
        steps_used=spent_before + manager.budget.spent,
        settings=settings,
        parts=model.parts,
        best_seed=best.seed,
        mean_return=float(np.mean(best.returns)),
        runs=runs,
        episodes=played[best.seed],
    )
    vars(result)["_agents"] = {name: agents[seed] for name, seed in _folders(settings.seeds, best.seed).items()}
    return result


def _folders(seeds: list[int], best: int) -> dict[str, int]:
    return {f"seed-{seed}": seed for seed in seeds if len(seeds) > 1} | {"": best}
