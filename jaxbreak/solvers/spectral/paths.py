"""Build a rung's solver by FFTs or by matrix products, and choose the faster path."""

import inspect
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import equinox as eqx
import numpy as np
from exponax import BaseStepper

from jaxbreak.core.errors import InputError
from jaxbreak.core.method import Call
from jaxbreak.solvers.spectral import schemes, steppers
from jaxbreak.solvers.spectral.arrays import (
    single,
)
from jaxbreak.solvers.spectral.dense import Dense
from jaxbreak.solvers.spectral.equations import (
    EQUATIONS,
    Basdevant,
    Equation,
    GrayScott,
    Vorticity,
    squared_wavenumbers,
)
from jaxbreak.solvers.spectral.fidelity import (
    SPLIT_PRODUCTS,
    SPLITTING,
    Delivery,
    Fidelity,
)
from jaxbreak.solvers.spectral.fourier import Fourier, Term, resize
from jaxbreak.solvers.spectral.rollout import Basis, Rollout, linear_growth
from jaxbreak.solvers.spectral.splitting import OnGrid, Strang
from jaxbreak.solvers.spectral.vorticity import Convection
from jaxbreak.solvers.spectral.waves import Waves
from jaxbreak.timing import batch_size, clock, devices, throughput

_MOST_POINTS = 512  # the work of a matrix product grows with the square of this
_UNRACED_POINTS = 64  # up to this size, FFTs are no faster than matrices on a CPU
_SHORT_ROW = 18
_LANE_POINTS = 32
# Up to a state of each size, the size that it is said to have. A batch is then at least
# 64, 32 or 8: a product's kernel takes 64 lanes at a time, if the cache holds them.
_LANE_VALUES = {2**10: 2**7, 2**13: 2**8, math.inf: 2**10}
_PROBE_STEPS, _RACE_ROUNDS = 4, 7
_waves = lru_cache(Waves)  # a search builds each hundreds of times


@dataclass(frozen=True)
class Paths:
    """Builds the solver of one problem at any fidelity.

    Attributes:
        keywords: The stepper's keywords, besides those that a fidelity sets.
    """

    stepper: type[BaseStepper]
    keywords: dict[str, Any]
    extent: float
    delivery: Delivery
    reference: Fidelity
    _matrices_won: dict[tuple[int, int], bool] = field(default_factory=dict)

    @property
    def separable(self) -> bool:
        """Whether a step is plain ETDRK, so that other schemes can use its terms."""
        is_plain = self.stepper.step_fourier is BaseStepper.step_fourier
        return is_plain and bool(self.reference.order)

    @cached_property
    def equation(self) -> type[Equation] | None:
        """The stepper's counterpart in `equations.py`, if it has one."""
        is_scalar = all(np.ndim(value) == 0 for value in self.keywords.values())
        return EQUATIONS.get(self.stepper) if is_scalar else None

    @cached_property
    def has_complex_linear_term(self) -> bool:
        if self.equation or not self.separable:
            return False
        return bool(self._terms(self.reference)[0].imag.any())

    def constructor(self, fidelity: Fidelity) -> eqx.Partial:
        ndim, dt = self.delivery.ndim, self.delivery.dt(fidelity)
        return steppers.constructor(
            self.stepper, self.keywords, ndim, self.extent, dt, fidelity
        )

    def by_fft(self, fidelity: Fidelity) -> Rollout:
        ndim, delivered = self.delivery.ndim, self.delivery.points(fidelity)
        if fidelity == self.reference or not self.separable:
            basis = Fourier(ndim, fidelity.points, delivered)
            return self._rollout(fidelity, basis, linear=None)
        return self._with_term(fidelity, *self._terms(fidelity))

    def _with_term(self, fidelity: Fidelity, linear: np.ndarray, term: Any) -> Rollout:
        ndim, delivered = self.delivery.ndim, self.delivery.points(fidelity)
        growth = None
        if fidelity.carried:
            finer = self._terms(replace(fidelity, points=delivered))[0]
            kept = resize(np.ones(linear.shape), ndim, fidelity.points, delivered) != 0
            growth = np.where(kept, 0, self._growth(fidelity, finer))
        basis = Fourier(ndim, fidelity.points, delivered, Term(term), growth)
        return self._rollout(fidelity, basis, linear)

    def has_matrices(self, fidelity: Fidelity) -> bool:
        """Whether matrix products can compute this fidelity.

        The equation must be in `equations.py`, the grid must not be too large, and any
        forcing must be on a mode that dealiasing keeps.
        """
        if self.equation is None or fidelity.grid > _MOST_POINTS:
            return False
        return fidelity.modes >= self.parameters.get("injection_mode", 0) >= 0

    def supports(self, fidelity: Fidelity) -> bool:
        """Whether the stepper has this scheme and form, and can carry modes."""
        if fidelity.products and not self.has_matrices(fidelity):
            return False
        if fidelity.scheme == SPLITTING:  # it neither masks nor carries modes
            plain = replace(fidelity, dealiasing=1.0, carried=None, basdevant=False)
            is_reaction = self.equation is GrayScott and self.has_matrices(fidelity)
            return is_reaction and fidelity == plain
        if fidelity.basdevant:
            is_flow = self.equation is Vorticity
            return is_flow and fidelity.modes > 0 and self.has_matrices(fidelity)
        return self.separable or (fidelity.scheme == "rk" and not fidelity.carried)

    def by_matrices(self, fidelity: Fidelity) -> Rollout | None:
        if self.equation is None or not self.has_matrices(fidelity):
            return None
        ndim, extent, given = self.delivery.ndim, self.extent, self.parameters
        grid, points = fidelity.grid, self.delivery.points(fidelity)
        if fidelity.scheme == SPLITTING:
            return self._rollout(fidelity, OnGrid(given, grid, points), linear=None)
        active = 2 * fidelity.modes + 1
        # A change of grid drops the Nyquist mode, so only the reference's has one.
        is_whole = points == grid == self.reference.points
        delivered = points if is_whole else points - 1 + points % 2

        growth = None
        if delivered > active:
            k2 = squared_wavenumbers(ndim, delivered, extent)
            growth = self._growth(fidelity, self.equation.linear(given, k2))
            growth[:, :, :, *[slice(active)] * ndim] = 0
        k2 = squared_wavenumbers(ndim, active, extent)
        equation = Basdevant if fidelity.basdevant else self.equation
        basis = Dense(
            equation(given, _waves(ndim, fidelity.points, active, extent), k2),
            initial=_waves(ndim, grid, max(active, delivered), extent),
            delivered=_waves(ndim, points, delivered, extent),
            growth=growth,
            # XLA would repeat the move out of lanes for each interpolated frame.
            ends_in_lanes=grid <= _SHORT_ROW and not fidelity.snapshots,
        )
        return self._rollout(fidelity, basis, self.equation.linear(given, k2))

    def fastest(self, fidelity: Fidelity) -> Rollout:
        """The path that is faster on this device."""
        if fidelity.products and not devices.has_tensor_cores():
            raise InputError(
                f"rung {self.delivery.name(fidelity)}: split products need an NVIDIA "
                f"GPU, Ampere or later; leave out _{fidelity.products}"
            )
        if self.has_matrices(fidelity) and self._matrices_win(fidelity):
            return self.shortest(fidelity, by_matrices=True)
        return self.shortest(fidelity, by_matrices=False)

    def is_basdevant(self, fidelity: Fidelity) -> bool:
        """Whether convection is computed in Basdevant's cheaper form.

        It is if the fidelity asks for it, or if nothing aliases, so that both forms
        give the same result.
        """
        is_exact = (
            self.equation is Vorticity and 0 < 3 * fidelity.modes < fidelity.points
        )
        return fidelity.basdevant or (is_exact and self.has_matrices(fidelity))

    def shortest(self, fidelity: Fidelity, by_matrices: bool) -> Rollout:
        """The solver on one path, in the equivalent form with fewest transforms."""
        is_basdevant = self.is_basdevant(fidelity)
        if by_matrices:
            matrices = self.by_matrices(replace(fidelity, basdevant=is_basdevant))
            assert matrices is not None
            return matrices
        if not is_basdevant:
            return self.by_fft(fidelity)
        linear, usual = self._terms(fidelity)
        forcing = np.broadcast_to(getattr(usual, "injection", 0), linear.shape)
        term = Convection(self.parameters, self.extent, fidelity.modes, single(forcing))
        return self._with_term(fidelity, linear, term)

    def usual(self, fidelity: Fidelity) -> Rollout:
        """The path that is usually faster. It is the same one on every machine."""
        prefers_fft = fidelity.points > 2 * _UNRACED_POINTS and fidelity.has_fft_form
        matrices = None if prefers_fft else self.by_matrices(fidelity)
        return matrices or self.by_fft(fidelity)

    def footprint(self, fidelity: Fidelity) -> int:
        """The size of a state, as a power of two so that batches fill registers."""
        size = self.delivery.channels * fidelity.grid**self.delivery.ndim
        return 2 ** (size.bit_length() - 1)

    def values(self, fidelity: Fidelity) -> int:
        """The size from which the search for a batch size starts.

        Matrix products on a CPU want more trajectories than suit the cache: enough to
        fill vector registers or, on a line, to outlast the overhead of a call.
        """
        values = self.footprint(fidelity)
        has_lanes = self.has_matrices(fidelity) and fidelity.grid <= _LANE_POINTS
        if not (has_lanes and _on_cpu()):
            return values
        if self.delivery.ndim == 1:
            return max(1, values // batch_size.STRIDE)
        return min(
            values, next(n for most, n in _LANE_VALUES.items() if values <= most)
        )

    def _matrices_win(self, fidelity: Fidelity) -> bool:
        """Whether matrix products beat FFTs, timed once for each grid and cut-off."""
        is_small = fidelity.points <= _UNRACED_POINTS and _on_cpu()
        if is_small or not fidelity.has_fft_form:
            return True
        key = fidelity.points, fidelity.modes
        if key not in self._matrices_won:
            self._matrices_won[key] = self._race(fidelity) < 1
        return self._matrices_won[key]

    def _race(self, fidelity: Fidelity) -> float:
        """The time of a few steps by matrix products, divided by that by FFTs."""
        probe = replace(fidelity, order=2, scheme="rk", grading=1, carried=None)
        probe = self.delivery.scheduled(probe, 1, 1)
        shape = (1, self.delivery.channels, *[probe.points] * self.delivery.ndim)
        states, values = np.zeros(shape, np.float32), self.values(probe)

        def warm(by_matrices: bool) -> tuple[Call, float]:
            short = _shortened(self.shortest(probe, by_matrices))
            call = throughput.call(
                short, states, throughput.micro_batch(values), values
            )
            return call, clock.warm_up(call.run)

        return clock.ratio(warm(True), warm(False), _RACE_ROUNDS)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        signature = inspect.signature(self.stepper).parameters
        return {
            name: value.default for name, value in signature.items()
        } | self.keywords

    def _terms(self, fidelity: Fidelity) -> tuple[np.ndarray, Any]:
        # The terms do not depend on the order, so fix it and compile once for a grid.
        constructor = self.constructor(replace(fidelity, order=self.reference.order))
        linear, nonlinear = steppers.terms(constructor)
        return np.asarray(linear), nonlinear

    def _growth(self, fidelity: Fidelity, linear: np.ndarray) -> np.ndarray:
        snapshots = self.delivery.snapshots(fidelity)
        return linear_growth(single(linear), self.delivery.horizon, snapshots)

    def _scheme(self, fidelity: Fidelity, linear: np.ndarray | None) -> schemes.Scheme:
        """Build the time integrator. An ETD scheme needs the operator `linear`.

        Without it, the stepper takes its own steps, unless the scheme is splitting.
        """
        dt, order = self.delivery.dt(fidelity), fidelity.order
        if fidelity.scheme == SPLITTING:
            return Strang(self.parameters, fidelity.points, self.extent, dt)
        if linear is None or order is None:
            return schemes.OwnStep(steppers.build(self.constructor(fidelity)))
        return schemes.build(fidelity.scheme, order, linear, dt)

    def _rollout(
        self, fidelity: Fidelity, basis: Basis, linear: np.ndarray | None
    ) -> Rollout:
        snapshots, frames = self.delivery.snapshots(fidelity), self.delivery.frames
        scheme, stride = self._scheme(fidelity, linear), self.delivery.stride(fidelity)
        opening = None
        if fidelity.grading > 1:
            shorter = self._scheme(fidelity.opening(), linear)
            opening = shorter, fidelity.grading * stride
        products = SPLIT_PRODUCTS[fidelity.products] if fidelity.products else None
        return Rollout(
            basis, scheme, stride, snapshots, frames, opening, products=products
        )


def _shortened(rollout: Any) -> Rollout:
    return replace(rollout, stride=_PROBE_STEPS, frames=1)


def _on_cpu() -> bool:
    return not devices.has_accelerator()
