"""`pod_mlp`: a small network between the principal components of starts and solutions.

It is the PCA-Net of Bhattacharya, Hosseini, Kovachki and Stuart, arXiv:2005.03180, and
the POD-NN of Hesthaven and Ubbiali, J. Comput. Phys. 363 (2018).
"""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxbreak.core.layout import FIELDS, Layout, Scale
from jaxbreak.models.architecture import Architecture, at_scale, require_positive
from jaxbreak.models.forecaster import Context
from jaxbreak.models.layers import Linear
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Recipe
from jaxbreak.surrogates.direct import Direct
from jaxbreak.surrogates.modes import require_no_unroll
from jaxbreak.surrogates.steady import Steady
from jaxbreak.surrogates.surrogate import Draw, Weights, Wrapper

_SAMPLES_PER_MODE = 8
_FAINT = 0.1  # a component below this share of the first is not scaled up further


class Projection(eqx.Module):
    """The two bases, which come from the data and are not trained.

    Attributes:
        encoder: From standardised inputs to scaled components.
        decoder: From scaled components to all frames, in physical units. Its last row
            is the mean trajectory.
    """

    encoder: Float[Array, "input component"]
    centre: Float[Array, " component"]
    decoder: Float[Array, "mode+1 output"]


class PODNetwork(eqx.Module):
    """Maps a start to a whole trajectory in a few small matrix products.

    Choose it where solutions span few modes, as in 1D or from smooth initial states.

    Args:
        grid: The points along each axis.
        channels: The values at each point of the output, for all frames.
        in_channels: The fields of each input frame, static ones included.
        history: The frames that the network sees.
        components: The principal components that are kept of the start.
        modes: The principal components that are kept of the trajectory.
        width: The width of the hidden layers.
        depth: The number of hidden layers.
        key: Draws the initial weights.
    """

    projection: Projection
    hidden: list[Linear]
    head: Linear

    def __init__(
        self,
        *,
        grid: tuple[int, ...],
        channels: int,
        in_channels: int,
        history: int,
        components: int,
        modes: int,
        width: int,
        depth: int,
        key: PRNGKeyArray,
    ) -> None:
        require_positive(components=components, modes=modes, width=width, depth=depth)
        inputs = history * in_channels * math.prod(grid)
        outputs = channels * math.prod(grid)
        components, modes = min(components, inputs), min(modes, outputs)
        self.projection = Projection(
            encoder=jnp.zeros((inputs, components)),
            centre=jnp.zeros(components),
            decoder=jnp.zeros((modes + 1, outputs)),
        )
        head_key, *keys = jax.random.split(key, 1 + depth)
        sizes = [components] + [width] * (depth - 1)
        self.hidden = [
            Linear(n, width, key=k) for n, k in zip(sizes, keys, strict=True)
        ]
        self.head = Linear(components + width, modes, key=head_key)

    def __call__(
        self, history: Float[Array, "history in_channel *grid"]
    ) -> Float[Array, "channel *grid"]:
        projection = self.projection
        h = start = history.ravel() @ projection.encoder - projection.centre
        for layer in self.hidden:
            h = jax.nn.gelu(layer(h))
        coefficients = self.head(jnp.concatenate([start, h]))
        frames = jnp.append(coefficients, 1) @ projection.decoder
        return frames.reshape(-1, *history.shape[2:])


class POD(Direct):
    """A direct model whose decoder gives physical units, and is fitted first."""

    @property
    def values(self) -> int:
        """Understate the size, since its matrix products need large batches."""
        return max(16, super().values // 16)

    def frames(
        self,
        weights: Weights,
        window: Array,
        static: dict[str, Array],
        keys: Array | None,
    ) -> tuple[Array, PyTree]:
        context = self.context(weights, static)
        y, state = self.output(weights, window, context, keys)
        frames = y.reshape(len(y), self.layout.frames, *self.layout.frame_shape)
        return frames * context.fluid[:, None], state

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        arrays = draw(_samples(weights)).arrays
        window, later = np.split(arrays[FIELDS], [self.history], axis=1)
        context = jax.device_get(self.context(weights, arrays))
        standardised = (window - context.scales.mean) / context.scales.spread
        static = np.repeat(context.static[:, None], self.history, axis=1)
        return _with_bases(weights, np.concatenate([standardised, static], 2), later)


class SteadyPOD(Steady):
    """The POD model of a steady problem, from its inputs to its solution."""

    @property
    def values(self) -> int:
        return max(16, super().values // 16)

    def physical(self, y: Array, context: Context, arrays: dict[str, Array]) -> Array:
        return y

    def fitted(self, weights: Weights, draw: Draw) -> Weights:
        arrays = draw(_samples(weights)).arrays
        shape = (*arrays[FIELDS].shape[:3], *self.layout.grid)
        static = np.asarray(self.context(weights, arrays).static)
        return _with_bases(weights, static, np.broadcast_to(arrays[FIELDS], shape))


def _samples(weights: Weights) -> int:
    projection = weights.params.projection
    return _SAMPLES_PER_MODE * max(len(projection.centre), len(projection.decoder) - 1)


def _with_bases(weights: Weights, seen: np.ndarray, outputs: np.ndarray) -> Weights:
    """Fit the projection to what the network is shown, and to what it should give."""
    empty = weights.params.projection
    components, modes = len(empty.centre), len(empty.decoder) - 1
    mean, directions, sizes = principal(seen)
    scaled = directions.T / np.maximum(sizes, _FAINT * sizes[0] or 1)
    encoder = _leading(scaled.T, components).T
    typical, shapes, amplitudes = principal(outputs)
    decoder = np.vstack([_leading(amplitudes[:, None] * shapes, modes), typical])
    # With several given frames, the last outputs lie beyond the horizon.
    unused = empty.decoder.shape[1] - decoder.shape[1]
    bases = encoder, mean @ encoder, np.pad(decoder, [(0, 0), (0, unused)])
    projection = Projection(*jax.tree.map(np.float32, bases))
    params = eqx.tree_at(lambda p: p.projection, weights.params, projection)
    return weights._replace(params=params)


def principal(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the principal directions as rows, and the RMS along each."""
    flat = samples.reshape(len(samples), -1).astype(np.float64)
    mean = flat.mean(axis=0)
    centred = (flat - mean) / math.sqrt(len(flat))
    if flat.shape[1] <= len(flat):
        _, sizes, directions = np.linalg.svd(centred, full_matrices=False)
        return mean, directions, sizes
    # Sirovich's method of snapshots, whose matrix is the smaller one here.
    variances, mixtures = np.linalg.eigh(centred @ centred.T)
    sizes = np.sqrt(np.maximum(variances[::-1], 0))
    divisors = np.where(sizes > 1e-6 * sizes[0], sizes, np.inf)
    return mean, (mixtures[:, ::-1] / divisors).T @ centred, sizes


def _leading(rows: np.ndarray, count: int) -> np.ndarray:
    """The first rows, and zeros for any that the data do not give."""
    return np.pad(rows[:count], [(0, max(0, count - len(rows))), (0, 0)])


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    sizes = {
        "components": (8, 16, 64),
        "modes": (8, 32, 256),
        "width": (16, 32, 256),
        "depth": (1, 3, 4),
    }
    recipe = Recipe(batch_size=64, learning_rate=1e-2, frozen=("projection",))
    return at_scale(sizes, scale), recipe


def wrap(network: Network, layout: Layout, recipe: Recipe) -> Wrapper:
    require_no_unroll(recipe)
    kind = SteadyPOD if layout.is_steady else POD
    return kind(layout, network, recipe.history, False, recipe.noise, recipe.loss)


ARCHITECTURE = Architecture(PODNetwork, preset, wrap=wrap, mode="direct")
