"""The networks of PDEquinox (github.com/Ceyron/pdequinox), by Felix Koehler.

They take one array `[channel, *grid]`, and have their own names for a problem's sizes.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from jaxbreak.core.layout import Boundary
from jaxbreak.core.settings import parameters_of

_BOUNDARY_MODES = {"periodic": "periodic", "wall": "dirichlet", "open": "neumann"}
_SIZES = ("num_spatial_dims", "in_channels", "out_channels", "num_points")


class Stacked(eqx.Module):
    """Shows a network the frames of its history as channels, oldest first."""

    network: Callable[[Array], Array]

    def __call__(
        self, history: Float[Array, "history in_channel *grid"]
    ) -> Float[Array, "channel *grid"]:
        return self.network(history.reshape(-1, *history.shape[2:]))


def adapted(source: Any) -> Any:
    """Adapt a PDEquinox class or network to jaxbreak. Return anything else as it is."""
    kind = source if isinstance(source, type) else type(source)
    if kind.__module__.partition(".")[0] != "pdequinox":
        return source
    return _factory(kind) if source is kind else Stacked(source)


@cache
def _factory(architecture: type) -> Callable[..., Stacked]:
    """Make a function that builds this architecture for a problem.

    Its signature lists the problem's properties, and then the architecture's options.
    """
    own = parameters_of(architecture)

    def build(
        *,
        grid: tuple[int, ...],
        boundary: Boundary,
        in_channels: int,
        channels: int,
        history: int,
        **options: Any,
    ) -> Stacked:
        values = len(grid), history * in_channels, channels, grid[0]
        facts: dict[str, Any] = dict(zip(_SIZES, values, strict=True))
        if "boundary_mode" in own and own["boundary_mode"].default is not None:
            facts["boundary_mode"] = _BOUNDARY_MODES[boundary]
        if "num_modes" in own:  # its default may be more than a small grid holds
            facts["num_modes"] = min(own["num_modes"].default, min(grid) // 2)
        taken = {name: value for name, value in facts.items() if name in own}
        return Stacked(architecture(**taken | options))

    *named, _ = parameters_of(build).values()
    options = [
        p.replace(kind=p.KEYWORD_ONLY) for n, p in own.items() if n not in _SIZES
    ]
    build.__signature__ = inspect.Signature([*named, *options])  # type: ignore[attr-defined]
    return build
