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
from jaxbreak.models.disco import hypernetwork, operator
from jaxbreak.models.disco.forecaster import DISCO
from jaxbreak.models.disco.generator import Generator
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
    """The first four options size the hypernetwork.

    The operator has `levels`, and the ODE takes `steps` a frame.
    """
    rows, columns = require_2d(grid)
    require_positive(
        width=width,
        depth=depth,
        heads=heads,
        patch=patch,
        generator_width=generator_width,
    )
    require_positive(operator_width=operator_width, levels=levels, steps=steps)
    _require_multiple("width", width, math.lcm(4 * hypernetwork.GROUPS, 2 * heads))
    _require_multiple("operator_width", operator_width, operator.GROUPS)
    _require_multiple("patch", patch, 4)
    if rows % patch or columns % patch:
        raise InputError(
            f"patch: {patch} does not divide the grid, {rows} × {columns}; use a "
            "multiple of 4 that does"
        )
    if any(size % 2**levels or size < 2 * 2**levels for size in grid):
        raise InputError(
            f"levels: {levels} need sides that are multiples of {2**levels} and at "
            f"least {2 * 2**levels}, and the grid is {rows} × {columns}; use fewer"
        )
    require_rate(drop_path=drop_path)

    reader, writer = jax.random.split(key)
    f = operator.Operator(channels, operator_width, levels, boundary == "periodic")
    transformer = hypernetwork.Hypernetwork(
        channels, width, depth, heads, patch, drop_path, key=reader
    )
    return DISCO(
        transformer, Generator(width, generator_width, f.shapes, key=writer), f, steps
    )


def _require_multiple(name: str, value: int, factor: int) -> None:
    if value % factor:
        raise InputError(
            f"{name}: should be a multiple of {factor}, such as "
            f"{value + -value % factor}, not {value}"
        )


def preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    """The size and recipe at each scale.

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
