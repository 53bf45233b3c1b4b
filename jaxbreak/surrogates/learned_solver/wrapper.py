"""A learned solver as a surrogate, trained through its rollout."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FIELDS, FRAMES, Layout, Scale
from jaxbreak.models.architecture import Architecture
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Loss, Recipe
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.spectral.dense import FEWEST_LANES, Dense
from jaxbreak.solvers.spectral.equations import squared_wavenumbers
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.solvers.spectral.schemes import OwnStep
from jaxbreak.solvers.spectral.splitting import Strang
from jaxbreak.surrogates.grids import regridded
from jaxbreak.surrogates.learned_solver.coefficients import (
    Coefficients,
    SpectralRung,
    amplitude,
)
from jaxbreak.surrogates.learned_solver.terms import Bounded
from jaxbreak.surrogates.losses import mean_loss
from jaxbreak.surrogates.surrogate import Batch, Weights, Wrapper
from jaxbreak.timing.devices import jit_once
from jaxbreak.timing.throughput import Batched

_BOUND = 4  # in training, modes are clipped at this many times a field's size
_FIXED = ("history", "predicts", "noise", "normalise", "precision")


class LearnedSolver(Wrapper):
    """Starts from the last given frame, on the rung's own grid.

    Attributes:
        window: The snapshots in a training sample, which then starts at any frame.
            With None, a sample is the whole rollout.
    """

    network: Network
    rung: SpectralRung
    objective: Loss = eqx.field(static=True)
    window: int | None = None

    @property
    def values(self) -> int:
        return self.rung.values

    @property
    def footprint(self) -> int:
        return self.rung.footprint

    def __call__(self, weights: Weights, inputs: dict[str, Array]) -> Array:
        return _Solving(self._solver(weights))(inputs)

    def merged(self, weights: Weights) -> Batched:
        return _Solving(_solver(self, weights))

    def restricted(self, inputs: dict[str, Any]) -> dict[str, Any]:
        grid = (self.rung.grid,) * self.rung.ndim
        return {FRAMES: regridded(inputs[FRAMES], grid, self.layout)}

    def prolonged(self, frames: Any, inputs: dict[str, Any]) -> Any:
        return regridded(frames, self.layout.grid, self.layout)

    def training_frames(
        self, random: np.random.Generator, shape: tuple[int, ...], given_frames: int
    ) -> np.ndarray:
        if self.window:
            around = np.concatenate([[0], np.floor(self._times), np.ceil(self._times)])
            first = random.integers(
                self.layout.frames + 1 - around[-1], size=(*shape, 1)
            )
            return first + around.astype(int)
        frames = np.arange(given_frames - 1, self.layout.frames + 1)
        return np.broadcast_to(frames, (*shape, len(frames)))

    def loss(self, weights: Weights, batch: Batch) -> tuple[Array, PyTree]:
        """The horizon grows as the solver becomes stable.

        A trajectory counts up to its first frame that is worse than answering zero.
        """
        solver = self._solver(weights._replace(params=_finite_slope(weights.params)))
        limit = _BOUND * amplitude(self.rung.rollout, _unit(weights))
        solver = replace(solver, scheme=Bounded(solver.scheme, limit))
        if solver.opening:
            scheme, stride = solver.opening
            solver = replace(solver, opening=(Bounded(scheme, limit), stride))

        fields = batch.arrays[FIELDS]
        start = self.restricted({FRAMES: fields[:, :1]})[FRAMES][:, 0]
        if self.window:
            predicted = solver.first_snapshots(start, self.window)
            before, after = jnp.split(fields[:, 1:], 2, axis=1)
            shares = (
                (self._times % 1)
                .astype(np.float32)
                .reshape(-1, *[1] * (fields.ndim - 2))
            )
            later = before + shares * (after - before)
        else:
            predicted, later = solver(start)[:, : fields.shape[1] - 1], fields[:, 1:]
        grid = predicted.shape[-self.rung.ndim :]
        true = regridded(later, grid, self.layout)

        axes = tuple(range(2, true.ndim))
        errors = jnp.square((predicted - true) / _unit(weights)).sum(
            axes, keepdims=True
        )
        norms = jnp.square(true / _unit(weights)).sum(axes, keepdims=True)
        is_lost = errors > norms.mean(axis=1, keepdims=True)
        is_after_loss = jnp.cumsum(is_lost, axis=1) - is_lost > 0
        predicted = jnp.where(is_after_loss, true, predicted)
        return mean_loss(self.objective, predicted, true, weights.scales), weights.state

    def module(self, weights: Weights) -> Coefficients:
        return self.network.module(weights.params, weights.state)

    @property
    def _times(self) -> np.ndarray:
        """Of a window's snapshots, in frames. The truth between two is interpolated."""
        counts = np.arange(1, 1 + (self.window or 0))
        return counts * self.layout.frames / self.rung.rollout.snapshots

    def _solver(self, weights: Weights) -> Rollout:
        return self.module(weights)(self.rung, _unit(weights))


_solver = jit_once(lambda wrapper, weights: wrapper._solver(weights))


class _Solving(eqx.Module):
    solver: Rollout

    def __call__(self, inputs: dict[str, Array]) -> Array:
        given = inputs[FRAMES]
        return self.solver(given[:, -1])[:, : self.solver.frames + 1 - given.shape[1]]


def _unit(weights: Weights) -> Array:
    return jnp.max(weights.scales.spread + jnp.abs(weights.scales.mean))


@jax.custom_vjp
def _finite_slope(params: PyTree) -> PyTree:
    """The identity. A gradient that has overflowed in an unstable rollout is zero."""
    return params


_finite_slope.defvjp(
    lambda params: (params, None),
    lambda _, slope: (jax.tree.map(lambda g: jnp.where(abs(g) < 1e15, g, 0), slope),),
)


def spectral_rung(problem: Problem, rung: Rung) -> SpectralRung:
    if not isinstance(problem, SpectralProblem):
        raise InputError(
            "learned_solver needs a periodic problem with an Exponax stepper; to "
            "correct another solver, give any network a `rung`"
        )
    paths, rollout = problem.paths, problem.paths.usual(rung.fidelity)
    if isinstance(rollout.scheme, OwnStep | Strang):
        raise InputError(
            f"rung: {rung.name} has no coefficients by wavenumber to learn; choose one "
            "whose scheme is rk, ab, eab, pc or if"
        )
    basis, finer, lag = rollout.basis, None, None
    if isinstance(basis, Dense) and basis.growth is not None:
        size = basis.delivered.heights.shape[1]
        k2 = squared_wavenumbers(problem.ndim, size, problem.extent)
        finer = type(basis.equation)(paths.parameters, basis.delivered, k2)
        rates = abs(finer.linear(paths.parameters, k2))
        lag = (1 / (rates + rollout.snapshots / problem.horizon)).astype(np.float32)
    return SpectralRung(
        rollout,
        finer,
        lag,
        horizon=problem.horizon,
        ndim=problem.ndim,
        grid=rung.fidelity.grid,
        values=paths.values(rung.fidelity),
        footprint=paths.footprint(rung.fidelity),
        key=problem.identity(rung).digest,
    )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Small grids take enough trajectories a step for the solver's fast layout."""
    is_small = np.prod(layout.shape) <= 2**14
    batch_size = 2 * FEWEST_LANES if is_small else 4
    return {}, Recipe(batch_size=batch_size, learning_rate=0.02, beta_2=0.99)


def wrap(
    rung: SpectralRung, network: Network, layout: Layout, recipe: Recipe
) -> Wrapper:
    for name in _FIXED:
        if getattr(recipe, name) != Recipe.model_fields[name].default:
            raise InputError(f"recipe: {name}: a learned solver has no such setting")
    window, snapshots = recipe.unroll, rung.rollout.snapshots
    if window >= max(2, snapshots):
        raise InputError(
            f"recipe: unroll: should be below this rung's {snapshots} snapshots"
        )
    return LearnedSolver(
        layout, network, rung, recipe.loss, window if window > 1 else None
    )


ARCHITECTURE = Architecture(
    Coefficients, preset, wrap=wrap, mode="hybrid", solver=spectral_rung
)
