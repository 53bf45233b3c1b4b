"""Trajectories for a study or a data set: generated once, stored, and extended when more are needed."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak import store
from jaxbreak.errors import InputError
from jaxbreak.plugins import name_of
from jaxbreak.records import Generation
from jaxbreak.solvers.problem import Problem, Rung, Split, seeds
from jaxbreak.store import Store

_BLOCK_S = 20  # at most this much work is lost to an interruption


def time_generation(problem: Problem, rung: Rung, seeds: np.ndarray) -> Generation:
    starts = problem.draw(seeds)
    return Generation(solve=problem.time_solve(rung, starts), draw=problem.time_draw(seeds))


def plain(value: Any) -> Any:
    """A value as JSON holds it, with functions and other objects by name."""
    return json.loads(json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else name_of(x)))


@dataclass(frozen=True)
class Source:
    """Where the trajectories of one problem, rung and data seed come from."""

    problem: Problem
    rung: Rung
    data_seed: int
    key: str
    generation: Generation

    def fill(self, group: Path, split: Split, count: int, advance: Callable[[int], None] = lambda _: None) -> Store:
        """The store at `group`, extended to at least `count` trajectories."""
        return self._fill(group, split, count, lambda rows: self._draw(split, rows), advance)

    def fill_with_starts(self, group: Path, split: Split, count: int) -> tuple[Store, Store]:
        """Trajectories, and the starts that they were solved from.

        Rungs must begin from those very states: drawn again, a chaotic spin-up would turn rounding into error.
        """
        path, example = group.with_name(f"{group.name}-starts"), self._draw(split, range(1))
        names = ["trajectory", *(f"axis_{axis}" for axis in range(1, example.ndim))]
        starts = Store.create(path, names, example.shape[1:], example.dtype)
        for rows in self._blocks(len(starts), count):
            starts.write(rows.start, self._draw(split, rows))
        return self._fill(group, split, count, lambda rows: starts.read(rows.start, rows.stop)), starts

    def _fill(
        self,
        group: Path,
        split: Split,
        count: int,
        starts: Callable[[range], np.ndarray],
        advance: Callable[[int], None] = lambda _: None,
    ) -> Store:
        fields = store.trajectories(group, self.problem.layout, self._attributes(split))
        for rows in self._blocks(len(fields), count):
            block = self.problem.solve(self.rung, starts(rows))
            finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
            if not finite.all():
                where = f"{split} trajectory {rows[int(finite.argmin())]}"
                raise InputError(f"the solver diverged at {self.rung.name} on {where}; use a finer grid or time step")
            fields.write(rows.start, block)
            advance(rows.stop)
        return fields

    def _draw(self, split: Split, rows: range) -> np.ndarray:
        return self.problem.draw(seeds(self.data_seed, split, rows))

    def _blocks(self, start: int, stop: int) -> Iterator[range]:
        timing = self.generation.solve
        batch = timing.batch_size * timing.hardware.devices
        in_time = batch * math.ceil(_BLOCK_S / (batch * self.generation.seconds))
        step = min(in_time, max(timing.hardware.devices, store.block_length(4 * math.prod(self.problem.layout.shape))))
        return (range(first, min(first + step, stop)) for first in range(start, stop, step))

    def _attributes(self, split: Split) -> dict[str, Any]:
        timing = self.generation.solve
        return {
            "key": self.key,
            "problem": plain(self.problem.model_dump()),
            "facts": self.problem.facts(),
            "rung": self.rung.name,
            "split": split,
            "data_seed": self.data_seed,
            "c_gen_s": self.generation.seconds,
            "hardware": str(timing.hardware),
            "versions": timing.versions,
        }
