"""DISCO's forward pass and loss, both in the units of the window that it is shown."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbreak.models.disco.hypernetwork import Generator, Hypernetwork
from jaxbreak.models.disco.ode import Operator, integrate
from jaxbreak.models.forecaster import Context, Forecaster

#: No standard deviation counts as less than this share of the training set's. A uniform
#: frame has none of its own, and the operator, whose kernels are bounded, can move a
#: state by only a few of them.
FLOOR = 0.1

# The axes over which a channel's statistics are taken.
_WINDOW = (0, 2, 3)
_FRAME = (1, 2)


class DISCO(Forecaster):
    """A forecaster that infers an evolution equation from a history, and solves it.

    The kernels are θ = generator(hypernetwork(history)), and the next frame is the last
    one advanced by dv/ds = operator(θ, v), in `steps` steps.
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
        """Predict the next frame, in physical units.

        Args:
            history: One sample's frames, of which the oldest comes first.
            context: Holds the training set's scales, which floor the history's own.
            key: Turns on stochastic depth, as in training.
        """
        mean, spread = statistics(history, _WINDOW, context)
        latent = self.hypernetwork((history - mean) / spread, key)
        derivative = partial(self.operator, self.generator(latent))

        last = history[-1]
        mean, spread = statistics(last, _FRAME, context)
        advanced = integrate(derivative, (last - mean) / spread, self.steps)
        return mean + spread * advanced

    def predict(self, history: Array, context: Context, key: PRNGKeyArray) -> Array:
        return self(history, context)

    def loss(
        self,
        window: Array,
        padded: Bool[Array, " history"],
        context: Context,
        key: PRNGKeyArray,
    ) -> Array:
        """Return the Gaussian negative log likelihood under each channel's variance.

        The term without a gradient is left out.
        """
        history = window[:-1]
        target = window[-1]
        mean, _ = statistics(history, _WINDOW, context)
        _, spread = statistics((target - mean[0]) * context.fluid, _FRAME, context)
        error = (self(history, context, key) - target) * context.fluid / spread

        # No kernels can give a uniform periodic frame a pattern, and the gradient
        # through its group norms overflows.
        is_uniform = jnp.all(history[-1] == history[-1, :, :1, :1])
        is_skipped = self.operator.periodic & is_uniform
        return jnp.where(is_skipped, 0, jnp.square(error).mean() / 2)


def statistics(
    x: Array, axes: tuple[int, ...], context: Context
) -> tuple[Array, Array]:
    """Return each channel's mean and floored, unbiased standard deviation.

    No gradient flows through them.
    """
    x = jax.lax.stop_gradient(x)
    mean = x.mean(axes, keepdims=True)
    spread = x.std(axes, ddof=1, keepdims=True)
    return mean, jnp.maximum(spread, FLOOR * context.scales.spread)
