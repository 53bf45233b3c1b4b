"""A periodic problem: any Exponax stepper, with random initial states and both
ladders.
"""

import math
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxbreak.core import limits, plugins
from jaxbreak.core.errors import InputError, blame, within
from jaxbreak.core.layout import FIELDS, START, Arrays, Benchmark, Layout, channel_names
from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, Sampler, key_data
from jaxbreak.solvers.spectral import dense, fourier, rungs, steppers
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.initial import RandomSeries
from jaxbreak.solvers.spectral.rungs import Fidelity
from jaxbreak.storage.identity import Identity, digest, is_plain
from jaxbreak.storage.tracing import trace
from jaxbreak.timing import devices, throughput
from jaxbreak.timing.compiled import Compiled

_VERSION = 1  # raise it when a change makes stored trajectories unfit for reuse
_PROBE_STEPS = 3  # a frame, when two paths race
# A second, roughly; the latter from the paper's Navier-Stokes timing.
_CORE_WORK, _ACCELERATOR_WORK = 2e9, 2e11


class SpectralProblem(Problem):
    """`stepper` on a periodic cube of edge `extent`, solved on `grid` points per axis
    and stored on `stored_grid`.

    `initial` is a `RandomSeries`, or a function of a key and the coordinates `x[ndim,
    *grid]` that returns a state `[channel, *grid]`. The reference solver advances that
    state by `spin_up` before frame 0.
    """

    stepper: Annotated[plugins.Plugin, BeforeValidator(steppers.find)]
    parameters: dict[str, Any] = Field(default_factory=dict)
    ndim: Literal[1, 2, 3]
    extent: PositiveFloat
    grid: Annotated[int, Field(ge=4)]
    stored_grid: Annotated[int, Field(ge=4)]
    dt: PositiveFloat
    horizon: PositiveFloat
    frames: PositiveInt
    order: Literal[1, 2, 3, 4] | None = None
    dealiasing: Annotated[float, Field(gt=0, le=1)] | None = None
    initial: RandomSeries = RandomSeries()
    initial_function: plugins.Plugin = None
    spin_up: NonNegativeFloat = 0.0
    channels: tuple[str, ...] | None = None
    equation: str | None = None
    benchmark: Benchmark | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        limits.at_most(limits.GRID_POINTS, self.grid**self.ndim, "points", "grid")
        limits.at_most(limits.FRAMES, self.frames, "frames", "frames")
        if self.stored_grid > self.grid:
            raise InputError(
                f"stored_grid: {self.stored_grid} is finer than the solver's grid of "
                f"{self.grid}"
            )
        if not math.isclose(
            self._fidelity.steps * self.dt, self._interval, rel_tol=1e-3
        ):
            nearest = self._interval / self._fidelity.steps
            raise InputError(
                f"dt: must divide the {self._interval:g} between frames; the nearest "
                f"is {nearest:.6g}"
            )
        for option, keyword in (
            ("order", "order"),
            ("dealiasing", "dealiasing_fraction"),
        ):
            if (
                getattr(self, option) is not None
                and steppers.default(self.stepper, keyword) is None
            ):
                raise InputError(
                    f"{option}: {self.stepper.__name__} has no such setting"
                )
        if self.channels and len(self.channels) != self._channels:
            raise InputError(
                f"channels: give {self._channels} names, one for each channel of the "
                "stepper"
            )
        if len(self.initial.offset) not in (1, self._channels):
            raise InputError(
                "initial.offset: give one number, or one for each of the "
                f"{self._channels} channels"
            )
        if not self.initial_function and self.initial.modes > (
            most := (self.grid - 1) // 2
        ):
            raise InputError(
                f"initial.modes: a grid of {self.grid} holds {most}, not "
                f"{self.initial.modes}; use fewer"
            )
        with blame("initial_function"):
            shape = jax.eval_shape(
                _Draw(self._initial_state, None), np.zeros(2, np.uint32)
            ).shape
        if shape != (expected := (self._channels, *[self.grid] * self.ndim)):
            raise InputError(
                f"initial_function: returns shape {shape}, but a state is (channel, "
                f"*grid) = {expected}"
            )
        return self

    @property
    def layout(self) -> Layout:
        channels = self.channels or channel_names(self._channels)
        return Layout(
            self.frames,
            channels,
            (self.stored_grid,) * self.ndim,
            benchmark=self.benchmark,
        )

    def facts(self) -> dict[str, str]:
        power = ("", "²", "³")[self.ndim - 1]
        values = ", ".join(
            f"{name} = {value}" for name, value in self.parameters.items()
        )
        initial = (
            plugins.name_of(self.initial_function)
            if self.initial_function
            else str(self.initial)
        )
        return {
            "equation": (self.equation or self.stepper.__name__)
            + (f"; {values}" if values else ""),
            "domain": f"[0, {self.extent:.4g}]{power}, periodic",
            "grid": f"{self.grid}{power}, stored at {self.stored_grid}{power}",
            "dt": f"{self.dt:g}"
            + (
                f", ETDRK{self._fidelity.order}"
                if self._fidelity.order
                else ", exact in time"
            ),
            "frames": f"{self.frames} to T = {self.horizon:g}",
            "initial state": initial
            + (f", spun up for {self.spin_up:g}" if self.spin_up else ""),
        }

    def identity(self, rung: Rung) -> Identity:
        """A built-in stepper counts by name, and a user's own code by its trace."""
        described = ("stepper", "initial_function", "channels", "equation", "benchmark")
        settings = {
            name: value
            for name, value in self
            if name not in described
            and value
            != type(self).model_fields[name].get_default(call_default_factory=True)
        }
        traces = []
        if (name := steppers.built_in_name(self.stepper)) is None or not is_plain(
            self.parameters
        ):
            settings.pop("parameters", None)
            for fidelity in (self._fidelity, rung.fidelity):
                state = jax.ShapeDtypeStruct(
                    (self._channels, *[fidelity.points] * self.ndim), np.float32
                )
                traces.append(
                    trace(lambda u, f=fidelity: self._constructor(f)()(u), state)
                )
        if self.initial_function:
            traces.append(
                trace(_Draw(self._initial_state, None), np.zeros(2, np.uint32))
            )
        code = name, [traced.digest for traced in traces], version("exponax")
        return Identity(
            digest("spectral", _VERSION, settings, code, rung.fidelity),
            opaque=any(traced.opaque for traced in traces),
        )

    def guess_s(self) -> float:
        hardware = devices.hardware()
        rate = _CORE_WORK if hardware.platform == "cpu" else _ACCELERATOR_WORK
        return self.frames * self._fidelity.work(self.ndim) / (rate * hardware.devices)

    def ladder(self) -> rungs.SpectralLadder:
        return rungs.SpectralLadder(self._fidelity, self.ndim, self._interval)

    def sampler(self) -> Sampler:
        return _InitialStates(self._draw(), self._channels * self.grid**self.ndim)

    def method(self, rung: Rung) -> Compiled:
        return _SpectralSolver(self, rung.fidelity)

    @property
    def _interval(self) -> float:
        return self.horizon / self.frames

    @property
    def _fidelity(self) -> Fidelity:
        return Fidelity(
            points=self.grid,
            steps=max(1, round(self._interval / self.dt)),
            order=self.order or steppers.default(self.stepper, "order"),
            dealiasing=self.dealiasing
            or steppers.default(self.stepper, "dealiasing_fraction"),
        )

    @cached_property
    def _channels(self) -> int:
        with blame("stepper"):
            return eqx.filter_eval_shape(self._constructor(self._fidelity)).num_channels

    def _constructor(self, fidelity: Fidelity) -> eqx.Partial:
        with within("parameters"):
            keywords = steppers.keywords(self.stepper, self.parameters)
        dt = self._interval / fidelity.steps
        return steppers.constructor(
            self.stepper, keywords, self.ndim, self.extent, dt, fidelity
        )

    def stepper_at(self, fidelity: Fidelity) -> exponax.BaseStepper:
        return steppers.build(self._constructor(fidelity))

    def paths(self, fidelity: Fidelity) -> list[throughput.Vmapped]:
        """The solver by FFTs and, where it has that form, by matrix products.

        They agree to rounding.
        """
        settings = (
            self.stepper_at(fidelity),
            np.array(fidelity.steps),
            self.frames,
            min(fidelity.points, self.stored_grid),
        )
        return [
            throughput.Vmapped(path)
            for path in (fourier.Rollout(*settings), dense.rollout(*settings))
            if path
        ]

    def solver(self, fidelity: Fidelity) -> throughput.Vmapped:
        """The path that is faster on this device, by a short race on each grid."""
        probe = replace(
            self._fidelity,
            points=fidelity.points,
            dealiasing=fidelity.dealiasing,
            steps=_PROBE_STEPS,
        )
        if probe not in self._winners:
            state = np.zeros(
                (1, self._channels, *[probe.points] * self.ndim), np.float32
            )
            self._winners[probe] = throughput.quickest(self.paths(probe), state)
        return self.paths(fidelity)[self._winners[probe]]

    @cached_property
    def _winners(self) -> dict[Fidelity, int]:
        return {}

    @property
    def _initial_state(self) -> eqx.Partial:
        if self.initial_function:
            return eqx.Partial(
                _on_grid, self.initial_function, self.ndim, self.extent, self.grid
            )
        return eqx.Partial(
            _from_series, self.initial, self._channels, self.ndim, self.grid
        )

    def _draw(self) -> throughput.Vmapped:
        steps = round(self.spin_up / self.dt)
        spin_up = (
            fourier.Rollout(
                self.stepper_at(self._fidelity), np.array(steps), 1, self.grid
            )
            if steps
            else None
        )
        return throughput.Vmapped(_Draw(self._initial_state, spin_up))


class _SpectralSolver(Compiled):
    adaptive = False

    def __init__(self, problem: SpectralProblem, fidelity: Fidelity) -> None:
        self._ndim, self._stored = problem.ndim, problem.stored_grid
        self._points = fidelity.points
        self.function = problem.solver(fidelity)
        self.values = len(problem.layout.channels) * fidelity.points**problem.ndim

    def arguments(self, inputs: Arrays) -> np.ndarray:
        return resample(inputs[START], self._ndim, self._points)

    def outputs(self, arguments: np.ndarray, results: np.ndarray) -> Arrays:
        first = resample(arguments[:, None], self._ndim, self._stored)
        later = resample(results, self._ndim, self._stored)
        return {FIELDS: np.concatenate([first, later], axis=1)}


class _InitialStates(Sampler):
    """A start is a state on the reference's grid."""

    def __init__(self, draw: throughput.Vmapped, values: int) -> None:
        self._draw, self._values = draw, values

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return throughput.apply(self._draw, key_data(seeds), self._values)

    def time(self, seeds: np.ndarray) -> Timing:
        return throughput.cost(self._draw, key_data(seeds), self._values)


class _Draw(eqx.Module):
    initial_state: eqx.Partial
    spin_up: fourier.Rollout | None

    def __call__(self, words: UInt32[Array, "2"]) -> Float[Array, "channel *grid"]:
        state = jnp.asarray(
            self.initial_state(jax.random.wrap_key_data(words, impl="threefry2x32")),
            jnp.float32,
        )
        return state if self.spin_up is None else self.spin_up(state)[0]


def _on_grid(function: Any, ndim: int, extent: float, points: int, key: Array) -> Array:
    return function(key, exponax.make_grid(ndim, extent, points))


def _from_series(
    series: RandomSeries, channels: int, ndim: int, points: int, key: Array
) -> Array:
    return series.draw(key, channels, ndim, points)
