"""Weights as models' authors publish them: their files, and their tensors by name."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator, Field

from jaxbreak.core.errors import InputError
from jaxbreak.storage.files import atomically
from jaxbreak.storage.identity import content_digest

#: A path, or else a hub id.
Checkpoint: TypeAlias = Annotated[
    str,
    BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v),
    Field(min_length=1),
]
_HUB_ID = r"\w[\w.-]*/\w[\w.-]*"
_WEIGHT_FILES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")


def locate(checkpoint: str | os.PathLike[str], *names: str) -> Path:
    """Find the first of these files in a folder or a hub repository.

    If the checkpoint is itself a file, that file is returned.
    """
    path = Path(checkpoint).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for name in names:
            if (path / name).is_file():
                return path / name
        raise InputError(f"the checkpoint {path} has no {' or '.join(names)}")
    if (
        not isinstance(checkpoint, str)
        or path.suffix in _WEIGHT_FILES
        or not re.fullmatch(_HUB_ID, checkpoint)
    ):
        raise InputError(f"the checkpoint {path} does not exist")
    return _download(checkpoint, names)


def _download(repository: str, names: tuple[str, ...]) -> Path:
    import huggingface_hub

    causes = []
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except Exception as error:  # the hub's, the HTTP client's or the disk's
            causes.append(
                ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
            )
    raise InputError(
        f"{repository} is not a folder here, and its {' or '.join(names)} cannot be "
        f"downloaded from the Hugging Face hub ({'; '.join(dict.fromkeys(causes))}). "
        f"Fetch it where the hub can be reached, with `hf download {repository} "
        "--local-dir DIR`, and give that folder as the checkpoint. To train from "
        "random weights instead, name no checkpoint and set the option `pretrained = "
        "false`"
    )


def version(checkpoint: str) -> str:
    """A hub id as it is, or a digest of a local checkpoint's content."""
    path = Path(checkpoint).expanduser()
    return content_digest(path) if path.exists() else checkpoint


@dataclass(frozen=True)
class Tensors:
    """A file of named tensors, which are read one at a time, as float32."""

    path: Path
    shapes: dict[str, tuple[int, ...]]
    _read: Callable[[str], Any]

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self._read(name), np.float32)

    def check(
        self, expected: Mapping[str, tuple[int, ...]], optional: Collection[str] = ()
    ) -> None:
        """Refuse, by name, a tensor that is missing, extra or of the wrong shape."""
        faults = [
            f"{name} is missing"
            for name in expected
            if name not in self.shapes and name not in optional
        ]
        for name, shape in self.shapes.items():
            if name not in expected:
                faults.append(f"{name} is not a tensor of this model")
            elif shape != expected[name]:
                faults.append(f"{name} has shape {shape}, not {expected[name]}")
        if faults:
            more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
            raise InputError(f"{self.path}: {'; '.join(faults[:3])}{more}")


@contextmanager
def safetensors(path: Path) -> Iterator[Tensors]:
    from safetensors import SafetensorError, safe_open

    try:
        file = safe_open(path, framework="numpy")
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path}: {_cut_tensor(path) or error}; download or copy it again"
        ) from None
    with file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118 (not a dict)
        yield Tensors(path, shapes, file.get_tensor)


def save_safetensors(
    path: Path, tensors: Mapping[str, np.ndarray], **metadata: str
) -> None:
    """Write tensors, marked as PyTorch's, which Hugging Face's loaders insist on."""
    from safetensors.numpy import save_file

    contiguous = {
        name: np.require(tensor, requirements="C") for name, tensor in tensors.items()
    }
    with atomically(path) as partial:
        save_file(contiguous, partial, {"format": "pt", **metadata})


def _cut_tensor(path: Path) -> str | None:
    """Where a file is truncated. The library says only that it is incomplete."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, 2**27)))
        held = path.stat().st_size - 8 - length
        ends = [
            (entry["data_offsets"][1], name)
            for name, entry in header.items()
            if name != "__metadata__"
        ]
        return (
            "the file is truncated, from the tensor "
            f"{min(cut for cut in ends if cut[0] > held)[1]} on"
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def on_device(array: np.ndarray) -> jax.Array:
    """Copy an array to the device, and wait for the copy to finish.

    A loader then holds at most one tensor twice in memory.
    """
    return jnp.asarray(array).block_until_ready()
