"""The neural ODE dv/ds = f(v): its operator f, and its integrator.

Channels come first here. There are few of them, so it is the rows of pixels that fill
the processor's vectors.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, ArrayLike, Float

from jaxbreak.models.layers import gelu, standardise
from jaxbreak.timing import devices

Image: TypeAlias = Float[Array, "channel rows columns"]
Kernel: TypeAlias = Float[Array, "out in/groups size size"]
Derivative: TypeAlias = Callable[[Array], Array]

GROUPS = 4

# The Bogacki-Shampine tableau.
_NODES = np.array([0, 1 / 2, 3 / 4], np.float32)
_WEIGHTS = np.array([2 / 9, 3 / 9, 4 / 9], np.float32)


def integrate(
    f: Derivative, v: Float[Array, "*state"], steps: int
) -> Float[Array, "*state"]:
    """Advance dv/ds = f(v) to s = 1, by the Bogacki-Shampine method of order 3.

    The reference adapts its step, but its tolerance is so tight that the step sits at
    its lower limit. Fixed steps give that same result, at a known cost, and never let
    one sample of a batch change another's.

    The backward pass keeps only the inputs of `f`, and evaluates it again.
    """
    f = jax.checkpoint(f, prevent_cse=False)

    def advance(_: int, v: Array) -> Array:
        v, _slopes = step(f, v, 1 / steps)
        return v

    return jax.lax.fori_loop(0, steps, advance, v)


def step(
    f: Derivative, v: Float[Array, "*state"], dt: ArrayLike
) -> tuple[Array, Float[Array, "3 *state"]]:
    """Return the state after `dt`, and the three slopes.

    Each stage needs only the slope before it, so `f` compiles once.
    """

    def stage(slope: Array, node: Array) -> tuple[Array, Array]:
        slope = f(v + dt * node * slope)
        return slope, slope

    _, slopes = jax.lax.scan(stage, jnp.zeros_like(v), jnp.asarray(_NODES))
    return v + dt * jnp.tensordot(_WEIGHTS, slopes, 1), slopes


class Operator(eqx.Module):
    """A small U-Net without biases or gains, whose kernels are written for each sample.

    It has no parameters of its own. Each of the `levels` halves the grid and doubles
    the `width`.
    """

    channels: int = eqx.field(static=True)
    width: int = eqx.field(static=True)
    levels: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the kernels, in the order of their use."""
        top = self.width
        bottom = top * 2**self.levels
        widths = [top * 2**level for level in range(self.levels)]
        inputs = self.channels if self.periodic else self.channels + 1

        shapes: list[tuple[int, ...]] = [(top, inputs, 3, 3), (top, top, 3, 3)]
        for width in widths:
            shapes += [(2 * width, width, 2, 2), (2 * width, 1, 3, 3)]
        shapes += [(2 * bottom, bottom, 1, 1), (bottom, 2 * bottom, 1, 1)]
        for width in reversed(widths):
            shapes += [(2 * width, width, 2, 2), (width, 2, 3, 3)]
        shapes += [(top, top, 3, 3), (self.channels, top, 3, 3)]
        return shapes

    def __call__(self, kernels: list[Kernel], v: Image) -> Image:
        unused = iter(kernels)
        if not self.periodic:
            _, rows, columns = v.shape
            interior = np.zeros((rows - 2, columns - 2), v.dtype)
            edge = np.pad(interior, 1, constant_values=1)
            v = jnp.concatenate([v, edge[None]])

        x = self.convolve(v, next(unused))
        x = activate(self.convolve(x, next(unused)))

        skips = []
        for _ in range(self.levels):
            skips.append(x)
            x = activate(down(x, next(unused)))
            x = activate(self.convolve(x, next(unused)))

        hidden = activate(mix(x, next(unused)))
        x += mix(hidden, next(unused))

        for skip in reversed(skips):
            x = jnp.concatenate([up(x, next(unused)), skip])
            x = activate(self.convolve(x, next(unused)))

        x = activate(self.convolve(x, next(unused)))
        return self.convolve(x, next(unused))

    def convolve(self, x: Image, kernel: Kernel) -> Image:
        """Apply a padded 3 × 3 convolution, perhaps grouped."""
        if devices.has_accelerator():
            mode = "wrap" if self.periodic else "reflect"
            return _convolution(jnp.pad(x, [(0, 0), (1, 1), (1, 1)], mode), kernel)
        return self._by_products(x, kernel)

    def _by_products(self, x: Image, kernel: Kernel) -> Image:
        """Three matrix products.

        With a kernel for each sample, XLA's own convolution is several times slower on
        a CPU, and a sum of shifted slices takes three times as long to compile.
        """
        channels, rows, columns = x.shape
        group_size = kernel.shape[1]
        groups = channels // group_size
        grouped_kernel = kernel.reshape(groups, -1, *kernel.shape[1:])

        x = jnp.einsum("pia,cab->cpib", _shifts(rows, self.periodic), x)
        x = x.reshape(groups, group_size, 3, rows, columns)
        x = jnp.einsum("gocpq,gcpib->goqib", grouped_kernel, x)
        x = jnp.einsum("goqib,qjb->goij", x, _shifts(columns, self.periodic))
        return x.reshape(-1, rows, columns)


def activate(x: Image) -> Image:
    """Apply group norm, and then GELU."""
    groups = x.reshape(GROUPS, -1)
    return gelu(standardise(groups)).reshape(x.shape)


def mix(x: Image, kernel: Kernel) -> Image:
    """Apply a 1 × 1 convolution."""
    matrix = kernel.reshape(len(kernel), -1)
    if devices.has_accelerator():
        return _convolution(x, matrix[..., None, None])
    return jnp.tensordot(matrix, x, 1)


def down(x: Image, kernel: Kernel) -> Image:
    """Apply a 2 × 2 convolution of stride 2."""
    cells = rearrange(x, "c (i p) (j q) -> (c p q) i j", p=2, q=2)
    return mix(cells, kernel)


def up(x: Image, kernel: Float[Array, "in out 2 2"]) -> Image:
    """Apply the transpose of `down`."""
    if devices.has_accelerator():
        cells = mix(x, kernel.reshape(len(kernel), -1).T)
        return rearrange(cells, "(c p q) i j -> c (i p) (j q)", p=2, q=2)
    cells = jnp.tensordot(kernel, x, (0, 0))
    return rearrange(cells, "c p q i j -> c (i p) (j q)")


def _convolution(x: Image, kernel: Kernel) -> Image:
    """One call of cuDNN, where XLA would compile a kernel for each matrix product."""
    groups = len(x) // kernel.shape[1]
    return jax.lax.conv_general_dilated(
        x[None], kernel, (1, 1), "VALID", feature_group_count=groups
    )[0]


@cache
def _shifts(size: int, periodic: bool) -> Float[np.ndarray, "3 size size"]:
    """Make matrices that pick each point's left neighbour, itself and its right one.

    Ends wrap, or else reflect.
    """
    identity = np.eye(size, dtype=np.float32)
    padded = np.pad(identity, [(1, 1), (0, 0)], "wrap" if periodic else "reflect")
    return np.stack([padded[start : start + size] for start in range(3)])
