"""The prior: a Gaussian in the principal components of draws of the unknown."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxbreak.core.errors import InputError
from jaxbreak.surrogates.pod import principal

_ROUNDING = 1e-5  # a component below this fraction of the first is float32's noise
_MARGIN = 0.02  # draws are clipped to this fraction of the span inside two bounds


class Prior(eqx.Module):
    """The unknown as a function of coefficients that are standard normal.

    With a lower bound, the Gaussian variable is log(unknown − lower). With both bounds,
    it is the logit of (unknown − lower) / (upper − lower).
    """

    centre: Float[np.ndarray, "*shape"]
    basis: Float[np.ndarray, "mode *shape"]
    lower: float | None = eqx.field(static=True)
    upper: float | None = eqx.field(static=True)

    @classmethod
    def fitted(
        cls, draws: np.ndarray, modes: int, lower: float | None, upper: float | None
    ) -> "Prior":
        """Fit a prior of `modes` components to draws, or fewer if they span fewer."""
        if not np.ptp(draws, axis=0).any():
            raise InputError(
                "unknown: it is the same in every sample, so there is nothing to "
                "recover; name one that is drawn at random"
            )
        gaussian = _unbounded(draws.astype(np.float64), lower, upper)
        centre, directions, sizes = principal(gaussian)
        floor = _ROUNDING * sizes[0] + 1e-7 * np.sqrt(np.square(centre).sum())
        kept = min(modes, max(1, int((sizes > floor).sum())))
        basis = (sizes[:kept, None] * directions[:kept]).astype(np.float32)
        shape = draws.shape[1:]
        centre = centre.astype(np.float32).reshape(shape)
        return cls(centre, basis.reshape(kept, *shape), lower, upper)

    @property
    def modes(self) -> int:
        return len(self.basis)

    def restricted(self, restrict: Callable[[np.ndarray], np.ndarray]) -> "Prior":
        """The same prior on a method's own grid.

        A coarse method then never pays for evaluating the prior on the stored grid.

        Args:
            restrict: A linear map of a batch of unknowns.
        """
        both = restrict(np.concatenate([self.centre[None], self.basis]))
        both = np.asarray(both, np.float32)
        return Prior(both[0], both[1:], self.lower, self.upper)

    def __call__(self, coefficients: Float[Array, "... mode"]) -> Array:
        return self._unknown(coefficients, jnp, jax.nn.sigmoid)

    @np.errstate(over="ignore", invalid="ignore")
    def on_host(self, coefficients: Float[np.ndarray, "... mode"]) -> np.ndarray:
        """Compute the unknown as a call does, but in NumPy, so nothing is compiled."""
        return self._unknown(coefficients, np, special.expit)

    def _unknown(self, coefficients: Any, library: Any, sigmoid: Any) -> Any:
        sums = library.einsum(
            "...m,mv->...v", coefficients, self.basis.reshape(self.modes, -1)
        )
        gaussian = self.centre + sums.reshape(*sums.shape[:-1], *self.centre.shape)
        if self.lower is None:
            return gaussian
        if self.upper is None:
            return self.lower + library.exp(gaussian)
        return self.lower + (self.upper - self.lower) * sigmoid(gaussian)


def _unbounded(
    draws: np.ndarray, lower: float | None, upper: float | None
) -> np.ndarray:
    least, most = draws.min(), draws.max()
    if lower is None:
        return draws
    if upper is None:
        if least <= lower:
            raise InputError(f"lower: the unknown reaches {least:g}; give less")
        return np.log(draws - lower)
    slack = 1e-6 * max(abs(lower), abs(upper))
    if least < lower - slack or most > upper + slack:
        raise InputError(
            f"lower and upper: the unknown ranges from {least:g} to {most:g}; give "
            "bounds that hold all of that"
        )
    places = (draws - lower) / (upper - lower)
    return special.logit(np.clip(places, _MARGIN, 1 - _MARGIN))
