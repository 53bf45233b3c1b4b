"""A spectral solver as a `Method`: a rollout, with resampling before and after."""

import numpy as np

from jaxbreak.core.layout import FIELDS, START, Arrays
from jaxbreak.core.measurement import Timing
from jaxbreak.solvers.spectral.fidelity import Fidelity
from jaxbreak.solvers.spectral.fourier import resample
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.solvers.spectral.rollout import Rollout
from jaxbreak.timing.compiled import Compiled


class SpectralSolver(Compiled):
    """One rung of a periodic problem.

    Args:
        rollout: The solver at this fidelity, by FFTs or by matrix products.
    """

    adaptive = False
    function: Rollout

    def __init__(self, paths: Paths, fidelity: Fidelity, rollout: Rollout) -> None:
        self._delivery, self._grid = paths.delivery, fidelity.grid
        self.function, self.values = rollout, paths.values(fidelity)
        self.footprint = paths.footprint(fidelity)
        self._stated = {"precision": fidelity.products} if fidelity.products else {}

    def arguments(self, inputs: Arrays) -> np.ndarray:
        return resample(inputs[START], self._delivery.ndim, self._grid)

    def __call__(self, inputs: Arrays) -> Arrays:
        arguments = self.arguments(inputs)
        return self.outputs(arguments, self.apply(arguments))

    def outputs(self, arguments: np.ndarray, results: np.ndarray) -> Arrays:
        ndim, stored = self._delivery.ndim, self._delivery.stored_grid
        parts = [resample(part, ndim, stored) for part in (arguments[:, None], results)]
        return {FIELDS: np.concatenate(parts, axis=1)}

    def time(self, inputs: Arrays) -> Timing:
        return super().time(inputs).model_copy(update=self._stated)

    def rough_time(self, inputs: Arrays) -> Timing:
        return super().rough_time(inputs).model_copy(update=self._stated)

    def latency(self, inputs: Arrays, is_rough: bool = False) -> Timing:
        return super().latency(inputs, is_rough).model_copy(update=self._stated)

    def on_host(self, inputs: Arrays) -> Arrays:
        """Compute the same outputs as a call does, without compiling the rollout."""
        arguments = self.arguments(inputs)
        return self.outputs(arguments, self.function.on_host(arguments))
