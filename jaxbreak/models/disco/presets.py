"""DISCO's options, and its size and recipe at each scale."""

import math
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Layout, Scale
from jaxbreak.models.architecture import (
    at_scale,
    require_2d,
    require_positive,
    require_rate,
)
from jaxbreak.models.disco import blocks, ode
from jaxbreak.models.disco.forecaster import DISCO
from jaxbreak.models.disco.hypernetwork import Generator, Hypernetwork
from jaxbreak.models.recipe import Recipe, by_benchmark

_SIZES = {  # smoke, small, paper
    "width": (48, 48, 384),
    "depth": (1, 1, 12),
    "heads": (2, 2, 6),
    "patch": (16, 16, 16),
    "generator_width": (8, 16, 384),
    "operator_width": (4, 8, 8),
    "levels": (1, 2, 4),
    "steps": (1, 1, 32),
    "drop_path": (0.0, 0.0, 0.1),
}


def build(
    *,
    grid: tuple[int, ...],
    channels: int,
    boundary: Boundary,
    width: int,
    depth: int,
    heads: int,
    patch: int,
    generator_width: int,
    operator_width: int,
    levels: int,
    steps: int,
    drop_path: float,
    key: PRNGKeyArray,
) -> DISCO:
    """Build DISCO for a 2D problem.

    Choose it when the dynamics differ between trajectories, and a few frames reveal
    them: the operator is written anew for each history.

    Args:
        grid: The points along each of the two axes.
        channels: The fields of a frame.
        boundary: The operator wraps round a periodic one, and is shown any other.
        width: The features of the hypernetwork's tokens, a multiple of 48 and of
            twice `heads`.
        depth: The hypernetwork's blocks.
        heads: The hypernetwork's attention heads.
        patch: The points along each side of a token, a multiple of 4 that divides
            the grid.
        generator_width: The hidden features of the head that writes the kernels.
        operator_width: The operator's features on the full grid, a multiple of 4.
        levels: How many times the operator halves the grid.
        steps: The ODE's steps from one frame to the next.
        drop_path: The rate of stochastic depth in the hypernetwork's last block.
        key: Draws the initial weights.
    """
    rows, columns = require_2d(grid)
    require_positive(
        width=width,
        depth=depth,
        heads=heads,
        patch=patch,
        generator_width=generator_width,
        operator_width=operator_width,
        levels=levels,
        steps=steps,
    )
    _require_multiple("width", width, math.lcm(4 * blocks.GROUPS, 2 * heads))
    _require_multiple("operator_width", operator_width, ode.GROUPS)
    _require_multiple("patch", patch, 4)
    if rows % patch or columns % patch:
        raise InputError(
            f"patch: {patch} does not divide the grid, {rows} × {columns}; use a "
            "multiple of 4 that does"
        )
    coarsening = 2**levels
    if any(side % coarsening or side < 2 * coarsening for side in grid):
        raise InputError(
            f"levels: {levels} need sides that are multiples of {coarsening} and at "
            f"least {2 * coarsening}, and the grid is {rows} × {columns}; use fewer"
        )
    require_rate(drop_path=drop_path)

    hypernetwork_key, generator_key = jax.random.split(key)
    operator = ode.Operator(channels, operator_width, levels, boundary == "periodic")
    hypernetwork = Hypernetwork(
        channels, width, depth, heads, patch, drop_path, key=hypernetwork_key
    )
    generator = Generator(width, generator_width, operator.shapes, key=generator_key)
    return DISCO(hypernetwork, generator, operator, steps)


def _require_multiple(name: str, value: int, factor: int) -> None:
    if value % factor:
        rounded_up = value + -value % factor
        raise InputError(
            f"{name}: should be a multiple of {factor}, such as {rounded_up}, "
            f"not {value}"
        )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """Return the size and recipe at a scale.

    `paper` is Appendix B, and the authors' code where that is silent.
    """
    size = at_scale(_SIZES, scale)
    if scale == "paper":
        return size, Recipe.appendix_b(layout, batch_size=64).replace(
            history=by_benchmark(layout, 1, 10, 10, 5),
            warm_up=0.0,
            weight_decay=1e-4,
            no_decay=("bias", "gain", "gamma"),
        )
    return size, Recipe.for_layout(layout).replace(history=2, learning_rate=1e-2)
