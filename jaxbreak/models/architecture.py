"""What a model declares about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout, Scale
from jaxbreak.core.measurement import Pretraining
from jaxbreak.models.recipe import Recipe

#: The options of `build`, and the recipe, at each scale.
Preset: TypeAlias = Callable[[Scale, Layout], tuple[dict[str, Any], Recipe]]


@dataclass(frozen=True)
class Foundation:
    """How a foundation model starts from a checkpoint: a hub id, or a path."""

    # The checkpoint of the `paper` size, if its authors released one.
    published: str | None
    # The options of `build` that a checkpoint fixes.
    size: Callable[[str], dict[str, Any]]
    # Loads every tensor of a checkpoint that fits into a new network.
    transfer: Callable[[Any, str], tuple[Any, Pretraining]]


def _no_preset(scale: Scale, layout: Layout) -> tuple[dict[str, Any], Recipe]:
    return {}, Recipe.for_layout(layout)


@dataclass(frozen=True)
class Architecture:
    """A kind of model. A study names a user's own as `module:object`.

    Attributes:
        build: Makes the module with random weights, and refuses a grid or a size that
            it cannot take.
        preset: Gives the options of `build` and the recipe, for a scale and a layout.
        wrap: Makes a `Wrapper` from the network, the layout and
            the recipe. Without it, the model predicts one frame at a time.
        mode: The only mode that it works in, if it has its own wrapper.
        solver: For a model that is a solver, makes it from the problem and a rung. It
            is the first argument of `build` and `wrap`, and has a `key`.
        has_own_loss: Whether it builds a `Forecaster`, which defines its own loss.
        capacity: For a model that its wrapper fits in closed form, with no steps, the
            most samples that it takes with given options.
        takes_points: Whether it is a point network, for problems on meshes. None means
            that it is one on such a problem, and takes the grid of any other.
    """

    build: Callable[..., Any]
    preset: Preset = _no_preset
    foundation: Foundation | None = None
    wrap: Callable[..., Any] | None = None
    mode: str | None = None
    solver: Callable[[Any, Any], Any] | None = None
    has_own_loss: bool = False
    capacity: Callable[[Mapping[str, Any]], int] | None = None
    takes_points: bool | None = False


def at_scale(sizes: Mapping[str, Sequence[Any]], scale: Scale) -> dict[str, Any]:
    """One column of a table of options at `smoke`, `small` and `paper`."""
    return {
        name: values[get_args(Scale).index(scale)] for name, values in sizes.items()
    }


def require_2d(grid: tuple[int, ...]) -> tuple[int, int]:
    if len(grid) != 2:
        raise InputError(
            f"this model takes 2D problems only, and this one is {len(grid)}D; ffno, "
            "fno and unet take any"
        )
    return grid[0], grid[1]


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise InputError(f"{name}: should be at least 1, not {size}")


def require_rate(**rates: float) -> None:
    for name, rate in rates.items():
        if not 0 <= rate < 1:
            raise InputError(f"{name}: should be at least 0 and below 1, not {rate}")
