"""Reads tensors that PyTorch saved, without running anything from them."""

import io
import zipfile

import torch

from whyrl._core.storage import refuse_oversized


def read_weights(name: str, content: bytes, limit: int) -> dict[str, torch.Tensor]:
    """`limit` is on the unpacked bytes."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as inner:
            refuse_oversized(name, sum(entry.file_size for entry in inner.infolist()), limit)
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # PyTorch's own message advises loading it unsafely.
        raise ValueError(f"{name} holds something other than weights") from error
