"""A file from `torch.save`, which holds no network to run, or from TorchScript, which holds one as code."""

import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import torch

from whyrl._core.errors import InputError
from whyrl._core.loading.formats.base import AgentFormat, Given
from whyrl._core.storage import reading, refuse_oversized, refuse_pointer

_SUFFIXES = (".pt", ".pth", ".jit", ".ckpt", ".bin", ".cleanrl_model", ".safetensors", ".pkl")
_MAX_BYTES = 2**30


class PyTorchFile(AgentFormat):
    """It stands for a module, so this has no instances."""

    @classmethod
    def recognizes(cls, given: Given) -> bool:
        if not (given.path and given.path.is_file()):
            return False
        members = _members(given.path)
        return "data.pkl" in members or (given.path.suffix.lower() in _SUFFIXES and "policy.pth" not in members)

    @classmethod
    def read(cls, given: Given) -> AgentFormat:
        path = given.path
        assert path
        refuse_pointer(path)
        if "constants.pkl" not in _members(path):
            if path.name == "policy.pth" and path.with_name("data").is_file():
                raise InputError(f"{path} is one part of an unzipped Stable-Baselines3 agent. Give its folder.")
            raise InputError(
                f"{path} is a file of PyTorch weights or a pickle, and whyrl cannot know or run the network from that. "
                "Build the network and load the file in a module of your own, and give that as module:attribute."
            )
        if not given.trusts_code:
            raise InputError(
                f"{path} is a TorchScript file, which holds code. If you trust its source, load it with --trust-code "
                "(in Python, trust_code=True). Otherwise build the network yourself, and give it as module:attribute."
            )
        with reading(path, "a TorchScript file"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch has deprecated the format.
            refuse_oversized(path, path.stat().st_size, _MAX_BYTES)
            module = torch.jit.load(path, map_location="cpu")
        return given.read_object(module)


def _members(path: Path) -> set[str]:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {name.rpartition("/")[2] for name in archive.namelist()}
    return set()
