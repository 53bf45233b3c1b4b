"""Trajectories that a solver makes: stored once, and extended when more are needed."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxbreak.core import activity, ragged
from jaxbreak.core.dataset import COST, DRAWING
from jaxbreak.core.errors import Diverged, InputError
from jaxbreak.core.layout import CELLS, FIELDS, PRESENT, START, Arrays, Split
from jaxbreak.core.method import Method
from jaxbreak.core.plugins import plain
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, Sampler, seeds
from jaxbreak.solvers.programs.program import TOTAL, UNTIMED_SAMPLE
from jaxbreak.storage import store
from jaxbreak.storage.store import RaggedStore, Store, Stored
from jaxbreak.timing import clock, devices

_BLOCK_S = 20  # about this much work is lost to an interruption


@dataclass(frozen=True)
class Source:
    """The source of the trajectories of one problem, rung and data seed.

    Their Zarr group has the problem's parameters as attributes, and the cost of one
    trajectory as `c_gen_s`.

    Attributes:
        key: Their identity, which is stored in the attributes of their Zarr group.
        price_s: The cost of one trajectory, if it has been measured.
        is_format_1: Whether they extend a data set that was written in format 1.
    """

    problem: Problem
    rung: Rung
    data_seed: int
    key: str
    price_s: float | None = None
    is_format_1: bool = False

    @cached_property
    def method(self) -> Method:
        return self.problem.method(self.rung)

    @cached_property
    def sampler(self) -> Sampler:
        sampler = self.problem.sampler()
        return sampler.of_format_1() if self.is_format_1 else sampler

    def fill(
        self, group: Path, split: Split, count: int, keep_starts: bool = False
    ) -> Stored:
        """The first `count` trajectories at `group`, solving those that it lacks.

        Args:
            keep_starts: Whether to store the starts too, as a test set needs. Rungs
                must begin from those very states: if they were drawn again, a chaotic
                spin-up would turn rounding into error.
        """
        fields = store.trajectories(group, self.problem.layout, self._attributes(split))
        starts = None
        if keep_starts:
            starts = self._starts(store.starts_of(group), split, count)
        length = None
        while (first := len(fields)) < count:
            rows = range(first, min(first + (length or self.method.at_once), count))
            activity.note(f"{first:,} of {count:,} {split} trajectories", first / count)
            began = time.perf_counter()
            if starts is None:
                start = self._draw(split, rows)
            else:
                start = starts.read(first, rows.stop)
            outputs = self.method({START: start})
            start = outputs.pop(START, start)  # others stand in for any that failed
            if (drawing_s := outputs.pop(DRAWING, None)) is not None and self.price_s:
                outputs[COST] = self.price_s + drawing_s
            outputs |= self._inputs(start, outputs.get(PRESENT))
            self._require_finite(outputs[FIELDS], split, rows)
            self._write(group, first, outputs)
            length = self._block_length((time.perf_counter() - began) / len(rows))
        if length:
            activity.note("")
        data = Stored(group, count, self.price_s or 0.0)
        timed_on = store.attributes_of(group).get("hardware")
        if COST in data.names and timed_on != str(devices.hardware()):
            raise InputError(
                f"the runs in {group} were timed on {timed_on}, and costs from two "
                "machines are never combined; move it away, or choose another path"
            )
        return data

    def rough_s(self) -> float:
        """About what a solve costs with the whole machine busy, from one or two."""
        for start in self._draw("validation", range(2)):
            began = time.perf_counter()
            with clock.compilations() as compiled:
                outputs = self.method({START: start[None]} | UNTIMED_SAMPLE)
            # A run's own time leaves out the start of the worker that it landed on.
            seconds = float(outputs.get(TOTAL, [time.perf_counter() - began])[0])
            if seconds > 60 and not compiled:  # its start-up is then a small part
                break
        return seconds / self.method.at_once

    def _starts(self, path: Path, split: Split, count: int) -> Store:
        starts, step = Store(path), self.problem.task().block_length
        stored = len(starts) if starts.exists() else 0
        for first in range(stored, count, step):
            drawn = self._draw(split, range(first, min(first + step, count)))
            axes = ["trajectory", *(f"axis_{axis}" for axis in range(1, drawn.ndim))]
            Store.create(path, axes, drawn.shape[1:], drawn.dtype).write(first, drawn)
        return starts

    def _inputs(self, starts: np.ndarray, present: np.ndarray | None) -> Arrays:
        """The inputs of these starts, with 0 where a field is NaN over land."""
        inputs = self.sampler.inputs(starts)
        for name, values in inputs.items():
            if values.shape[1:] != (shape := self.problem.layout.known[name]):
                raise InputError(
                    f"the input {name} has shape {shape} for one sample, and "
                    f"{values.shape[1:]} for another"
                )
            if present is not None and shape[1 - present.ndim :] == present.shape[1:]:
                sea = np.expand_dims(
                    present, tuple(range(1, values.ndim - present.ndim + 1))
                )
                values = inputs[name] = np.where(~sea & np.isnan(values), 0, values)
            if not np.isfinite(values).all():
                raise InputError(f"the input {name} holds NaN or infinity")
        return inputs

    def _draw(self, split: Split, rows: range) -> np.ndarray:
        return self.sampler(seeds(self.data_seed, split, rows))

    def _block_length(self, trajectory_s: float) -> int:
        """How many trajectories to solve between writes, as time and memory allow.

        It is a multiple of the number that keeps the whole machine busy.
        """
        at_once = self.method.at_once
        most = min(_BLOCK_S / trajectory_s, self.problem.task().block_length)
        return at_once * max(1, int(most / at_once))

    def _require_finite(self, fields: np.ndarray, split: Split, rows: range) -> None:
        if not ragged.is_ragged(fields) and np.isfinite(fields).all():
            return
        finite = np.array([np.isfinite(sample).all() for sample in fields])
        firsts = () if ragged.is_ragged(fields) else np.isfinite(fields[:, 0])
        if any(first.any() and not first.all() for first in firsts):
            raise InputError(
                f"the solver at {self.rung.name} has NaN or infinity in a part of its "
                "first frame; if NaN marks land or obstacles, set masked = true"
            )
        if not finite.all():
            sample = rows[int(finite.argmin())]
            message = (
                f"the solver diverged at {self.rung.name} on {split} trajectory "
                f"{sample}; use a finer grid or time step"
            )
            is_reference = self.rung.name == self.problem.ladder().reference.name
            raise InputError(message) if is_reference else Diverged(message, sample)

    def _write(self, group: Path, first: int, outputs: Arrays) -> None:
        for name in outputs.keys() - {FIELDS}:
            values = outputs[name]
            if ragged.is_ragged(values):
                like = values[0]
                own = ["cell" if name == CELLS else "node"]
                own += [f"{name}_axis_{axis}" for axis in range(1, like.ndim)]
                RaggedStore.create(
                    group / name, own, like.shape[:-1], like.dtype
                ).write(first, values)
                continue
            numbered = [f"{name}_axis_{axis}" for axis in range(1, values.ndim)]
            grid = self.problem.layout.grid
            if values.shape[1:][-len(grid) :] == grid and not (
                self.problem.layout.is_quantity or self.problem.layout.mesh
            ):
                numbered[-len(grid) :] = "xyz"[: len(grid)]
            axes = ("trajectory", *self.method.axes.get(name, numbered))
            array = Store.create(group / name, axes, values.shape[1:], values.dtype)
            array.write(first, values)
        # The fields go last, since their length says which trajectories are done.
        store.opened(group / FIELDS).write(first, outputs[FIELDS])

    def _attributes(self, split: Split) -> dict[str, Any]:
        return {
            "key": self.key,
            "keyed_by": "computation",
            "problem": plain(self.problem.model_dump()),
            "facts": self.problem.facts(),
            "rung": self.rung.name,
            "split": split,
            "data_seed": self.data_seed,
            "c_gen_s": self.price_s,
            "hardware": str(devices.hardware()),
            "versions": devices.versions() | self.problem.toolchain(),
        }
