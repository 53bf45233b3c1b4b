"""Trajectories for a study or a data set: generated once, stored, and extended when
more are needed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Split, Trajectories
from jaxbreak.core.plugins import plain
from jaxbreak.solvers.problem import Problem, Rung, seeds
from jaxbreak.storage import store
from jaxbreak.storage.records import Generation, Timing
from jaxbreak.storage.store import Store
from jaxbreak.timing import devices

_BLOCK_S = 20  # at most this much work is lost to an interruption


def time_generation(problem: Problem, rung: Rung, seeds: np.ndarray) -> Generation:
    starts = problem.draw(seeds)
    return Generation(
        solve=problem.time_solve(rung, starts), draw=problem.time_draw(seeds)
    )


class Charge(NamedTuple):
    n_train: int
    seconds: float
    noisy: bool


@dataclass(frozen=True)
class Source:
    """Where the trajectories of one problem, rung and data seed come from."""

    problem: Problem
    rung: Rung
    data_seed: int
    key: str
    # None for the test set of a self-timed solver, which is itself the timing.
    generation: Generation | None

    def fill(self, group: Path, split: Split, count: int) -> Store:
        """The store at `group`, extended to at least `count` trajectories."""
        return self._fill(group, split, count, lambda rows: self._draw(split, rows))

    def fill_with_starts(
        self, group: Path, split: Split, count: int
    ) -> tuple[Store, Store]:
        """Trajectories, and the starts that they were solved from.

        Rungs must begin from those very states: drawn again, a chaotic spin-up would
        turn rounding into error.
        """
        path, example = (
            group.with_name(f"{group.name}-starts"),
            self._draw(split, range(1)),
        )
        names = ["trajectory", *(f"axis_{axis}" for axis in range(1, example.ndim))]
        starts = Store.create(path, names, example.shape[1:], example.dtype)
        for rows in self._blocks(len(starts), count):
            starts.write(rows.start, self._draw(split, rows))
        return self._fill(
            group, split, count, lambda rows: starts.read(rows.start, rows.stop)
        ), starts

    def with_static(
        self, fields: Store, rows: slice, block: np.ndarray
    ) -> Trajectories:
        """`block`, which is these rows of `fields`, with their static fields."""
        static = [
            fields.beside(name).read(rows.start, rows.stop)
            for name in self.problem.layout.static
        ]
        return (
            Trajectories(block, np.stack(static, axis=1, dtype=np.float32))
            if static
            else Trajectories.of(block)
        )

    def charge(self, fields: Store, count: int, most_s: float) -> Charge:
        """For the first `count` trajectories, as if they were generated afresh.

        Those of a self-timed solver cost what their own runs did, so fewer may fit
        within `most_s` than were planned.
        """
        if not self.problem.self_timed:
            assert self.generation
            return Charge(count, count * self.generation.seconds, noisy=False)
        spent_s = np.cumsum(self.timing(fields, count).samples)
        count = max(1, int((spent_s <= most_s).sum()))
        return Charge(
            count, float(spent_s[count - 1]), self.timing(fields, count).noisy
        )

    def timing(self, fields: Store, count: int) -> Timing:
        """Of a self-timed solver's runs that gave the first `count` trajectories."""
        timing = self.problem.stored_timing(
            lambda name: fields.beside(name).read(0, count)
        )
        assert timing
        return timing

    def _fill(
        self,
        group: Path,
        split: Split,
        count: int,
        starts: Callable[[range], np.ndarray],
    ) -> Store:
        fields = store.trajectories(group, self.problem.layout, self._attributes(split))
        for rows in self._blocks(len(fields), count):
            block, extras = self.problem.solve_to_store(self.rung, starts(rows))
            finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
            if not finite.all():
                where = f"{split} trajectory {rows[int(finite.argmin())]}"
                raise InputError(
                    f"the solver diverged at {self.rung.name} on {where}; use a finer "
                    "grid or time step"
                )
            for name, (dimensions, values) in extras.items():
                extra = Store.create(
                    group / name,
                    ("trajectory", *dimensions),
                    values.shape[1:],
                    values.dtype,
                )
                extra.write(rows.start, values)
            # Last, since its length says which trajectories are done.
            fields.write(rows.start, block)
        return fields

    def _draw(self, split: Split, rows: range) -> np.ndarray:
        return self.problem.draw(seeds(self.data_seed, split, rows))

    def _blocks(self, start: int, stop: int) -> Iterator[range]:
        step = fewest = self.problem.at_once()
        if self.generation:
            batch = fewest * self.generation.solve.batch_size
            in_time = batch * math.ceil(_BLOCK_S / (batch * self.generation.seconds))
            in_memory = store.block_length(self.problem.layout.nbytes)
            step = min(in_time, fewest * math.ceil(in_memory / fewest))
        return (
            range(first, min(first + step, stop)) for first in range(start, stop, step)
        )

    def _attributes(self, split: Split) -> dict[str, Any]:
        return {
            "key": self.key,
            "problem": plain(self.problem.model_dump()),
            "facts": self.problem.facts(),
            "rung": self.rung.name,
            "split": split,
            "data_seed": self.data_seed,
            "c_gen_s": self.generation.seconds if self.generation else None,
            "hardware": str(devices.hardware()),
            "versions": devices.versions() | self.problem.toolchain(),
        }
