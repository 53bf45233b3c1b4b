"""How EddyFormer's nodes exchange information.

Convolution reaches the neighbouring elements, and attention reaches beyond them.
"""

from functools import partial
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbreak.models import layers
from jaxbreak.models.attention import attention, rotate
from jaxbreak.models.eddyformer import elements
from jaxbreak.models.layers import MLP, Linear

#: Values at node (p, q) of element (e, f).
Field: TypeAlias = Float[Array, "e f p q feature"]

# The initial size of every kernel and gate, so that the untrained network is nearly
# pointwise.
TINY = 1e-7


def _lecun(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> Array:
    return jax.nn.initializers.lecun_normal(in_axis=-1, out_axis=-2)(key, shape)


linear = partial(Linear, weight=_lecun, bias=layers.zeros)
feed_forward = partial(
    MLP,
    activation=partial(jax.nn.gelu, approximate=True),
    weight=_lecun,
    bias=layers.zeros,
)


class Convolution(eqx.Module):
    """One continuous convolution along each axis, whose kernel is a Fourier series.

    It wraps around the domain.
    """

    series: Float[Array, "axis term in out"]

    def __init__(
        self, in_features: int, out_features: int, modes: int, *, key: PRNGKeyArray
    ) -> None:
        shape = (2, elements.SPAN * modes, in_features, out_features)
        self.series = TINY * jax.random.normal(key, shape)

    def __call__(self, v: Field) -> tuple[Field, Field]:
        return self._along(0, v), self._along(1, v)

    def _along(self, axis: int, v: Field) -> Field:
        """Convolve along one axis, in a single matrix product.

        It goes from the nodes and features of three elements to those of the middle
        one.
        """
        nodes = v.shape[2]
        terms = self.series.shape[1]
        basis = elements.kernel_basis(nodes, terms).astype(v.dtype)
        kernel = jnp.einsum("ntsk,kio->nsito", basis, self.series[axis])

        # On a CPU, neighbours are joined much faster along one merged last axis than
        # along a new one.
        lines = jax.lax.collapse(v.swapaxes(2 + axis, 3), 3)
        neighbours = [jnp.roll(lines, -n, axis) for n in elements.NEIGHBOURS]
        reach = jnp.concatenate(neighbours, axis=-1)
        mixed = reach @ rearrange(kernel, "n s i t o -> (n s i) (t o)")
        return mixed.reshape(*v.shape[:-1], -1).swapaxes(2 + axis, 3)


class Local(eqx.Module):
    """Computes v + FFN(Conv(v)), where Conv is the sum over both axes."""

    convolution: Convolution
    feed_forward: MLP

    def __init__(
        self, width: int, hidden: int, modes: int, *, key: PRNGKeyArray
    ) -> None:
        convolution_key, mlp_key = jax.random.split(key)
        self.convolution = Convolution(width, width, modes, key=convolution_key)
        self.feed_forward = feed_forward(width, hidden, width, key=mlp_key)

    def __call__(self, v: Field) -> Field:
        along_rows, along_columns = self.convolution(v)
        return v + self.feed_forward(along_rows + along_columns)


class Attention(eqx.Module):
    """Attention across elements, for each node separately.

    Each axis's convolution makes half of every head.
    """

    project: Convolution  # its features are read as (q k v, head, d)
    bias: Float[Array, "qk head axis d"]
    gain: Float[Array, "qk p q axis d"]
    output: Linear
    window: int = eqx.field(static=True)

    def __init__(
        self,
        width: int,
        heads: int,
        head_width: int,
        nodes: int,
        modes: int,
        window: int,
        *,
        key: PRNGKeyArray,
    ) -> None:
        project_key, output_key = jax.random.split(key)
        features = heads * head_width
        self.project = Convolution(width, 3 * features, modes, key=project_key)
        self.bias = jnp.zeros((2, heads, 2, head_width))
        self.gain = jnp.ones((2, nodes, nodes, 2, head_width))
        self.output = linear(2 * features, width, key=output_key)
        self.window = window

    def __call__(self, v: Field) -> Field:
        mesh = v.shape[:2]
        nodes = v.shape[2]
        heads = self.bias.shape[1]
        projected = rearrange(
            jnp.stack(self.project(v)),
            "a e f p q (qkv h d) -> qkv p q (e f) h a d",
            qkv=3,
            h=heads,
        )
        qk, value = jnp.split(projected, [2])

        # Queries and keys are normalised, and then turned by their node's position.
        qk = qk + self.bias[:, None, None, None]
        qk = layers.standardise(qk, (1, 2, -1), epsilon=1e-6)
        qk = qk * self.gain[:, :, :, None, None]
        first, second = jnp.split(qk, 2, axis=-1)
        angle = _angles(mesh, nodes, pairs=first.shape[-1]).astype(v.dtype)
        qk = jnp.concatenate(rotate(first + 1, second, angle), axis=-1)

        query, key, value = (jax.lax.collapse(part, -2) for part in (*qk, *value))
        mask = _window(mesh, self.window).astype(v.dtype)
        mixed = self.output(attention(query, key, value, mask))
        return rearrange(mixed, "p q (e f) c -> e f p q c", e=mesh[0])


def _angles(
    mesh: tuple[int, ...], nodes: int, pairs: int
) -> Float[np.ndarray, "p q element 1 axis pair"]:
    """Pair k turns by k times the node's position in the unit square."""
    rows, columns = (elements.positions(count, nodes) for count in mesh)
    position = np.stack(np.broadcast_arrays(rows[:, :, None, None], columns))
    position = rearrange(position, "a e p f q -> p q (e f) 1 a 1")
    return position * np.arange(pairs)


def _window(mesh: tuple[int, ...], window: int) -> Float[np.ndarray, "element element"]:
    """Return the attention mask, which is 0 between near elements and else -∞.

    Near ones are less than `window` apart on both axes, the short way round.
    """
    gaps = [abs(np.arange(count)[:, None] - np.arange(count)) for count in mesh]
    rows, columns = (np.minimum(gap, len(gap) - gap) < window for gap in gaps)
    return np.where(np.kron(rows, columns), 0, -np.inf)
