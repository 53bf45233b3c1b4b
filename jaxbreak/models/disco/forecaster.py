"""DISCO's forward pass and loss, both in the units of the window that it is shown."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbreak.models.disco.generator import Generator
from jaxbreak.models.disco.hypernetwork import Hypernetwork
from jaxbreak.models.disco.integrator import integrate
from jaxbreak.models.disco.operator import Operator
from jaxbreak.models.forecaster import Context, Forecaster

#: No standard deviation counts as less than this share of the training set's. A uniform
#: frame has none of its own, and the operator, whose kernels are bounded, can move a
#: state by only a few of them.
FLOOR = 0.1

_WINDOW, _FRAME = (0, 2, 3), (1, 2)


class DISCO(Forecaster):
    """θ = generator(hypernetwork(history)), and the next frame is the last one advanced
    by dv/ds = operator(θ, v).
    """

    hypernetwork: Hypernetwork
    generator: Generator
    operator: Operator
    steps: int = eqx.field(static=True)

    def __call__(
        self,
        history: Float[Array, "frame channel rows columns"],
        context: Context,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "channel rows columns"]:
        """A key turns on stochastic depth."""
        mean, spread = statistics(history, _WINDOW, context)
        kernels = self.generator(self.hypernetwork((history - mean) / spread, key))
        mean, spread = statistics(history[-1], _FRAME, context)
        return mean + spread * integrate(
            partial(self.operator, kernels), (history[-1] - mean) / spread, self.steps
        )

    def predict(self, history: Array, context: Context, key: PRNGKeyArray) -> Array:
        return self(history, context)

    def loss(
        self,
        window: Array,
        padded: Bool[Array, " history"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Array:
        """The Gaussian negative log likelihood under each channel's own variance, less
        the term without a gradient.
        """
        history, target = window[:-1], window[-1]
        mean, _ = statistics(history, _WINDOW, context)
        _, spread = statistics((target - mean[0]) * context.fluid, _FRAME, context)
        error = (self(history, context, key) - target) * context.fluid / spread

        # No kernels can give a uniform periodic frame a pattern, and the gradient
        # through its group norms overflows.
        uniform = self.operator.periodic & jnp.all(
            history[-1] == history[-1, :, :1, :1]
        )
        return jnp.where(uniform, 0, jnp.square(error).mean() / 2)


def statistics(
    x: Array, axes: tuple[int, ...], context: Context
) -> tuple[Array, Array]:
    """Each channel's mean and floored, unbiased standard deviation.

    No gradient flows through them.
    """
    x = jax.lax.stop_gradient(x)
    spread = jnp.maximum(
        x.std(axes, ddof=1, keepdims=True), FLOOR * context.scales.spread
    )
    return x.mean(axes, keepdims=True), spread
