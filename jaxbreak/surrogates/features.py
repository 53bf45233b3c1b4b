"""A problem's mask and inputs as channels of a network, and the sizes to scale by."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbreak.core.dataset import Dataset
from jaxbreak.core.layout import FIELDS, Input, Layout
from jaxbreak.models.forecaster import Context, Scales
from jaxbreak.surrogates.grids import regridded

_VALUES = 2**20  # the sizes of fields are estimated from about this many
_MOST_SAMPLES = 1024  # for inputs, which may be one number a sample


def context(layout: Layout, scales: Scales, arrays: dict[str, Array]) -> Context:
    """Gather a batch's mask and scaled inputs. Without a mask, all points are fluid.

    Args:
        arrays: Any controls are those of one interval, as `during` gives them.
    """
    batch, scales = len(next(iter(arrays.values()))), scales.over(len(layout.grid))
    masks = [arrays[name][:, None].astype(jnp.float32) for name in layout.static]
    parts = [jnp.zeros((batch, 0, *layout.grid)), *masks]
    if layout.inputs:
        inputs = [_on_grid(one, arrays[one.name], layout) for one in layout.inputs]
        stacked = jnp.concatenate(inputs, axis=1)
        parts.append((stacked - scales.input_mean) / scales.input_spread)
    fluid = masks[0] if masks else jnp.ones((batch, 1, *[1] * len(layout.grid)))
    return Context(jnp.concatenate(parts, axis=1), fluid, scales)


def during(layout: Layout, arrays: dict[str, Array], interval: Any) -> dict[str, Array]:
    """The arrays with one interval's controls, so that a network sees no later ones."""
    return arrays | {n: jnp.asarray(arrays[n])[:, interval] for n in layout.controls}


def unit_scales(layout: Layout) -> Scales:
    inputs = sum(len(one.channels(len(layout.grid))) for one in layout.inputs)
    return Scales.identity(len(layout.channels), inputs)


def scales(layout: Layout, data: Dataset) -> Scales:
    """Estimate the statistics for standardising from the first training samples."""

    def first(name: str, shape: tuple[int, ...], most: int) -> np.ndarray:
        count = min(math.ceil(_VALUES / math.prod(shape)), most, len(data))
        return data.read(name, slice(0, count))

    inputs = []
    for one in layout.inputs:
        values = first(one.name, one.shape, _MOST_SAMPLES)
        count = values.size // math.prod(one.at_a_time)
        channels = len(one.channels(len(layout.grid)))
        inputs.append(values.reshape(count, channels, -1))
    return Scales.of(first(FIELDS, layout.shape, len(data)), inputs)


def _on_grid(
    one: Input, values: Array, layout: Layout
) -> Float[Array, "batch channel *grid"]:
    """Turn an input into channels on the grid. A scalar becomes a constant channel."""
    values, grid = jnp.asarray(values, jnp.float32), layout.grid
    if one.is_field:
        return regridded(values, grid, layout).reshape(len(values), -1, *grid)
    numbers = values.reshape(len(values), -1, *[1] * len(grid))
    return jnp.broadcast_to(numbers, (*numbers.shape[:2], *grid))
