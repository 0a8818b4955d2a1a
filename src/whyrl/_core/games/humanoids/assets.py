"""Finds the scenes and weights in the user's checkout of openai/multiagent-competition, which states no licence."""

from pathlib import Path

from whyrl._core.errors import InputError
from whyrl._core.storage import PathLike

SCENES = "gym-compete/gym_compete/new_envs/assets"
_REMEDY = "Clone github.com/openai/multiagent-competition, and give its folder as --assets DIR."


def find(assets: PathLike | None, pattern: str) -> Path:
    if assets is None:
        raise InputError(f"This game's scene and weights do not come with whyrl. {_REMEDY}")
    if not (found := sorted(Path(assets).expanduser().glob(pattern))):
        raise InputError(f"{assets} lacks {pattern.replace('*', '.')}. {_REMEDY}")
    return found[0].absolute()
