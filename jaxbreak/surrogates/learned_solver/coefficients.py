"""Learned changes to a spectral solver. With every table at zero it is the rung."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxbreak.core.errors import InputError
from jaxbreak.solvers.interpolation import spline_weights
from jaxbreak.solvers.spectral import waves
from jaxbreak.solvers.spectral.dense import Dense
from jaxbreak.solvers.spectral.equations import Equation
from jaxbreak.solvers.spectral.fourier import Fourier
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.surrogates.learned_solver.terms import Closed, Recovering

#: Gives the table of learned numbers with a name and a shape.
Tables: TypeAlias = Callable[[str, tuple[int, ...]], Array]

# How far a unit of each table moves its coefficient, so that one rate suits them all.
_FILTER, _INTERPOLATION = 0.5, 0.3
#: The transforms that are filtered, by the ends of their paths in a rollout.
_TRANSFORMS = (
    *("initial.weights", "delivered.heights", "slope_weights"),
    *("waves.heights", "waves.slopes", "waves.weights"),
)


class SpectralRung(eqx.Module):
    """What `learned_solver` starts from.

    Attributes:
        finer: The equation on all the waves that are delivered, if some are not active.
        lag: For each of those waves, the time that it takes to follow its forcing.
        grid: The points per axis of its initial state.
        values: The size that its usual batch is chosen by.
        footprint: The true size of its state.
        key: Of what the rung computes.
    """

    rollout: Rollout
    finer: Equation | None
    lag: np.ndarray | None
    horizon: float = eqx.field(static=True)
    ndim: int = eqx.field(static=True)
    grid: int = eqx.field(static=True)
    values: int = eqx.field(static=True)
    footprint: int = eqx.field(static=True)
    key: str = eqx.field(static=True)


class Coefficients(eqx.Module):
    """Factors on a rung's coefficients, one for each class of wavenumbers.

    They multiply the scheme's weights, the equation's terms, the transforms and the
    growth of carried modes, and shift the weights of interpolation. So the learned
    solver does exactly the rung's work, unless an option adds some. Choose it for a
    periodic problem whose cheap rungs are limited by their time step.

    Args:
        rung: The solver.
        closure: Add a learned eddy viscosity, for what the dropped modes would drain.
        recovery: At each snapshot, add the dropped modes that the others would excite.
            That costs one evaluation of the nonlinear term on the delivered grid.
    """

    tables: dict[str, Array]
    closure: bool = eqx.field(static=True)
    recovery: bool = eqx.field(static=True)

    def __init__(
        self, rung: SpectralRung, *, closure: bool = False, recovery: bool = False
    ) -> None:
        if recovery and rung.finer is None:
            raise InputError(
                "recovery: it needs a built-in equation, and a rung that delivers more "
                "modes than it steps, such as one whose name ends in _c<grid>"
            )
        tables: dict[str, Array] = {}

        def zeros(name: str, shape: tuple[int, ...]) -> Array:
            return tables.setdefault(name, jnp.zeros(shape))

        _tuned(rung, zeros, closure, recovery, unit=1)
        self.tables, self.closure, self.recovery = tables, closure, recovery

    def __call__(self, rung: SpectralRung, unit: Any) -> Rollout:
        """The learned solver, for fields whose size is about `unit`."""
        tables = self.tables
        return _tuned(
            rung, lambda name, _: tables[name], self.closure, self.recovery, unit
        )


def _tuned(
    rung: SpectralRung, table: Tables, closure: bool, recovery: bool, unit: Any
) -> Rollout:
    rollout = rung.rollout
    steps, is_dense = (
        rollout.snapshots * rollout.stride,
        isinstance(rollout.basis, Dense),
    )

    def by_mode(name: str, shape: tuple[int, ...]) -> Array:
        """Modes that a rotation or a mirror of the cube exchanges share a number."""
        k = _wavenumbers(shape, rung.ndim, is_dense)
        sorted_k = np.sort(k, axis=0).reshape(rung.ndim, -1)
        codes = np.ravel_multi_index(tuple(sorted_k), [k.max() + 1] * rung.ndim)
        classes, index = np.unique(codes, return_inverse=True)
        leading = shape[: 1 - k.ndim]
        return table(name, (*leading, len(classes)))[..., index.reshape(k.shape[1:])]

    def changed(path: tuple[Any, ...], array: Any) -> Any:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        if name.endswith(_TRANSFORMS):
            to_waves = name.endswith("weights")
            k = waves.wavenumbers(array.shape[0 if to_waves else 1])
            factors = 1 + _FILTER * table(name, (k.max() + 1,))[k]
            return array * (factors[:, None] if to_waves else factors)
        is_by_mode = np.ndim(array) > (2 if is_dense else 0)
        if not is_by_mode or name.startswith("basis.term"):
            return array
        # A mode that lives long feels a change of its decay in every step.
        reach = jnp.clip(1 - abs(array), 2 / steps, 1) if "decay" in name else 1
        return array * (1 + reach * by_mode(name, array.shape))

    rollout = jax.tree.map_with_path(changed, rollout)
    if rollout.snapshots != rollout.frames:
        spline = spline_weights(rollout.snapshots, rollout.frames)
        shift = _INTERPOLATION * table("interpolation", spline.shape)
        rollout = replace(rollout, interpolation=spline + shift)
    if closure:
        basis: Any = rollout.basis
        state = jax.ShapeDtypeStruct((1, 1, *[rung.grid] * rung.ndim), np.float32)
        shape = jax.eval_shape(basis.transform, state)[0].shape[1:]
        k = np.linalg.norm(_wavenumbers(shape, rung.ndim, is_dense), axis=0)
        sizes = k / k.max() / amplitude(rollout, unit)
        axes = tuple(range(-k.ndim, -1 if is_dense else 0))
        viscosity = by_mode("closure", shape) * (10 * k / k.max() / rung.horizon)
        rollout = replace(
            rollout, scheme=Closed(rollout.scheme, viscosity, sizes, axes)
        )
    if recovery:
        assert isinstance(rollout.basis, Dense) and rung.finer and rung.lag is not None
        gains = rung.lag * by_mode("recovery", (rollout.snapshots, *rung.lag.shape))
        rollout = replace(rollout, basis=Recovering(rollout.basis, rung.finer, gains))
    return rollout


def amplitude(rollout: Rollout, unit: Any) -> Any:
    """Of the modes of a field whose values are about `unit`."""
    basis = rollout.basis
    return (
        unit * math.pow(basis.points, basis.ndim)
        if isinstance(basis, Fourier)
        else unit
    )


def _wavenumbers(shape: tuple[int, ...], ndim: int, is_dense: bool) -> np.ndarray:
    """|kᵢ| along each axis i, to broadcast against the end of an array of modes."""
    if is_dense:
        per_axis = [waves.wavenumbers(shape[-2])] * ndim
        return np.stack(np.meshgrid(*per_axis, indexing="ij"))[..., None]
    whole = [np.minimum(np.arange(n), n - np.arange(n)) for n in shape[-ndim:-1]]
    return np.stack(np.meshgrid(*whole, np.arange(shape[-1]), indexing="ij"))
