"""The one way in which `train` and `repair` resume."""

from dataclasses import dataclass, replace

import pytest
import torch

from whyrl import InputError
from whyrl._core.checkpoints import CheckpointFile, find_earlier_run, require_same_settings


@dataclass
class Run:
    period: int


CHECKPOINT = CheckpointFile("run.safetensors", 1, Run)


def find(folder, resume):
    def require_free(folder):
        if (folder / "other").exists():
            raise InputError("It is taken.")

    return find_earlier_run(
        folder, resume, "a run", CHECKPOINT, lambda own: any(own.glob("run.*")), lambda own: "finished", require_free
    )


def test_a_run_is_found_at_each_stage_and_never_overwritten(tmp_path):
    assert find(tmp_path, resume=True) is None
    (tmp_path / "other").touch()
    with pytest.raises(InputError, match="taken"):
        find(tmp_path, resume=False)
    CHECKPOINT.write(tmp_path, Run(3), {"weights": torch.arange(2.0)}, beside={"run.json": b"{}"})
    assert find(tmp_path, resume=True) == Run(3)
    with CHECKPOINT.reading_tensors(tmp_path) as tensors:
        assert tensors["weights"].tolist() == [0, 1]
    CHECKPOINT.remove(tmp_path)
    assert find(tmp_path, resume=True) == "finished"
    with pytest.raises(InputError, match="already holds a run"):
        find(tmp_path, resume=False)


def test_a_newer_or_damaged_checkpoint_is_refused(tmp_path):
    replace(CHECKPOINT, format=2).write(tmp_path, Run(3), {"weights": torch.zeros(100)})
    with pytest.raises(InputError, match="Upgrade whyrl"):
        find(tmp_path, resume=True)
    with pytest.raises(InputError, match="not a checkpoint"), CHECKPOINT.reading_tensors(tmp_path) as tensors:
        tensors["absent"]
    path = tmp_path / CHECKPOINT.name
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="truncated"):
        find(tmp_path, resume=True)


def test_only_the_settings_that_were_asked_for_are_compared():
    require_same_settings({"seed": 0, "episodes": 5}, {"seed": 0}, "Repeat it.")
    with pytest.raises(InputError, match=r"episodes was 5, not 6\. Repeat it"):
        require_same_settings({"seed": 0, "episodes": 5}, {"seed": 0, "episodes": 6}, "Repeat it.")
