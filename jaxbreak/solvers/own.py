"""What the problems of users' own solvers share: a list of fidelities in place of a
search space.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from jaxbreak.core import plugins
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Boundary
from jaxbreak.solvers.problem import Problem, Rung


class OwnProblem(Problem):
    """`fidelities` is the `paper` ladder, the reference first.

    `tuned` adds candidates to the `tuned` ladder.

    A fidelity is any plain value, such as a number of cells or a dict of settings.
    `finer` is one that is finer than the reference, and gives the reference's own
    error. If coarse rungs return coarser grids, `upsample(trajectory, grid)` brings
    each to the stored grid, off the clock. `boundary` tells the models that pad what to
    pad with.
    """

    fidelities: Annotated[tuple[Any, ...], Field(min_length=1)]
    tuned: tuple[Any, ...] = ()
    finer: Any = None
    upsample: plugins.Plugin = None
    equation: str = "not stated"
    boundary: Boundary = "open"

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = [_rung(fidelity).name for fidelity in self.fidelities]
        if len(set(names)) < len(names):
            raise InputError(
                f"fidelities: each should appear once, but they are {', '.join(names)}"
            )
        return self

    @property
    def reference(self) -> Rung:
        return _rung(self.fidelities[0])

    def facts(self) -> dict[str, str]:
        return {
            "equation": self.equation,
            "solver": self._solver_name(),
            "reference": self.reference.name,
            "grid": f"stored at {' × '.join(map(str, self.layout.grid))}",
            "frames": str(self.layout.frames),
        }

    def refined(self) -> Rung | None:
        return None if self.finer is None else _rung(self.finer)

    def paper_rungs(self) -> list[Rung]:
        return [_rung(fidelity) for fidelity in self.fidelities[1:]]

    def families(self) -> list[list[Rung]]:
        return [
            [_rung(fidelity)]
            for fidelity in self.tuned
            if fidelity not in self.fidelities
        ]

    @abstractmethod
    def _solver_name(self) -> str: ...

    def _on_stored_grid(self, trajectory: np.ndarray, rung: Rung) -> np.ndarray:
        expected = self.layout.shape
        if self.upsample and trajectory.shape[2:] != self.layout.grid:
            trajectory = np.asarray(self.upsample(trajectory, self.layout.grid))
        if trajectory.shape != expected:
            raise InputError(
                f"the solver gives shape {trajectory.shape} at fidelity {rung.name}, "
                f"not (frame, channel, *grid) = {expected}; deliver frame 0 and every "
                "later frame on the stored grid, or give `upsample`"
            )
        return trajectory.astype(np.float32)


def _rung(fidelity: Any) -> Rung:
    if isinstance(fidelity, Mapping):
        return Rung(
            "_".join(f"{name}{value}" for name, value in fidelity.items()), fidelity
        )
    return Rung(str(fidelity).replace(" ", ""), fidelity)
