"""What the problems of users' own solvers share."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import ndimage

from jaxbreak.core import plugins
from jaxbreak.core.arrays import as_real, is_real
from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FIELDS, PRESENT, Arrays, Layout, Symmetry
from jaxbreak.core.settings import Boundaries
from jaxbreak.solvers.inputs import require_same_start
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.ranges import OwnLadder
from jaxbreak.solvers.regridding import without_land


class OwnProblem(Problem):
    """A solver whose accuracy is set by a fidelity, such as a number or a dict.

    It also takes the arguments of `Problem`.

    Args:
        fidelities: The reference's fidelity, followed by those of the `paper` ladder.
        tuned: Further fidelities for the `tuned` ladder.
        ranges: The settings that the `tuned` ladder searches, each with a list of
            values, a `range`, or `{"from": low, "to": high}` with an optional `"step"`.
            If a fidelity is not a dict, its one setting is called `"fidelity"`.
        finer: A fidelity finer than the reference, to estimate the reference's error.
        upsample: `upsample(solution, grid)` interpolates a coarse solution to the
            stored grid. It is not timed.
        equation: The PDE as text, for the report.
        boundary: `"open"`, `"wall"` or `"periodic"`, or a list with one for each axis.
            It tells the built-in models how to pad.
        symmetries: What training may augment the data by. Each is a dict of `kind`
            (`"shift"` or `"mirror"`), `axis` and, for a mirror, the channels that it
            `negates`.
        masked: Whether NaN in frame 0 marks land or obstacles; otherwise it is refused.
            Such points are not scored, and models get them as 0, with the input
            `is_present`.
    """

    fidelities: Annotated[tuple[Any, ...], Field(min_length=1)]
    tuned: tuple[Any, ...] = ()
    ranges: dict[str, Any] = Field(default_factory=dict)
    finer: Any = None
    upsample: plugins.Plugin = None
    equation: str = "not stated"
    boundary: Boundaries = "open"
    symmetries: tuple[Symmetry, ...] = ()
    masked: bool = False

    #: Whether the solver's output is read from files. The user then declares the
    #: channels, since no run has shown them yet.
    reads_files: ClassVar[bool] = False

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        ladder = self.ladder()
        names = [rung.name for rung in (ladder.reference, *ladder.paper)]
        if len(set(names)) < len(names):
            raise InputError(
                f"fidelities: each should appear once, but they are {', '.join(names)}"
            )
        return self

    @property
    def has_own_units(self) -> bool:
        return True

    def ladder(self) -> OwnLadder:
        return OwnLadder(self.fidelities, self.tuned, self.finer, self.ranges)

    def facts(self) -> dict[str, str]:
        return {
            "equation": self.equation,
            "solver": self._solver_name(),
            "reference": self.ladder().reference.name,
        } | layout_facts(self.layout)

    def on_stored_grid(self, solution: np.ndarray, rung: Rung) -> np.ndarray:
        """What the solver returned for one sample, in the layout's `shape`."""
        layout = self.layout
        ndim = len(layout.grid)
        is_coarse = solution.shape[-ndim:] != layout.grid and not layout.is_quantity
        self._grids[rung.name] = solution.shape[-ndim:]
        if self.upsample and is_coarse:
            with blame(f"upsample at fidelity {rung.name}"):
                solution = np.asanyarray(self.upsample(solution, layout.grid))
        stored = layout.stored(solution)
        if np.iscomplexobj(solution):
            if stored is None:
                stored = _both_parts(solution, layout)
            elif is_real(stored):
                stored = stored.real
            elif self.reads_files:
                raise InputError(
                    f"the solver gives a complex field at fidelity {rung.name}; name "
                    "two channels for each, the real parts first"
                )
        if stored is None:
            what = "it" if layout.is_steady else "frame 0 and every later frame"
            raise InputError(
                f"the solver gives shape {solution.shape} at fidelity {rung.name}, "
                f"not {layout.describe_solution()}; deliver {what} on the stored "
                "grid, or give `upsample`"
            )
        return as_real(stored, f"the solution at fidelity {rung.name}")

    def checked(self, outputs: Arrays, inputs: Arrays, rung: Rung) -> Arrays:
        """A rung's outputs with the mask, unless it started from other states."""
        outputs, grid = self._with_mask(outputs, inputs), self._grids.get(rung.name)
        require_same_start(outputs[FIELDS], inputs, self.layout, grid)
        return outputs

    def _with_mask(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        """Set masked points to 0 in a batch, by the reference's mask if it is known.

        Points that only this rung masks take the nearest unmasked value. A steady rung
        with NaN that does not adjoin the reference's mask has diverged instead.
        """
        if not self.masked:
            return outputs
        fields = outputs[FIELDS]
        if (present := inputs.get(PRESENT)) is None:
            present = np.asarray(~np.isnan(fields[:, 0]).any(axis=1))
            present[~present.reshape(len(present), -1).any(axis=1)] = True
        else:
            fields = np.stack([*map(self._filled, fields, present > 0)])
        zeroed = np.where(present[:, None, None], fields, 0)
        return outputs | {FIELDS: zeroed, PRESENT: present}

    def _filled(self, solution: np.ndarray, present: np.ndarray) -> np.ndarray:
        if self.layout.is_steady:
            land = np.isnan(solution[0]).any(axis=0)
            patches = ndimage.label(land | ~present, np.ones((3,) * land.ndim))[0]
            if not np.isin(patches[land], patches[~present]).all():
                return solution
        return without_land(solution)

    def _declared(self, layout: Layout) -> Layout:
        """Add the boundary, symmetries and mask that the user declared to a layout."""
        if self.masked and layout.is_quantity:
            raise InputError("masked: that is for a solution that is a field")
        return replace(
            layout.bounded(self.boundary),
            symmetries=self.symmetries,
            static=(PRESENT,) * self.masked,
        )

    @cached_property
    def _grids(self) -> dict[str, tuple[int, ...]]:
        """The grid that each rung has been seen to return, by its name."""
        return {}

    @abstractmethod
    def _solver_name(self) -> str: ...


def layout_facts(layout: Layout) -> dict[str, str]:
    facts = {"grid": f"stored at {' × '.join(map(str, layout.grid))}"}
    if layout.is_quantity:
        facts = {"outputs": ", ".join(layout.channels[:8])}
    facts["frames"] = "none; it is steady" if layout.is_steady else str(layout.frames)
    if layout.mask:
        facts["scoring"] = "only the points that have values"
    if constant := [one.name for one in layout.inputs if not one.is_control]:
        facts["inputs"] = ", ".join(constant)
    if layout.controls:
        facts["controls"] = ", ".join(layout.controls)
    return facts


def _both_parts(solution: np.ndarray, layout: Layout) -> np.ndarray | None:
    """The real parts and then the imaginary ones, if the layout has room for both."""
    count, odd = divmod(len(layout.channels), 2)
    half = replace(layout, channels=layout.channels[:count], symmetries=())
    if odd or (stored := half.stored(solution)) is None:
        return None
    return np.ma.concatenate([stored.real, stored.imag], axis=1)
