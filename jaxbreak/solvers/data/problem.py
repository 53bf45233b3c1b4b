"""A data set as a problem: nothing is solved again, and its cost is declared."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import equinox as eqx
import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from jaxbreak.core import plugins, shapes
from jaxbreak.core.arrays import as_real
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError, SolverFailed, blame, within
from jaxbreak.core.layout import (
    FIELDS,
    START,
    Arrays,
    Layout,
    Split,
    Symmetry,
)
from jaxbreak.core.method import Method
from jaxbreak.core.prices import Priced
from jaxbreak.core.settings import Boundaries, Several
from jaxbreak.solvers import calls
from jaxbreak.solvers.callables import traced_solution
from jaxbreak.solvers.data import inspection, reference, splitting
from jaxbreak.solvers.data.files import CoarseRuns, named_axes
from jaxbreak.solvers.data.rungs import (
    REFERENCE,
    DataLadder,
    FileRung,
    is_solved,
)
from jaxbreak.solvers.data.solving import JaxOnData, PythonOnData, ToStoredGrid
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.mesh.data import MeshData
from jaxbreak.solvers.own import layout_facts
from jaxbreak.solvers.problem import Problem, Sampler, place_of, seeds
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.workers import Workers
from jaxbreak.solvers.ranges import OwnLadder
from jaxbreak.storage.code import code_digest
from jaxbreak.storage.identity import Identity, data_digest, digest, plain_part
from jaxbreak.storage.outside import meshes, opening
from jaxbreak.storage.outside.samples import Samples
from jaxbreak.timing.declared import Declared

_VERSION = 3  # of how a rung is aligned with the data and checked


@with_inherited_arguments
class DataProblem(Problem, Priced):
    """Simulations that already exist in files, with a cost that you declare.

    It also takes the arguments of `Priced` and `Problem`.

    Args:
        path: A file, a Zarr store, a folder, or a pattern such as `runs/*.h5`, whose
            files are joined in numerical order. It is relative to the study file.
        cost_s: The seconds per sample on a fully used machine. A run of 8 s, of which
            four fit at once, costs 2.
        outputs: The names of the arrays to predict, which become channels in this
            order. It is optional if only one array is left.
        inputs: The names of the arrays that models see but do not predict.
        controls: Likewise, those that [vary in time](deploying.md#controls). By default
            they are The Well's time-varying scalars.
        axes: The arrays' axes, from `sample frame channel x y z`, or a dict of them by
            array. Without `frame` the problem is steady.
        mask: The name of an array that is true where the outputs are scored, and is the
            same in every frame.
        rungs: Files of coarse runs, each a dict of `name`, `path`, `cost_s` and, if
            they differ, `outputs` and `axes`.
        solver: A solver to compare with. It is called like that of a `FunctionProblem`
            or `SteadyProblem`, on samples on the stored grid.
        fidelities: The solver's fidelities for the `paper` ladder.
        tuned: Further fidelities for the `tuned` ladder.
        ranges: The solver's settings to search, as for a `FunctionProblem`.
        jit: False if the solver is plain Python.
        processes: How many copies of a plain Python solver run at once.
        upsample: `upsample(solution, grid)` interpolates a coarse solution to the
            stored grid. By default jaxbreak takes, for each axis and channel, the most
            accurate of spline, Fourier, Chebyshev and piecewise constant interpolation
            on the first test runs.
        split: For data without a published test set, `"last"` or `"shuffled"`. By
            default the last samples test, unless they are sorted or are copies.
        channels: Names for the channels, in place of the arrays' names.
        boundary: `"open"`, `"wall"` or `"periodic"`, or a list with one for each axis;
            by default what the file states, or else `"open"`.
        symmetries: What training may augment the data by, as for a `FunctionProblem`.
        equation: The PDE as text, for the report.
        points: For arrays on meshes, the array of the nodes' coordinates, or one for
            each dimension. VTU and XDMF files state their own.
        cells: With `points`, the array `[cell, vertex]`, for all samples or for each.
        mesh_s: The seconds that a model pays for making one mesh.
        quantities: On meshes, functions to race as variants, as for a `MeshProblem`.
        held_out: The numbers of test and validation samples. A study sets them itself.
    """

    path: plugins.Located
    cost_s: PositiveFloat
    outputs: Several[str] | None = None
    inputs: Several[str] | None = None
    controls: Several[str] | None = None
    axes: Any = None
    mask: str | None = None
    rungs: tuple[FileRung, ...] = ()
    solver: plugins.Plugin = None
    fidelities: tuple[Any, ...] = ()
    tuned: tuple[Any, ...] = ()
    ranges: dict[str, Any] = Field(default_factory=dict)
    jit: bool = True
    processes: PositiveInt | None = None
    upsample: plugins.Plugin = None
    split: Literal["last", "shuffled"] | None = None
    channels: tuple[str, ...] | None = None
    boundary: Boundaries | None = None
    symmetries: tuple[Symmetry, ...] = ()
    equation: str = "not stated"
    points: Several[str] | None = None
    cells: str | None = None
    mesh_s: NonNegativeFloat = 0
    quantities: dict[str, plugins.Plugin] = Field(default_factory=dict)
    held_out: tuple[int, int] = (0, 0)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        given = [self.solver, self.fidelities]
        if any([*given, self.tuned, self.ranges]) and not all(given):
            raise InputError("solver, fidelities: give both, or neither")
        names = [REFERENCE, *(rung.name for rung in self.ladder().paper)]
        if len(set(names)) < len(names):
            raise InputError(f"rungs: each needs its own name, but they are {names}")
        if not self._on_meshes:
            for key in filter(vars(self).get, ["cells", "mesh_s", "quantities"]):
                raise InputError(f"{key}: that needs `points`, or VTU or XDMF files")
            _ = self._coarse
        elif self.controls:
            raise InputError("controls: data on meshes can have only constant inputs")
        for name in {*(self.inputs or ())} & {*(self.controls or ())}:
            raise InputError(f"controls: {name} is one of the inputs too")
        _ = self.layout
        return self

    @property
    def layout(self) -> Layout:
        if self._on_meshes:
            return self._on_meshes.layout
        found = self._reference.layout
        return replace(
            found,
            channels=shapes.named(len(found.channels), self.channels or found.channels),
            symmetries=self.symmetries,
        )

    @property
    def has_own_units(self) -> bool:
        return True

    @property
    def default_label(self) -> str:
        """Its file's name. A pattern has none, and its folder's may be private."""
        name = self.path.stem
        return "data" if set(name) & set("*?[") or name == Path.home().name else name

    def facts(self) -> dict[str, str]:
        layout, kinds = self.layout, self.layout.boundaries
        own = {
            "outputs": ", ".join(layout.channels),
            "boundary": ", ".join(kinds if len(set(kinds)) > 1 else kinds[:1]),
        }
        facts = self.described(self._reference.samples, self._splits, own)
        return facts | layout_facts(layout)

    def described(
        self, samples: Samples, splits: splitting.Splits, own: dict[str, str]
    ) -> dict[str, str]:
        """The facts of any data set, around those of its own kind."""
        cost = f"{self.cost_s:g} s a sample, as declared"
        if self.price:
            cost += f"; at the given prices, {self.local_s(self.cost_s):.3g} s here"
        facts = {
            "equation": self.equation,
            "data": f"{self.path.name}, {len(samples):,} samples",
            "cost": cost,
            **own,
        }
        for split, rows in splits.rows.items():
            if len(rows):
                facts[f"{split} set"] = splitting.described(samples, rows)
        if placed_by := samples.placed_by:
            facts["coordinates"] = ", ".join(placed_by)
        if samples.notes:
            facts["as read"] = "; ".join(samples.notes)
        if unused := samples.unused:
            facts["unused arrays"] = f"{', '.join(unused)}; models see only `inputs`"
        if self.rungs:
            facts["coarse runs"] = ", ".join(rung.name for rung in self.rungs)
        return facts

    def try_out(self) -> None:
        for name, runs in self._coarse.items():
            with within(f"rung {name}"), suppress(SolverFailed):  # its job will say why
                runs.verify(self.task().block_length)

    def ladder(self) -> DataLadder:
        if not self.fidelities:
            return DataLadder(self.rungs, None)
        own = OwnLadder(self.fidelities, self.tuned, None, self.ranges)
        return DataLadder(self.rungs, own)

    def sampler(self) -> Sampler:
        return _LookUp(self._known)

    def holding_out(self, test: int, validation: int) -> Problem:
        problem = self.replace(held_out=(test, validation))
        if problem._on_meshes:
            return problem._on_meshes.holding_out(test, validation)
        inspection.require_determined(self._reference.samples)
        problem.require_enough(self._reference.samples, problem._splits)
        for name, runs in problem._coarse.items():
            with within(f"rung {name}"):
                runs.require_samples()
        return problem

    def require_enough(self, samples: Samples, splits: splitting.Splits) -> None:
        counts = {split: len(rows) for split, rows in splits.rows.items()}
        test, validation = self.held_out
        if (
            not counts["train"]
            or (counts["test"], counts["validation"]) != self.held_out
        ):
            raise InputError(
                f"{self.path.name} has {len(samples)} samples, too few "
                f"to test on {test}, validate on {validation} and train on the rest; "
                f"lower test_trajectories (it leaves {counts['test']}) or "
                f"validation_trajectories ({counts['validation']}), or check `axes`"
            )

    def existing(self, split: Split) -> Dataset:
        rows = self._rows[split]
        starts = seeds(0, split, range(len(rows)))
        return reference.FromFiles(
            self._reference, rows, starts, self.local_s(self.cost_s)
        )

    @property
    def available(self) -> int:
        return len(self._rows["train"])

    def method(self, rung: Rung) -> Method:
        if rung.name == REFERENCE:
            return Declared(self._true, self.local_s(self.cost_s))
        if not is_solved(rung):
            outputs = partial(self._from_file, self._coarse[rung.name])
            return Declared(outputs, self.local_s(rung.fidelity.cost_s))
        solve = self._solving(rung)
        solutions = ToStoredGrid(
            rung, self.layout, self._upsampling(rung), self._solution
        )
        if self.jit:
            traced_solution(solve, self._case(0), rung)
            return JaxOnData(solve, self._case, solutions)
        solver = in_worker.Solver(calls.unchanged, solve)
        return PythonOnData(solver, self._workers, self._case, solutions)

    def identity(self, rung: Rung) -> Identity:
        if rung.name == REFERENCE:
            cost_s = self.local_s(self.cost_s)
            return Identity(digest(self._content, cost_s), opaque=False)
        if is_solved(rung):
            code = code_digest(self.solver, self.upsample), self.jit, self.processes
            key = digest(_VERSION, self._content, code, plain_part(rung.fidelity))
            return Identity(key, opaque=True)
        samples = self._coarse[rung.name].samples
        own = (
            _content(samples),
            code_digest(self.upsample, with_files=True),
            *self._reference.samples.placed_by,
            *samples.placed_by,
        )
        cost_s = self.local_s(rung.fidelity.cost_s)
        key = digest(_VERSION, self._content, own, cost_s, self.layout.boundaries)
        return Identity(key, opaque=False)

    @cached_property
    def _on_meshes(self) -> MeshData | None:
        if not (self.points or (not self.axes and meshes.files_at(self.path))):
            return None
        keys = {"error": self.error, "deliver": self.deliver}
        return MeshData(declared=self, quantities=self.quantities, **keys)

    @cached_property
    def _reference(self) -> reference.Reference:
        wanted = opening.Wanted(
            self.outputs,
            self.inputs,
            self.mask,
            named_axes(self.axes),
            controls=self.controls,
        )
        return reference.Reference(opening.samples(self.path, wanted), self.boundary)

    @cached_property
    def _coarse(self) -> dict[str, CoarseRuns]:
        files, tests = {}, self._rows["test"]
        for rung in self.rungs:
            upsample = self._upsampling(self.ladder().rung(rung.name))
            with within(f"rung {rung.name}"):
                files[rung.name] = CoarseRuns(
                    rung, self._reference, tests, bool(self.axes), upsample
                )
        return files

    @cached_property
    def _content(self) -> str:
        content, changes = _content(self._reference.samples), self._splits.changes
        return digest(content, changes) if changes else content

    @cached_property
    def _splits(self) -> splitting.Splits:
        return splitting.split(self._reference.samples, *self.held_out, self.split)

    @property
    def _rows(self) -> dict[Split, np.ndarray]:
        return self._splits.rows

    @cached_property
    def _workers(self) -> Workers:
        return Workers(self.processes, [self.solver])

    def _places(self, starts: np.ndarray) -> tuple[Split, np.ndarray]:
        return self.places(self._splits, starts)

    def places(
        self, chosen: splitting.Splits, starts: np.ndarray
    ) -> tuple[Split, np.ndarray]:
        """The split of these samples, and their numbers in the data set."""
        splits, indices = zip(*map(place_of, starts.tolist()), strict=True)
        if max(indices) >= len(rows := chosen.rows[splits[0]]):
            raise InputError(
                f"{self.path.name} has {len(rows)} {splits[0]} samples in this study; "
                "a study file sets that by test_trajectories and "
                "validation_trajectories"
            )
        return splits[0], rows[list(indices)]

    def _true(self, inputs: Arrays) -> Arrays:
        return {FIELDS: self._reference.read(FIELDS, self._places(inputs[START])[1])}

    def _known(self, starts: np.ndarray) -> Arrays:
        rows = self._places(starts)[1]
        return {name: self._reference.read(name, rows) for name in self.layout.known}

    def _solution(self, seed: int) -> np.ndarray:
        return self._true({START: np.array([seed])})[FIELDS]

    def _from_file(self, runs: CoarseRuns, inputs: Arrays) -> Arrays:
        return {FIELDS: runs.read(*self._places(inputs[START]))}

    def _case(self, seed: int) -> Any:
        """What the user's solver starts from."""
        starts = np.array([seed])
        known = {name: values[0] for name, values in self._known(starts).items()}
        if self.layout.is_steady:
            return known
        rows = self._places(starts)[1]
        state = self._reference.read(FIELDS, rows, np.zeros(1, int))[0, 0]
        return (state, known) if known else state

    def _solving(self, rung: Rung) -> Callable[[Any], Any]:
        has_parameters = self.layout.known and not self.layout.is_steady
        call = calls.with_parameters if has_parameters else calls.at_fidelity
        return (eqx.Partial if self.jit else partial)(call, self.solver, rung.fidelity)

    def _upsampling(self, rung: Rung) -> Callable[[np.ndarray], np.ndarray] | None:
        """The user's `upsample`, for one run `[frame, channel, *grid]`."""
        layout = self.layout

        def upsampled(run: np.ndarray) -> np.ndarray:
            if run.shape[2:] == layout.grid:
                return run
            with blame(f"upsample at rung {rung.name}"):
                fine = self.upsample(run[0] if layout.is_steady else run, layout.grid)
                return as_real(fine, "its result").reshape(*run.shape[:2], *layout.grid)

        return upsampled if self.upsample and not layout.is_quantity else None


class _LookUp(Sampler):
    """Looks samples up instead of drawing them. A seed encodes a split and an index."""

    def __init__(self, known: Callable[[np.ndarray], Arrays]) -> None:
        self._known = known

    def inputs(self, starts: np.ndarray) -> Arrays:
        return self._known(starts)


def _content(samples: Samples) -> str:
    """A digest of the files, and of how they are read."""
    names = *samples.outputs, *samples.inputs, *filter(None, [samples.mask])
    axes = [samples.variables[name].axes for name in names]
    splits = [(shard.split, len(shard)) for shard in samples.shards]
    roles = samples.outputs, samples.inputs, samples.mask, *samples.controls
    turned = [
        (i, name, one.axes, dict(one.orders))
        for i, shard in enumerate(samples.shards)
        for name, one in shard.variables.items()
        if one.orders or one.axes != samples.variables[name].axes
    ]
    return digest("data", data_digest(samples.files), roles, axes, splits, *turned)
