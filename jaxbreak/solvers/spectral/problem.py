"""A periodic problem: any Exponax stepper, with random initial states."""

import math
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

import equinox as eqx
import exponax
import jax
import numpy as np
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
from jaxbreak.core.layout import Benchmark, Layout, Symmetry, channel_names
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, Sampler, Stepper
from jaxbreak.solvers.spectral import steppers
from jaxbreak.solvers.spectral.fidelity import Delivery, Fidelity
from jaxbreak.solvers.spectral.fourier import Fourier
from jaxbreak.solvers.spectral.initial import RandomSeries
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.solvers.spectral.rungs import SpectralLadder
from jaxbreak.solvers.spectral.sampler import InitialState, InitialStates
from jaxbreak.solvers.spectral.schemes import OwnStep
from jaxbreak.solvers.spectral.solver import SpectralSolver
from jaxbreak.solvers.spectral.work import work
from jaxbreak.storage.identity import Identity, digest, is_plain
from jaxbreak.storage.tracing import trace
from jaxbreak.timing import devices

_VERSION = 1  # raise it when a change makes stored trajectories unfit for reuse
_ACCELERATOR_CORES = 100  # roughly, from the paper's Navier-Stokes timing
# These settings change no trajectory, so they are left out of a rung's identity.
_LABELS = ("channels", "equation", "benchmark", "symmetries", "error", "deliver")
_KEY = np.zeros(2, np.uint32)


class SpectralProblem(Problem):
    """An Exponax stepper on a periodic cube.

    Args:
        stepper: A name under `exponax.stepper` (see `jaxbreak list`), or
            `module:Class` for your own subclass of `BaseStepper`.
        parameters: Its other keywords, as values or as ranges.
        ndim: The number of spatial axes.
        extent: The edge of the cube.
        grid: The points per axis of the reference solver.
        stored_grid: The points per axis of the frames that are stored and scored; by
            default `grid`.
        dt: The reference's time step, which must divide `horizon / frames`.
        horizon: The final time.
        frames: The number of frames after frame 0.
        order: The reference's order in time, if not the stepper's default.
        dealiasing: Its dealiasing fraction, likewise.
        initial: A table of `family`, `modes`, `amplitude` and `offset`, which is one
            number or one for each channel. The family `"sines"` has random phases and
            amplitudes up to `amplitude`, and `"gaussian"` is a Gaussian field whose
            amplitudes fall as ‖k‖^(−3/2). Both have wavenumbers up to `modes`.
        initial_function: In place of `initial`, a function of a key and the coordinates
            `[ndim, *grid]` that returns a state `[channel, *grid]`.
        spin_up: How long the reference solver advances that state before frame 0. It
            is charged to the training data, and to neither side of the race.
        channels: The channels' names.
        equation: The PDE as text, for the report.
        benchmark: The problem whose `paper` recipes the models take: `"navier_stokes"`,
            the default, `"kuramoto_sivashinsky"` or `"gray_scott"`.
        symmetries: What training may augment the data by. A built-in equation knows its
            own, and another has none by default.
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
    symmetries: tuple[Symmetry, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _stored_as_solved(cls, values: Any) -> Any:
        has_grid = isinstance(values, dict) and "grid" in values
        return {"stored_grid": values["grid"]} | values if has_grid else values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_sizes()
        self._check_stepper()
        self._check_initial_state()
        return self

    @property
    def layout(self) -> Layout:
        channels = self.channels or channel_names(self._channels)
        grid = (self.stored_grid,) * self.ndim
        symmetries = self.symmetries
        if symmetries is None and (equation := self.paths.equation):
            symmetries = equation.symmetries(self.paths.parameters, self.ndim, channels)
        return Layout(
            self.frames,
            channels,
            grid,
            benchmark=self.benchmark,
            symmetries=symmetries or (),
        )

    def frame_interval(self) -> float:
        return self.horizon / self.frames

    def facts(self) -> dict[str, str]:
        power, order = ("", "²", "³")[self.ndim - 1], self._reference.order
        equation = self.equation or self.stepper.__name__
        if values := [f"{name} = {value}" for name, value in self.parameters.items()]:
            equation += f"; {', '.join(values)}"
        initial = str(self.initial)
        if self.initial_function:
            initial = plugins.name_of(self.initial_function)
        if self.spin_up:
            initial += f", spun up for {self.spin_up:g}"
        return {
            "equation": equation,
            "domain": f"[0, {self.extent:.4g}]{power}, periodic",
            "grid": f"{self.grid}{power}, stored at {self.stored_grid}{power}",
            "dt": f"{self.dt:g}, {f'ETDRK{order}' if order else 'exact in time'}",
            "frames": f"{self.frames} to T = {self.horizon:g}",
            "initial state": initial,
        }

    def identity(self, rung: Rung) -> Identity:
        """Identify a built-in stepper by its name, and a user's code by its trace."""
        name = steppers.built_in_name(self.stepper)
        traces: list[Identity] = []
        left_out = {"stepper", "initial_function", *_LABELS}
        if name is None or not is_plain(self.parameters):
            left_out.add("parameters")
            traces += map(self._traced_step, (self._reference, rung.fidelity))
        if self.initial_function:
            traces.append(trace(self.initial_state, _KEY))
        settings = self._changed_settings(left_out)
        code = name, [traced.digest for traced in traces], version("exponax")
        key = digest("spectral", _VERSION, settings, code, rung.fidelity)
        return Identity(key, opaque=any(traced.opaque for traced in traces))

    @property
    def state_values(self) -> int:
        return self._channels * self.grid**self.ndim

    def guess_s(self) -> float:
        hardware = devices.hardware()
        cores_each = 1 if hardware.platform == "cpu" else _ACCELERATOR_CORES
        return 1e-9 * work(self.paths, self._reference) / cores_each / hardware.devices

    def ladder(self) -> SpectralLadder:
        return SpectralLadder(self.paths)

    def sampler(self) -> Sampler:
        spin_up = None
        if steps := round(self.spin_up / self.dt):
            basis = Fourier(self.ndim, self.grid, delivered=self.grid)
            scheme = OwnStep(self.stepper_at(self._reference))
            spin_up = Rollout(basis, scheme, stride=steps, snapshots=1, frames=1)
        return InitialStates(self.initial_state, spin_up)

    def method(self, rung: Rung) -> SpectralSolver:
        fastest = self.paths.fastest(rung.fidelity)
        return SpectralSolver(self.paths, rung.fidelity, fastest)

    def restartable(self, rung: Rung, frames: int) -> Stepper:
        """The solver over this many frames, as a function of a state.

        Every call starts the scheme afresh, and without the shorter first steps of a
        graded rung.
        """
        fidelity, delivery = rung.fidelity, self.paths.delivery
        if (steps := fidelity.steps * frames) % 1:
            raise InputError(
                f"rung: {rung.name} takes {fidelity.steps} steps a frame, so none ends "
                f"after {frames}; choose another rung or `stride`"
            )
        horizon = self.horizon * frames / self.frames
        short = replace(
            self.paths, delivery=replace(delivery, frames=1, horizon=horizon)
        )
        fidelity = replace(fidelity, steps=int(steps), snapshots=None, grading=1)
        advance = eqx.Partial(_only_frame, short.usual(fidelity))
        grid = (fidelity.grid,) * self.ndim
        return Stepper(advance, grid, self.identity(rung).digest)

    def last_frame_only(self) -> "SpectralProblem":
        return self.replace(frames=1)

    def stepper_at(self, fidelity: Fidelity) -> exponax.BaseStepper:
        return steppers.build(self.paths.constructor(fidelity))

    def rollouts(self, fidelity: Fidelity) -> list[Rollout]:
        """The solver by FFTs and by matrix products, where it has those forms."""
        is_dense = fidelity.basdevant or fidelity.products
        by_fft = None if is_dense else self.paths.by_fft(fidelity)
        forms = by_fft, self.paths.by_matrices(fidelity)
        return [form for form in forms if form is not None]

    @property
    def paths(self) -> Paths:
        return self._paths

    @cached_property
    def _paths(self) -> Paths:
        delivery = Delivery(
            self.ndim, self._channels, self.stored_grid, self.frames, self.horizon
        )
        keywords = self._keywords
        return Paths(self.stepper, keywords, self.extent, delivery, self._reference)

    @property
    def _reference(self) -> Fidelity:
        return Fidelity(
            points=self.grid,
            steps=max(1, round(self.horizon / self.frames / self.dt)),
            order=self.order or steppers.default(self.stepper, "order"),
            dealiasing=self.dealiasing
            or steppers.default(self.stepper, "dealiasing_fraction"),
        )

    @property
    def _keywords(self) -> dict[str, Any]:
        with within("parameters"):
            return steppers.keywords(self.stepper, self.parameters)

    @cached_property
    def _channels(self) -> int:
        with blame("stepper"):
            sizes = self.ndim, self.extent, self.dt, self._reference
            constructor = steppers.constructor(self.stepper, self._keywords, *sizes)
            return eqx.filter_eval_shape(constructor).num_channels

    @property
    def initial_state(self) -> InitialState:
        source = self.initial_function or self.initial
        return InitialState(source, self._channels, self.ndim, self.extent, self.grid)

    def _changed_settings(self, left_out: set[str]) -> dict[str, Any]:
        """The settings that differ from their defaults.

        Job keys use only these, so that adding an option changes no key.
        """
        fields = type(self).model_fields
        return {
            name: value
            for name, value in self
            if name not in left_out
            and value != fields[name].get_default(call_default_factory=True)
        }

    def _traced_step(self, fidelity: Fidelity) -> Identity:
        constructor = self.paths.constructor(fidelity)
        shape = (self._channels, *[fidelity.points] * self.ndim)
        state = jax.ShapeDtypeStruct(shape, np.float32)
        return trace(lambda u: constructor()(u), state)

    def _check_sizes(self) -> None:
        limits.at_most(limits.GRID_POINTS, self.grid**self.ndim, "points", "grid")
        limits.at_most(limits.FRAMES, self.frames, "frames", "frames")
        if self.stored_grid > self.grid:
            raise InputError(
                f"stored_grid: {self.stored_grid} is finer than the solver's grid of "
                f"{self.grid}"
            )
        interval = self.horizon / self.frames
        nearest = interval / self._reference.steps
        if not math.isclose(self.dt, nearest, rel_tol=1e-3):
            raise InputError(
                f"dt: must divide the {interval:g} between frames; the nearest is "
                f"{nearest:.6g}"
            )

    def _check_stepper(self) -> None:
        keywords = {"order": "order", "dealiasing": "dealiasing_fraction"}
        for option, keyword in keywords.items():
            is_taken = steppers.default(self.stepper, keyword) is not None
            if getattr(self, option) is not None and not is_taken:
                name = self.stepper.__name__
                raise InputError(f"{option}: {name} has no such setting")
        if self.channels and len(self.channels) != self._channels:
            raise InputError(
                f"channels: give {self._channels} names, one for each channel of the "
                "stepper"
            )

    def _check_initial_state(self) -> None:
        if len(self.initial.offset) not in (1, self._channels):
            raise InputError(
                "initial.offset: give one number, or one for each of the "
                f"{self._channels} channels"
            )
        most = (self.grid - 1) // 2
        if not self.initial_function and self.initial.modes > most:
            raise InputError(
                f"initial.modes: a grid of {self.grid} holds {most}, not "
                f"{self.initial.modes}; use fewer"
            )
        with blame("initial_function"):
            shape = jax.eval_shape(lambda key: self.initial_state(key), _KEY).shape
        expected = (self._channels, *[self.grid] * self.ndim)
        if shape != expected:
            raise InputError(
                f"initial_function: returns shape {shape}, but a state is (channel, "
                f"*grid) = {expected}"
            )


def _only_frame(rollout: Rollout, states: jax.Array) -> jax.Array:
    return rollout(states)[:, 0]
