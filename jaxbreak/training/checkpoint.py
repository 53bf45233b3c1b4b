"""Orbax checkpoints: of a trained surrogate, and of training that is under way."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from jaxbreak.models.surrogate import Surrogate
from jaxbreak.storage.files import reading, writing
from jaxbreak.training.budget import Spent
from jaxbreak.training.step import TrainingProgress

T = TypeVar("T")

_SAVED = ("params", "state", "scales")


def save(path: Path, surrogate: Surrogate) -> None:
    """Its weights, state and normalisation."""
    _save(path, {name: getattr(surrogate, name) for name in _SAVED})


def load(path: Path, like: Surrogate) -> Surrogate:
    """The saved surrogate, given an untrained one from the same blueprint."""
    return dataclasses.replace(
        like, **_load(path, {name: getattr(like, name) for name in _SAVED})
    )


@dataclass(frozen=True)
class Snapshots:
    """The weights, the optimiser and what was spent, after each `every_s` of training.

    Only the latest is kept.
    """

    folder: Path
    every_s: float

    def latest(self) -> int | None:
        """Its number of steps.

        Orbax gives a checkpoint its name only once it is whole.
        """
        return max(
            (int(path.name) for path in self.folder.glob("*") if path.name.isdecimal()),
            default=None,
        )

    def save(self, progress: TrainingProgress, spent: Spent) -> None:
        _save(
            path := self.folder / str(spent.steps),
            {"progress": progress, "seconds": np.float64(spent.seconds)},
        )
        for older in set(self.folder.iterdir()) - {path}:
            shutil.rmtree(older)

    def load(
        self, steps: int, like: TrainingProgress
    ) -> tuple[TrainingProgress, Spent]:
        saved: dict[str, Any] = _load(
            self.folder / str(steps), {"progress": like, "seconds": np.float64(0)}
        )
        return saved["progress"], Spent(steps, float(saved["seconds"]))


def _save(path: Path, tree: Any) -> None:
    with writing(path):
        ocp.save(path.resolve(), _tensors(tree), overwrite=True)


def _load(path: Path, like: T) -> T:
    expected = _tensors(like)
    with reading(path, "move it away and run again"):
        saved = ocp.load(path.resolve(), expected)
    return jax.tree.unflatten(
        jax.tree.structure(like), [saved[name] for name in expected]
    )


def _tensors(tree: Any) -> dict[str, Any]:
    """Host arrays by name, so that a checkpoint opens on any devices and without the
    model's classes.
    """
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in leaves
    }
