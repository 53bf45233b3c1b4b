"""Orbax checkpoints: of a trained surrogate, and of training that is under way."""

import glob
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import optax
from orbax.checkpoint import v1 as ocp

from jaxbreak.core.measurement import CurvePoint, Value
from jaxbreak.storage.files import reading, write_atomically, writing
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.training.budget import Spent
from jaxbreak.training.step import TrainingProgress

T = TypeVar("T")


def save(path: Path, surrogate: Surrogate) -> tuple[str, ...]:
    """Save its weights, state and normalisation, and return their names in order."""
    _save(path, surrogate.weights)
    return tuple(_tensors(surrogate.weights))


def load(path: Path, like: Surrogate, names: Sequence[str] = ()) -> Surrogate:
    """Load a saved surrogate.

    Args:
        like: An untrained surrogate of the same model.
        names: What `save` returned, for a model whose arrays may have been renamed.
    """
    return like.replace(**_load(path, like.weights, names)._asdict())


def shapes_of(surrogate: Surrogate) -> dict[str, tuple[int, ...]]:
    """The shapes of the arrays that `save` would write, by name."""
    return {
        name: array.shape
        for name, array in _filled(_tensors(surrogate.weights)).items()
    }


def shapes_in(path: Path) -> dict[str, tuple[int, ...]]:
    """The shapes of a checkpoint's arrays, by name."""
    with reading(path, "move it away and run again"):
        described = ocp.metadata(path.resolve()).metadata
    return {name: tuple(array.shape) for name, array in described.items()}


@dataclass(frozen=True)
class Snapshots:
    """Checkpoints of the weights, the optimiser and the time spent, every `every_s`.

    Only the latest is kept.
    """

    folder: Path
    every_s: float = math.inf

    def latest(self) -> int | None:
        """The number of steps of the latest snapshot, or None if there is none.

        Orbax gives a checkpoint its name only once it is whole.
        """
        return max(
            (int(path.name) for path in self.folder.glob("*") if path.name.isdecimal()),
            default=None,
        )

    def micro_batch(self, steps: int) -> int | None:
        """The micro-batch size that training had chosen, if the snapshot notes it."""
        return self._notes(steps).micro_batch

    def save(
        self,
        progress: TrainingProgress,
        spent: Spent,
        curve: Sequence[CurvePoint],
        micro_batch: int,
    ) -> None:
        path = self.folder / str(spent.steps)
        notes = path.with_suffix(".json")
        text = _Notes(points=tuple(curve), micro_batch=micro_batch).model_dump_json()
        write_atomically(notes, text)
        _save(path, _by_position(progress, spent.seconds))
        for older in set(self.folder.iterdir()) - {path, notes}:
            shutil.rmtree(older) if older.is_dir() else older.unlink()

    def load(
        self, steps: int, like: TrainingProgress
    ) -> tuple[TrainingProgress, Spent, list[CurvePoint]]:
        path = self.folder / str(steps)
        with reading(path, "move it away and run again"):
            saved = ocp.load(path.resolve())
            progress = _shaped_as(like, saved)
        curve = list(self._notes(steps).points)
        return progress, Spent(steps, float(saved["seconds"])), curve

    def _notes(self, steps: int) -> "_Notes":
        path = self.folder / str(steps)
        with reading(path, "move it away and run again"):
            return _Notes.model_validate_json(path.with_suffix(".json").read_bytes())


class _Notes(Value):
    points: tuple[CurvePoint, ...]
    micro_batch: int | None = None


def _by_position(progress: TrainingProgress, seconds: float) -> dict[str, Any]:
    """The arrays of a snapshot, listed by position and not by name.

    A job keeps its key, and so its snapshots, when a model's arrays are renamed.
    """
    return {"progress": jax.tree.leaves(progress), "seconds": np.float64(seconds)}


def _shaped_as(like: TrainingProgress, saved: dict[str, Any]) -> TrainingProgress:
    """A snapshot's values in their order, whether its moments are one array or many."""
    names = [name for name in saved if name != "seconds"]
    names.sort(key=lambda name: int(name.rpartition(".")[2]))
    if sum(saved[name].size for name in names) != optax.tree.size(like):
        raise ValueError("it is a snapshot of another model")
    parts = (np.ravel(saved[name]) for name in names)

    def filled(leaf: Any) -> np.ndarray:
        values = np.empty(0, leaf.dtype)
        while values.size < leaf.size:
            values = np.concatenate([values, next(parts)])
        return values.reshape(leaf.shape)

    return jax.tree.map(filled, like)


def _save(path: Path, tree: Any) -> None:
    # Orbax finds the parts of its usual format by a pattern that includes the path, so
    # in a folder such as `run[1]` it would save nothing that can be loaded.
    context, whole = ocp.Context(), path.resolve()
    context.array.saving.use_ocdbt = glob.escape(str(whole)) == str(whole)
    with writing(path), context:
        ocp.save(whole, _filled(_tensors(tree)), overwrite=True)


def _load(path: Path, like: T, names: Sequence[str] = ()) -> T:
    expected = _tensors(like)
    if names:
        expected = dict(zip(names, expected.values(), strict=True))
    with reading(path, "move it away and run again"):
        saved = expected | ocp.load(path.resolve(), _filled(expected))
    leaves = [saved[name] for name in expected]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _filled(tensors: dict[str, Any]) -> dict[str, Any]:
    """Orbax refuses an array without values."""
    return {name: array for name, array in tensors.items() if array.size}


def _tensors(tree: Any) -> dict[str, Any]:
    """Host arrays by name, which open on any devices and without the model."""
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in leaves
    }
