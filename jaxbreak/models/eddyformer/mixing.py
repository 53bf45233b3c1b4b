"""How EddyFormer's nodes exchange information: convolution between neighbouring
elements, and attention beyond them.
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
        self.series = TINY * jax.random.normal(
            key, (2, elements.SPAN * modes, in_features, out_features)
        )

    def __call__(self, v: Field) -> tuple[Field, Field]:
        return self._along(0, v), self._along(1, v)

    def _along(self, axis: int, v: Field) -> Field:
        """A single matrix product, from the nodes and features of three elements to
        those of the middle one.
        """
        basis = elements.kernel_basis(v.shape[2], self.series.shape[1]).astype(v.dtype)
        kernel = jnp.einsum("ntsk,kio->nsito", basis, self.series[axis])

        # On a CPU, neighbours are joined much faster along one merged last axis than
        # along a new one.
        lines = jax.lax.collapse(v.swapaxes(2 + axis, 3), 3)
        reach = jnp.concatenate(
            [jnp.roll(lines, -n, axis) for n in elements.NEIGHBOURS], axis=-1
        )
        mixed = reach @ rearrange(kernel, "n s i t o -> (n s i) (t o)")
        return mixed.reshape(*v.shape[:-1], -1).swapaxes(2 + axis, 3)


class Local(eqx.Module):
    """v + FFN(Conv(v)), where Conv is the sum over both axes."""

    convolution: Convolution
    feed_forward: MLP

    def __init__(
        self, width: int, hidden: int, modes: int, *, key: PRNGKeyArray
    ) -> None:
        first, second = jax.random.split(key)
        self.convolution = Convolution(width, width, modes, key=first)
        self.feed_forward = feed_forward(width, hidden, width, key=second)

    def __call__(self, v: Field) -> Field:
        return v + self.feed_forward(jnp.add(*self.convolution(v)))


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
        first, second = jax.random.split(key)
        self.project = Convolution(width, 3 * heads * head_width, modes, key=first)
        self.bias, self.gain = (
            jnp.zeros((2, heads, 2, head_width)),
            jnp.ones((2, nodes, nodes, 2, head_width)),
        )
        self.output = linear(2 * heads * head_width, width, key=second)
        self.window = window

    def __call__(self, v: Field) -> Field:
        mesh, nodes, heads = v.shape[:2], v.shape[2], self.bias.shape[1]
        y = rearrange(
            jnp.stack(self.project(v)),
            "a e f p q (qkv h d) -> qkv p q (e f) h a d",
            qkv=3,
            h=heads,
        )
        qk, value = jnp.split(y, [2])

        qk = layers.standardise(
            qk + self.bias[:, None, None, None], (1, 2, -1), epsilon=1e-6
        )
        first, second = jnp.split(qk * self.gain[:, :, :, None, None], 2, axis=-1)
        angle = _angles(mesh, nodes, first.shape[-1]).astype(v.dtype)
        qk = jnp.concatenate(layers.rotate(first + 1, second, angle), axis=-1)

        query, key, value = (jax.lax.collapse(part, -2) for part in (*qk, *value))
        mixed = layers.attention(
            query, key, value, _window(mesh, self.window).astype(v.dtype)
        )
        return rearrange(self.output(mixed), "p q (e f) c -> e f p q c", e=mesh[0])


def _angles(
    mesh: tuple[int, ...], nodes: int, pairs: int
) -> Float[np.ndarray, "p q element 1 axis pair"]:
    """Pair k turns by k times the node's position in the unit square."""
    rows, columns = (elements.positions(count, nodes) for count in mesh)
    position = np.broadcast_arrays(rows[:, :, None, None], columns)
    return rearrange(np.stack(position), "a e p f q -> p q (e f) 1 a 1") * np.arange(
        pairs
    )


def _window(mesh: tuple[int, ...], window: int) -> Float[np.ndarray, "element element"]:
    """0 between elements that are less than `window` apart on both axes, the short way
    round, and else -∞.
    """
    gaps = [abs(np.arange(count)[:, None] - np.arange(count)) for count in mesh]
    rows, columns = (np.minimum(gap, len(gap) - gap) < window for gap in gaps)
    return np.where(np.kron(rows, columns), 0, -np.inf)
