"""Darcy flow as Li et al. pose it (arXiv:2010.08895), from permeability to pressure."""

from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from pydantic import Field, PositiveFloat

from jaxbreak.core.layout import FIELDS, START, Arrays, Input, Layout, Scale, Symmetry
from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.darcy import multigrid
from jaxbreak.solvers.darcy.rungs import DarcyLadder, Fidelity
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem, Sampler, key_data
from jaxbreak.solvers.regridding import by_cell_means, by_spline, centres, regridded
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.timing import throughput
from jaxbreak.timing.compiled import Compiled
from jaxbreak.timing.throughput import Vmapped

PERMEABILITY = "a"

_VERSION = 1  # raise it when a change makes stored samples unfit for reuse
_CELLS: dict[Scale, int] = {"smoke": 16, "small": 64, "paper": 256}
_CELL_S = 2e-7  # a guess at the reference's time for each cell
# Each kind of mean as (f, f⁻¹): it is f⁻¹ of the arithmetic mean of f(a).
_MEANS: dict[str, tuple[Any, Any]] = {
    "arithmetic": (np.positive, np.positive),
    "geometric": (np.log, np.exp),
    "harmonic": (np.reciprocal, np.reciprocal),
}


class Darcy(Problem):
    """−∇·(a∇u) = 1 on the unit square, with u = 0 on its edge.

    The permeability is `high` where a Gaussian field of covariance (−Δ + 9)⁻² is
    positive, and `low` elsewhere.

    Args:
        scale: The size; by default the study's.
        grid: The cells along an edge; by default 16, 64 or 256, by scale.
        low: The lesser permeability.
        high: The greater one.
    """

    scale: Scale
    grid: Annotated[int, Field(ge=8, le=4096)] | None = None
    low: PositiveFloat = 3.0
    high: PositiveFloat = 12.0

    @property
    def cells(self) -> int:
        return self.grid or _CELLS[self.scale]

    @property
    def layout(self) -> Layout:
        grid = self.cells, self.cells
        return Layout(
            0,
            ("u",),
            grid,
            "wall",
            symmetries=(Symmetry("mirror", "x"), Symmetry("mirror", "y")),
            inputs=(Input(PERMEABILITY, grid, is_field=True),),
        )

    def facts(self) -> dict[str, str]:
        return {
            "equation": "−∇·(a∇u) = 1, with u = 0 on the edge",
            "domain": "[0, 1]²",
            "grid": f"{self.cells}² cells, by finite volumes",
            "inputs": f"a, which is {self.low:g} or {self.high:g} at random",
        }

    def ladder(self) -> DarcyLadder:
        return DarcyLadder(self.cells)

    def sampler(self) -> Sampler:
        return _Media(self)

    def method(self, rung: Rung) -> Compiled:
        return _Solver(rung.fidelity, self.cells)

    def identity(self, rung: Rung) -> Identity:
        medium = self.cells, self.low, self.high
        return Identity(digest("darcy", _VERSION, medium, rung.name), opaque=False)

    @property
    def state_values(self) -> int:
        return self.cells**2

    def guess_s(self) -> float:
        return _CELL_S * self.cells**2


class _Media(Sampler):
    """Draws the permeability of each sample, on the stored grid."""

    def __init__(self, problem: Darcy) -> None:
        self._values = problem.cells**2
        medium = problem.cells, problem.low, problem.high
        self._draw = Vmapped(eqx.Partial(_permeability, *medium))

    def __call__(self, seeds: np.ndarray) -> np.ndarray:
        return throughput.apply(self._draw, key_data(seeds), self._values)

    def inputs(self, starts: np.ndarray) -> Arrays:
        return {PERMEABILITY: starts}

    def time(self, seeds: np.ndarray) -> Timing:
        return throughput.cost(self._draw, key_data(seeds), self._values)


class _Solver(Compiled):
    """The finite-volume solver at one fidelity.

    The tolerance is an array, so that all tolerances share one compilation.
    """

    adaptive = True

    def __init__(self, fidelity: Fidelity, stored: int) -> None:
        self._fidelity, self._stored = fidelity, stored
        tolerance = np.array(fidelity.tolerance, np.float32)
        self.function = Vmapped(eqx.Partial(_pressure, tolerance, fidelity.multigrid))
        self.values = fidelity.cells**2

    def arguments(self, inputs: Arrays) -> np.ndarray:
        there, back = _MEANS[self._fidelity.average]
        grid = (self._fidelity.cells,) * 2
        return back(regridded(there(inputs[START]), grid, by_cell_means))

    def __call__(self, inputs: Arrays) -> Arrays:
        pressure = self.apply(self.arguments(inputs))
        return {FIELDS: interpolated(pressure, self._stored)[:, None, None]}


def interpolated(pressure: np.ndarray, cells: int) -> np.ndarray:
    """Interpolate or average a pressure to a grid of `cells` along each edge."""
    rule = _by_spline if pressure.shape[-1] < cells else by_cell_means
    return regridded(pressure, (cells, cells), rule)


def _pressure(tolerance: Array, is_multigrid: bool, permeability: Array) -> Array:
    return multigrid.solve(permeability, 1.0, tolerance, is_multigrid)


def _permeability(cells: int, low: float, high: float, words: Array) -> Array:
    """Draw a permeability by thresholding a random cosine series of zero mean."""
    k = np.arange(cells)
    waves = (
        np.cos(np.pi * np.outer(k, k + 0.5) / cells) * np.where(k, 2**0.5, 1)[:, None]
    )
    spread = 1 / (np.pi**2 * np.add.outer(k**2, k**2) + 9)
    spread[0, 0] = 0
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    field = waves.T @ (jax.random.normal(key, spread.shape) * spread) @ waves
    return jnp.where(field >= 0, jnp.float32(high), jnp.float32(low))


def _by_spline(lines: np.ndarray, new: int) -> np.ndarray:
    """A cubic spline through the cells' centres and zero at the walls."""
    rule = by_spline(np.r_[0, centres(len(lines)), 1], centres(new), 3)
    return rule(np.pad(lines, [(1, 1), (0, 0)]), new)
