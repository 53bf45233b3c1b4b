"""PyTorch's files. No code in them is run."""

import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.storage.outside.readers.array import FileArray


def arrays(path: Path) -> Iterator[FileArray]:
    """The tensors of a file that holds one, or a dictionary or list of them.

    The format of PyTorch before 1.6 cannot be mapped, so it stays in memory once read.
    """
    try:
        import torch
    except ImportError:
        raise InputError(
            f'reading {path} needs PyTorch: pip install "jaxbreak[torch]"'
        ) from None
    is_mapped = zipfile.is_zipfile(path)

    def tensors() -> dict[str, np.ndarray]:
        content = torch.load(path, "cpu", weights_only=True, mmap=is_mapped)
        if isinstance(content, list | tuple):
            content = dict(enumerate(content))
        named = content if isinstance(content, dict) else {path.stem: content}
        return {
            str(name): (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
            for name, x in named.items()
            if torch.is_tensor(x)
        }

    loaded = tensors if is_mapped else cache(tensors)

    def opened(name: str) -> nullcontext[np.ndarray]:
        return nullcontext(loaded()[name])

    for name, x in tensors().items():
        yield FileArray(path, name, x.shape, x.dtype, partial(opened, name))
