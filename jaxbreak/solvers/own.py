"""What the problems of users' own solvers share."""

from abc import abstractmethod
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary, Symmetry
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.ranges import OwnLadder

_ROUNDING = 1e-3  # the imaginary part that a real field may keep from a complex FFT


class OwnProblem(Problem):
    """A solver whose fidelity is a plain value, such as a number or a dict.

    Args:
        fidelities: The `paper` ladder, the reference first.
        tuned: Further fidelities for the `tuned` ladder.
        ranges: Settings for the `tuned` ladder to search, by name; the name is
            `"fidelity"` if that is not a dict. Each is a list of values, a `range`, or
            `{"from": low, "to": high}` with an optional `"step"`.
        finer: A fidelity finer than the reference, which gives the reference's error.
        upsample: If coarse rungs return coarser grids, a function of a trajectory and
            the stored grid that brings it there, off the clock.
        equation: For the report.
        boundary: Tells the models that pad what to pad with.
        symmetries: For a recipe's `augment`. Each is a table of `kind` (`"shift"` or
            `"mirror"`), `axis` and, for a mirror, the channels that it `negates`.
    """

    fidelities: Annotated[tuple[Any, ...], Field(min_length=1)]
    tuned: tuple[Any, ...] = ()
    ranges: dict[str, Any] = Field(default_factory=dict)
    finer: Any = None
    upsample: plugins.Plugin = None
    equation: str = "not stated"
    boundary: Boundary = "open"
    symmetries: tuple[Symmetry, ...] = ()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        ladder = self.ladder()
        names = [rung.name for rung in (ladder.reference, *ladder.paper)]
        if len(set(names)) < len(names):
            raise InputError(
                f"fidelities: each should appear once, but they are {', '.join(names)}"
            )
        return self

    def ladder(self) -> OwnLadder:
        return OwnLadder(self.fidelities, self.tuned, self.finer, self.ranges)

    def facts(self) -> dict[str, str]:
        return {
            "equation": self.equation,
            "solver": self._solver_name(),
            "reference": self.ladder().reference.name,
            "grid": f"stored at {' × '.join(map(str, self.layout.grid))}",
            "frames": str(self.layout.frames),
        }

    def on_stored_grid(self, trajectory: np.ndarray, rung: Rung) -> np.ndarray:
        layout = self.layout
        if self.upsample and trajectory.shape[2:] != layout.grid:
            trajectory = np.asarray(self.upsample(trajectory, layout.grid))
        if trajectory.shape != layout.shape:
            raise InputError(
                f"the solver gives shape {trajectory.shape} at fidelity {rung.name}, "
                f"not (frame, channel, *grid) = {layout.shape}; deliver frame 0 and "
                "every later frame on the stored grid, or give `upsample`"
            )
        if np.iscomplexobj(trajectory) and not _is_real(trajectory):
            raise InputError(
                f"the solver gives a complex field at fidelity {rung.name}; return its "
                "real and imaginary parts as two channels"
            )
        return trajectory.real.astype(np.float32)

    @abstractmethod
    def _solver_name(self) -> str: ...


def _is_real(field: np.ndarray) -> bool:
    """One that has diverged counts as real."""
    return not np.abs(field.imag).max() > _ROUNDING * np.abs(field.real).max()
