"""Orbax checkpoints of a surrogate's weights, state and normalisation."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from jaxbreak.models.surrogate import Surrogate

_SAVED = ("params", "state", "scales")


def save(path: Path, surrogate: Surrogate) -> None:
    ocp.save(path.resolve(), _tensors(surrogate), overwrite=True)


def load(path: Path, like: Surrogate) -> Surrogate:
    """The saved surrogate, given an untrained one from the same blueprint."""
    expected = _tensors(like)
    saved = ocp.load(path.resolve(), expected)
    structure = jax.tree.structure([getattr(like, name) for name in _SAVED])
    parts = jax.tree.unflatten(structure, [saved[name] for name in expected])
    return dataclasses.replace(like, **dict(zip(_SAVED, parts, strict=True)))


def _tensors(surrogate: Surrogate) -> dict[str, Any]:
    """Host arrays by name, so that a checkpoint opens on any devices and without the model's classes."""
    return {
        f"{part}.{jax.tree_util.keystr(path, simple=True, separator='.')}": np.asarray(leaf)
        for part in _SAVED
        for path, leaf in jax.tree.leaves_with_path(getattr(surrogate, part))
    }
