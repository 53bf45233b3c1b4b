"""A periodic problem whose parameters are drawn anew for each trajectory.

The coefficients of ETDRK then differ from one solve to the next, so jaxbreak's tuned
solvers have nothing to precompute. Exponax's own stepper is used, and building its
coefficients is timed as part of each solve.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import exponax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import model_validator

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.settings import Settings
from jaxbreak.solvers.function import FunctionProblem
from jaxbreak.solvers.regridding import by_fourier, regridded
from jaxbreak.solvers.spectral import moves, steppers
from jaxbreak.solvers.spectral.problem import SpectralProblem


class Range(Settings):
    """Uniform from `low` to `high`, or uniform in the logarithm."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "Range":
        if not {"from", "to"} <= table.keys() <= {"from", "to", "log"}:
            raise InputError("a range has the keys `from`, `to` and perhaps `log`")
        return cls(low=table["from"], high=table["to"], log=table.get("log", False))

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise InputError("`from` should be below `to`, and positive with `log`")
        return self

    def draw(self, key: Array, is_whole: bool) -> Array:
        if is_whole:
            ends = math.ceil(self.low), math.floor(self.high) + 1
            return jax.random.randint(key, (), *ends)
        share = jax.random.uniform(key)
        if self.log:
            return self.low * (self.high / self.low) ** share
        return self.low + (self.high - self.low) * share

    def __str__(self) -> str:
        return f"from {self.low:g} to {self.high:g}{', log-uniform' * self.log}"


@dataclass(frozen=True, eq=False)
class _Varied:
    """A parameter, or one entry of a parameter that is a list."""

    keyword: str
    index: int | None
    range: Range

    @property
    def name(self) -> str:
        return self.keyword if self.index is None else f"{self.keyword}_{self.index}"


class VaryingProblem(FunctionProblem):
    """A periodic problem whose `parameters` include ranges to draw from.

    `settings` are otherwise those of a `SpectralProblem`.
    """

    settings: dict[str, Any]

    @property
    def has_own_units(self) -> bool:
        return False

    def frame_interval(self) -> float:
        solver: _Solver = self.solver
        return solver.fixed.frame_interval()

    def facts(self) -> dict[str, str]:
        solver: _Solver = self.solver
        drawn = "; ".join(f"{one.name} {one.range}" for one in solver.varied)
        fixed = solver.fixed
        facts = fixed.facts() | {"inputs": drawn}
        facts["equation"] = fixed.equation or fixed.stepper.__name__
        facts["caveat"] = (
            "with ranges of parameters the solver is Exponax's own, searched over "
            "grid, step and order alone, so a cheaper one may exist"
        )
        return facts

    def last_frame_only(self) -> "VaryingProblem":
        chosen = {"frames": 1, "error": self.error, "deliver": self.deliver}
        return varying(self.settings | chosen)


def has_ranges(settings: Mapping[str, Any]) -> bool:
    parameters = settings.get("parameters")
    return isinstance(parameters, Mapping) and any(_varied(parameters))


def varying(settings: dict[str, Any]) -> VaryingProblem:
    varied = list(_varied(settings["parameters"]))
    lowest = _with(settings["parameters"], {one: one.range.low for one in varied})
    fixed = SpectralProblem(**settings | {"parameters": lowest})
    if fixed.spin_up:
        raise InputError("spin_up: set it to 0 where parameters are drawn from ranges")
    solver, reference = _Solver(fixed, varied), fixed.paths.reference
    finest = {"n": reference.points, "steps": int(reference.steps)}
    ranges: dict[str, Any] = {
        "n": range(4, reference.points + 1, 2),
        "steps": range(1, finest["steps"] + 1),
    }
    if reference.order:
        finest["order"], ranges["order"] = reference.order, [1, 2, 3, 4]
    return VaryingProblem(
        settings=settings,
        initial=solver.initial,
        parameters=solver.parameters,
        solver=solver,
        fidelities=[
            finest,
            *(finest | {"n": f.points} for f in moves.paper(reference)),
        ],
        ranges=ranges,
        finer=finest | {"n": 2 * finest["n"], "steps": 2 * finest["steps"]},
        upsample=lambda frames, grid: regridded(frames, grid, by_fourier),
        channels=fixed.layout.channels,
        boundary="periodic",
        symmetries=fixed.symmetries or (),
        error=fixed.error,
        deliver=fixed.deliver,
    )


@dataclass(frozen=True, eq=False)
class _Solver:
    fixed: SpectralProblem
    varied: list[_Varied]

    def initial(self, key: Array, fidelity: dict[str, int]) -> Array:
        state = self.fixed.initial_state(jax.random.key_data(key))
        return self._on(state, fidelity["n"])

    def parameters(self, key: Array, fidelity: dict[str, int]) -> dict[str, Array]:
        keys, drawn = jax.random.split(key, len(self.varied)), {}
        for one, own in zip(self.varied, keys, strict=True):
            is_whole = type(steppers.default(self.fixed.stepper, one.keyword)) is int
            drawn[one.name] = one.range.draw(own, is_whole)
        return drawn

    def __call__(
        self, state: Array, fidelity: dict[str, int], drawn: dict[str, Array]
    ) -> Array:
        stepper = self._stepper(fidelity, drawn)
        delivered = min(fidelity["n"], self.fixed.stored_grid)

        def frame(u: Array, _: None) -> tuple[Array, Array]:
            spectrum, _ = jax.lax.scan(
                lambda modes, _: (stepper.step_fourier(modes), None),
                exponax.fft(u),
                length=fidelity["steps"],
            )
            u = exponax.ifft(
                spectrum, num_spatial_dims=u.ndim - 1, num_points=fidelity["n"]
            )
            return u, self._on(u, delivered)

        _, later = jax.lax.scan(frame, state, length=self.fixed.frames)
        return jnp.concatenate([self._on(state, delivered)[None], later])

    def _stepper(self, fidelity: dict[str, int], drawn: dict[str, Array]) -> Any:
        """Build Exponax's stepper with the drawn parameters.

        Some steppers take a Python number for all axes, but need an array to have one
        entry for each. So a drawn value that is refused is repeated for each axis.
        """
        fixed = self.fixed
        own = replace(
            fixed.paths.reference, points=fidelity["n"], order=fidelity.get("order")
        )
        sizes = (
            fixed.ndim,
            fixed.extent,
            fixed.horizon / fixed.frames / fidelity["steps"],
        )

        def built(values: dict[_Varied, Array]) -> Any:
            keywords = _with(steppers.keywords(fixed.stepper, fixed.parameters), values)
            return steppers.constructor(fixed.stepper, keywords, *sizes, own)()

        values = {}
        for one in self.varied:
            try:
                built({one: drawn[one.name]})
                values[one] = drawn[one.name]
            except (TypeError, ValueError, IndexError):
                values[one] = jnp.full(fixed.ndim, drawn[one.name])
        return built(values)

    def _on(self, frame: Array, points: int) -> Array:
        return regridded(frame, (points,) * self.fixed.ndim, by_fourier)


def _varied(parameters: Mapping[str, Any]) -> Iterator[_Varied]:
    for keyword, value in parameters.items():
        entries = (
            enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
        )
        for index, entry in entries:
            if isinstance(entry, Mapping):
                with within(f"parameters.{keyword}"):
                    yield _Varied(keyword, index, Range.of(entry))


def _with(
    parameters: Mapping[str, Any], values: Mapping[_Varied, Any]
) -> dict[str, Any]:
    changed = dict(parameters)
    for one, value in values.items():
        if one.index is not None:
            entries = [*changed[one.keyword]]
            entries[one.index] = value
            is_array = isinstance(changed[one.keyword], np.ndarray | jax.Array)
            value = jnp.stack(entries) if is_array else tuple(entries)
        changed[one.keyword] = value
    return changed
