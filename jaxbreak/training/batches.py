"""Windows of frames, drawn at random from training trajectories that are in memory or
on disk.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from jaxbreak.core.layout import Trajectories
from jaxbreak.models.surrogate import Windows
from jaxbreak.storage.store import Store

Pending: TypeAlias = Callable[[], tuple[np.ndarray, np.ndarray]]


class Data(Protocol):
    count: int

    def first(self, count: int) -> np.ndarray:
        """The fields of the first trajectories."""

    def request(self, rows: np.ndarray, frames: np.ndarray) -> Pending:
        """These frames of each row, and its static fields.

        They are ready when the result is called.
        """


class InMemory:
    def __init__(self, trajectories: Trajectories) -> None:
        self.count, self._fields, self._static = len(trajectories.fields), *trajectories

    def first(self, count: int) -> np.ndarray:
        return self._fields[:count]

    def request(self, rows: np.ndarray, frames: np.ndarray) -> Pending:
        return lambda: (self._fields[rows[..., None], frames], self._static[rows])


class Streamed:
    """The first `count` trajectories of a store.

    TensorStore's threads read the windows that are asked for.
    """

    def __init__(self, fields: Store, static: tuple[str, ...], count: int) -> None:
        self.count, self._store = count, fields
        self._fields, self._static = (
            fields.reader(),
            [fields.beside(name).reader() for name in static],
        )

    def first(self, count: int) -> np.ndarray:
        return self._store.read(0, min(count, self.count))

    def request(self, rows: np.ndarray, frames: np.ndarray) -> Pending:
        reads = [
            self._fields(rows[..., None], frames),
            *(static(rows) for static in self._static),
        ]

        def wait() -> tuple[np.ndarray, np.ndarray]:
            fields, *static = (read() for read in reads)
            return fields, np.stack(
                static, axis=rows.ndim, dtype=np.float32
            ) if static else fields[:, :, 0, :0]

        return wait


def window_frames(targets: np.ndarray, history: int) -> np.ndarray:
    """The frames before each target, and the target.

    Copies of frame 0 fill a window that starts too early.
    """
    return np.maximum(targets[..., None] + np.arange(-history, 1), 0)


@dataclass
class Batches:
    """An endless supply of windows.

    It depends on `random`, and neither on the devices nor on where the data are.
    """

    data: Data
    history: int
    targets: range  # the frames that may be predicted
    random: np.random.Generator

    def request(self, steps: int, batch_size: int) -> Callable[[], Windows]:
        """A batch for each step, stacked along a leading axis.

        They are on the host when the result is called.
        """
        rows = self.random.integers(self.data.count, size=(steps, batch_size))
        targets = self.random.integers(
            self.targets.start, self.targets.stop, size=(steps, batch_size)
        )
        keys = self.random.integers(2**32, size=(steps, batch_size, 2), dtype=np.uint32)
        pending = self.data.request(rows, window_frames(targets, self.history))

        def wait() -> Windows:
            frames, static = pending()
            return Windows._make(
                (
                    frames,
                    targets[..., None] < np.arange(self.history, 0, -1),
                    static,
                    keys,
                )
            )

        return wait

    @classmethod
    def of(cls, data: Trajectories, history: int, given_frames: int = 1) -> "Batches":
        return cls(
            InMemory(data),
            history,
            range(given_frames, data.fields.shape[1]),
            np.random.default_rng(0),
        )
