"""The operator f of dv/ds = f(v): a small U-Net without biases or gains, whose kernels
are written for each sample.

Channels come first here. There are few of them, so it is the rows of pixels that fill
the processor's vectors.
"""

from functools import cache
from typing import TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from jaxbreak.models.layers import gelu, standardise

Image: TypeAlias = Float[Array, "channel rows columns"]
Kernel: TypeAlias = Float[Array, "out in/groups size size"]

GROUPS = 4


class Operator(eqx.Module):
    """Each of the `levels` halves the grid and doubles the `width`.

    It has no parameters of its own.
    """

    channels: int = eqx.field(static=True)
    width: int = eqx.field(static=True)
    levels: int = eqx.field(static=True)
    periodic: bool = eqx.field(static=True)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the kernels, in the order of their use."""
        m, bottom = self.width, self.width * 2**self.levels
        widths = [m * 2**level for level in range(self.levels)]
        return [
            (m, self.channels + (not self.periodic), 3, 3),
            (m, m, 3, 3),
            *(shape for c in widths for shape in [(2 * c, c, 2, 2), (2 * c, 1, 3, 3)]),
            (2 * bottom, bottom, 1, 1),
            (bottom, 2 * bottom, 1, 1),
            *(
                shape
                for c in widths[::-1]
                for shape in [(2 * c, c, 2, 2), (c, 2, 3, 3)]
            ),
            (m, m, 3, 3),
            (self.channels, m, 3, 3),
        ]

    def __call__(self, kernels: list[Kernel], v: Image) -> Image:
        take = iter(kernels).__next__
        if not self.periodic:
            edge = np.pad(
                np.zeros(np.subtract(v.shape[1:], 2), v.dtype), 1, constant_values=1
            )
            v = jnp.concatenate([v, edge[None]])

        x = self.convolve(v, take())
        x = activate(self.convolve(x, take()))
        skips = []
        for _ in range(self.levels):
            skips.append(x)
            x = activate(down(x, take()))
            x = activate(self.convolve(x, take()))
        x += mix(activate(mix(x, take())), take())
        for skip in reversed(skips):
            x = jnp.concatenate([up(x, take()), skip])
            x = activate(self.convolve(x, take()))
        x = activate(self.convolve(x, take()))
        return self.convolve(x, take())

    def convolve(self, x: Image, kernel: Kernel) -> Image:
        """A padded 3 × 3 convolution, perhaps grouped, as three matrix products.

        With a kernel for each sample, XLA's own convolution is several times slower on
        a CPU, and a sum of shifted slices takes three times as long to compile.
        """
        rows, columns = (_shifts(size, self.periodic) for size in x.shape[1:])
        x = jnp.einsum("pia,cab->cpib", rows, x).reshape(
            -1, kernel.shape[1], 3, *x.shape[1:]
        )
        x = jnp.einsum(
            "gocpq,gcpib->goqib", kernel.reshape(len(x), -1, *kernel.shape[1:]), x
        )
        return jnp.einsum("goqib,qjb->goij", x, columns).reshape(-1, *x.shape[-2:])


def activate(x: Image) -> Image:
    return gelu(standardise(x.reshape(GROUPS, -1))).reshape(x.shape)


def mix(x: Image, kernel: Kernel) -> Image:
    """A 1 × 1 convolution."""
    return jnp.tensordot(kernel.reshape(len(kernel), -1), x, 1)


def down(x: Image, kernel: Kernel) -> Image:
    """A 2 × 2 convolution of stride 2."""
    return mix(rearrange(x, "c (i p) (j q) -> (c p q) i j", p=2, q=2), kernel)


def up(x: Image, kernel: Float[Array, "in out 2 2"]) -> Image:
    """The transpose of `down`."""
    return rearrange(jnp.tensordot(kernel, x, (0, 0)), "c p q i j -> c (i p) (j q)")


@cache
def _shifts(size: int, periodic: bool) -> Float[np.ndarray, "3 size size"]:
    """Matrices that pick each point's left neighbour, itself and its right neighbour.

    Ends wrap, or else reflect.
    """
    padded = np.pad(
        np.eye(size, dtype=np.float32),
        [(1, 1), (0, 0)],
        "wrap" if periodic else "reflect",
    )
    return np.stack([padded[start : start + size] for start in range(3)])
