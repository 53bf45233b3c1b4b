"""Ask of a problem only its last frame, or a quantity of interest."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

import equinox as eqx
import numpy as np
from jaxtyping import Array
from pydantic import AfterValidator

from jaxbreak.core import plugins, shapes
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, FRAMES, SPLITS, START, Arrays, Input, Layout
from jaxbreak.core.measurement import Timing
from jaxbreak.core.method import Call, Compilations, Method
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.ladder import Ladder, Rung
from jaxbreak.solvers.problem import Problem, Sampler, Stepper
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.timing.compiled import Compiled

_MOST_NUMBERS = 1024  # in a quantity, since each is a channel of a network


def as_delivered(problem: Problem) -> Problem:
    """The problem whose solutions are what this one's `deliver` asks for."""
    if problem.deliver == "frames":
        return problem
    if problem.deliver == "last" and problem.layout.frames <= 1:
        return problem
    if problem.deliver == "last" and (shorter := problem.last_frame_only()):
        return shorter
    return Delivering(whole=problem, error=problem.error, deliver=problem.deliver)


class Delivering(Problem):
    """A problem that is scored on its last frame, or on a function of its solution.

    Surrogates predict that directly, while solvers compute the whole solution first. A
    function makes the problem steady, with frame 0 among its inputs. Like upsampling,
    applying it is not timed.
    """

    whole: Annotated[Problem, AfterValidator(lambda problem: problem.replace())]

    @property
    def layout(self) -> Layout:
        return self._layout

    @property
    def has_own_units(self) -> bool:
        return self.whole.has_own_units

    def facts(self) -> dict[str, str]:
        what = plugins.name_of(self.deliver) if self._is_function else "the last frame"
        return self.whole.facts() | {"delivered": what}

    def frame_interval(self) -> float | None:
        interval = None if self._is_function else self.whole.frame_interval()
        return interval and interval * self.whole.layout.frames

    def try_out(self) -> None:
        self.whole.try_out()

    def task(self, given_frames: int = 1) -> TrajectoryTask:
        align = None if self._is_function else self.whole.task().align
        return replace(super().task(given_frames), align=align)

    def ladder(self) -> Ladder:
        return self.whole.ladder()

    def sampler(self) -> Sampler:
        return self.whole.sampler()

    def method(self, rung: Rung) -> Method:
        return _Delivered(self, self.whole.method(rung))

    def identity(self, rung: Rung) -> Identity:
        """Identify a rung by the whole problem's rung and by what is delivered.

        The delivered part of existing samples is copied, so the sizes of their splits
        count too.
        """
        whole, asked = self.whole.identity(rung), self.deliver
        if self._is_function:
            asked = code_digest(self.deliver, with_files=True), self._of_noise
        sizes = [len(self.whole.existing(split) or ()) for split in SPLITS]
        return Identity(digest(whole.digest, asked, sizes), whole.opaque)

    def restartable(self, rung: Rung, frames: int) -> Stepper | None:
        return self.whole.restartable(rung, frames * self.whole.layout.frames)

    def delivered(self, outputs: Arrays) -> Arrays:
        fields = outputs[FIELDS]
        if not self._is_function:
            return outputs | {FIELDS: fields[:, [0, -1]]}
        given = {FRAMES: fields[:, :1].copy()} if FRAMES in self.layout.known else {}
        return outputs | given | {FIELDS: np.stack([*map(self._quantity, fields)])}

    @property
    def available(self) -> int | None:
        return self.whole.available

    @property
    def state_values(self) -> int:
        return self.whole.state_values

    def toolchain(self) -> dict[str, str]:
        return self.whole.toolchain()

    def guess_s(self) -> float:
        return self.whole.guess_s()

    @property
    def _is_function(self) -> bool:
        return callable(self.deliver)

    @cached_property
    def _layout(self) -> Layout:
        whole = self.whole.layout
        # What is delivered comes after all controls, so a model may see them at once.
        inputs = tuple(replace(one, is_control=False) for one in whole.inputs)
        if not self._is_function:
            times = whole.times[:: whole.frames]
            return replace(whole, frames=1, times=times, inputs=inputs)
        shape, ndim = self._of_noise.shape, len(whole.grid)
        is_field = shape[-ndim:] == whole.grid and not whole.is_quantity
        count = math.prod(shape[:-ndim] if is_field else shape)
        if not 0 < count <= _MOST_NUMBERS:
            raise InputError(
                f"deliver: returns shape {shape}, which is neither up to "
                f"{_MOST_NUMBERS} numbers nor a field on the grid {whole.grid}"
            )
        start = Input(FRAMES, (1, *whole.frame_shape), is_field=True)
        return replace(
            whole,
            frames=0,
            channels=shapes.named(count, None),
            benchmark=None,
            symmetries=(),
            axes=tuple(replace(axis, points=axis.points[:1]) for axis in whole.axes),
            times=(),
            complex_pairs=(),
            units=(),
            labels=(),
            inputs=inputs if whole.is_steady else (start, *inputs),
            is_quantity=not is_field,
        )

    @cached_property
    def _of_noise(self) -> np.ndarray:
        shape = self.whole.layout.shape
        return self._applied(np.random.default_rng(0).random(shape, np.float32) + 0.5)

    def _quantity(self, solution: np.ndarray) -> np.ndarray:
        """The quantity of interest of one solution, or NaN if that has diverged."""
        if not np.isfinite(solution).all():
            return np.full(self.layout.shape, np.nan, np.float32)
        if (value := self._applied(solution)).shape != self._of_noise.shape:
            raise InputError(
                f"deliver: returns shape {value.shape} for one solution, and "
                f"{self._of_noise.shape} for another"
            )
        return value.reshape(self.layout.shape)

    def _applied(self, solution: np.ndarray) -> np.ndarray:
        shape = self.whole.layout.solution_shape
        with blame(f"deliver, given a solution of shape {shape},"):
            value = np.asarray(self.deliver(solution.reshape(shape).copy()))
        if value.dtype.kind not in "biuf":
            raise InputError(
                "deliver: should return a real number, or an array of such"
            )
        return value.astype(np.float32)


class _Delivered(Method):
    """A JAX solver is timed without writing the frames that nobody asked for."""

    def __init__(self, problem: Delivering, whole: Method) -> None:
        self._problem, self._whole, self._timed = problem, whole, whole
        self.axes = whole.axes
        if isinstance(whole, Compiled) and problem.deliver == "last":
            self._timed = shorter = copy.copy(whole)
            shorter.function = eqx.Partial(_last_frames, whole.function)

    def __call__(self, inputs: Arrays) -> Arrays:
        """Whole solutions are far larger than their parts, so few are held at once."""
        problem, at_once = self._problem, self._whole.at_once
        step = at_once * max(1, problem.whole.task().block_length // at_once)
        parts = [
            problem.delivered(
                self._whole({n: x[i : i + step] for n, x in inputs.items()})
            )
            for i in range(0, len(inputs[START]), step)
        ]
        return {
            name: np.concatenate([part[name] for part in parts]) for name in parts[0]
        }

    def time(self, inputs: Arrays) -> Timing:
        return self._timed.time(inputs)

    def rough_time(self, inputs: Arrays) -> Timing:
        return self._timed.rough_time(inputs)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        return self._timed.latency(inputs, is_rough)

    def alone(self, inputs: Arrays) -> Call:
        return self._timed.alone(inputs)

    def compilations(self, inputs: Arrays) -> Compilations:
        return self._whole.compilations(inputs)[:1] + self._timed.compilations(inputs)

    def repeatable(self, inputs: Arrays, batch_size: int) -> Call:
        return self._timed.repeatable(inputs, batch_size)

    def recorded_timing(self, outputs: Dataset) -> Timing | None:
        return self._whole.recorded_timing(outputs)

    def samples_to_time(self, available: int) -> int:
        return self._whole.samples_to_time(available)

    @property
    def at_once(self) -> int:
        return self._whole.at_once

    @property
    def adaptive(self) -> bool:
        return self._whole.adaptive


def _last_frames(solver: Any, cases: Any) -> Array:
    return solver(cases)[:, -1]
