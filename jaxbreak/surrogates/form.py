"""How a network is put to work on a problem, whatever its architecture."""

from dataclasses import replace
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.core.settings import Settings
from jaxbreak.solvers import ranges

Mode: TypeAlias = Literal["autoregressive", "direct", "hybrid"]
#: A rung's name, which may be typed as the fidelity of an own solver.
RungName: TypeAlias = Annotated[
    str, BeforeValidator(lambda fidelity: ranges.rung(fidelity).name)
]


class Form(Settings):
    """The keys of a model that say how any network is applied to the problem.

    Args:
        mode: `"autoregressive"`, the default, predicts one frame from the last.
            `"direct"` predicts all frames in one call. `"hybrid"` corrects a solver.
        rung: The solver that a hybrid corrects, as a name from `jaxbreak ladder` or a
            fidelity. It implies the mode.
        grid: The points that the network works on, for all axes or for each. Changes of
            grid are not timed. They are spectral on a periodic problem, and otherwise
            linear.
        stride: The number of frames from one output to the next. A spline gives those
            in between, and is timed.
        train_on: The rung that makes the training data, at its own cost; by default the
            reference.
        corrections: How many of those samples the reference solves too. A Gaussian
            process of the difference then corrects all the others.
        mesh: On a mesh problem, the rung whose mesh it answers on and pays for; by
            default that of its training data.
    """

    mode: Mode | None = None
    rung: RungName | None = None
    grid: PositiveInt | tuple[PositiveInt, ...] | None = None
    stride: PositiveInt = 1
    train_on: RungName | None = None
    corrections: NonNegativeInt = 0
    mesh: RungName | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The keys that are not at their defaults."""
        return self.model_dump(exclude_defaults=True, include=set(Form.model_fields))

    def working_layout(self, stored: Layout) -> Layout:
        """The trajectories as the network sees them."""
        grid = self.grid or stored.grid
        if isinstance(grid, int):
            grid = (grid,) * len(stored.grid)
        if len(grid) != len(stored.grid) or not all(
            min(2, most) <= points <= most
            for points, most in zip(grid, stored.grid, strict=True)
        ):
            raise InputError(
                f"grid: should have from 2 points an axis up to the stored grid's "
                f"{list(stored.grid)}, not {list(grid)}"
            )
        if stored.is_steady and self.stride > 1:
            raise InputError("stride: a steady problem has no frames to skip")
        if stored.frames % self.stride:
            frames = range(1, stored.frames + 1)
            strides = [n for n in frames if stored.frames % n == 0]
            raise InputError(
                f"stride: should divide the {stored.frames} frames, as {strides} do"
            )
        return replace(stored, frames=stored.frames // self.stride, grid=grid)


#: One frame at a time, on the stored grid.
AS_STORED = Form()
