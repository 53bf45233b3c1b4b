"""Other solvers against the ladder of `elasticity`, at equal average error.

Each figure is a challenger's cost over the ladder's, so below 1 the challenger wins. It
runs on one core, and is credited with using all of them perfectly. The last two columns
hold no Python at all.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.side_by_side import header, row, seconds
from jaxbreak.core import metrics, ragged
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers import search
from jaxbreak.solvers.elasticity import plates
from jaxbreak.solvers.elasticity.elements import interpolated
from jaxbreak.solvers.elasticity.mesh import Elements
from jaxbreak.solvers.elasticity.problem import Elasticity
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import seeds
from jaxbreak.timing import devices

ERRORS = (0.02, 0.005)
SCREENED, TIMED = 4, 64  # samples
RUNGS = 2  # that are timed for each error


class Challenge:
    """The field at the small scale."""

    def __init__(self) -> None:
        self.problem = problem = Elasticity(scale="small")
        self.ladder, self.task = problem.ladder(), problem.task()
        self.inputs = {START: problem.sampler()(seeds(0, "test", range(TIMED)))}
        few = {START: self.inputs[START][:SCREENED]}
        self.samples = InMemory(few | problem.method(self.ladder.reference)(few))
        trials = search.Screening(
            self.task, self.samples, problem.method, enough=min(ERRORS) / 2
        )
        self.ladder.search(trials)
        self.screened = sorted(trials.screened, key=lambda one: one.work or 0)

    def within(self, error: float) -> list[Rung]:
        return [self.ladder.rung(s.rung) for s in self.screened if s.nrmse_avg <= error]

    def fastest(self, error: float) -> tuple[float, str]:
        return min(
            (self.problem.method(rung).time(self.inputs).seconds, rung.name)
            for rung in self.within(error)[:RUNGS]
        )

    def scikit_fem(self, error: float) -> tuple[float, float]:
        """Its seconds in all and in SuperLU, on the least mesh that is accurate."""
        from benchmarks.plate_challengers import ScikitFem

        settings = itertools.product(range(8, 52, 4), range(2, 10), (2, 4))
        meshes = [Elements(n, m, 2, g) for n, m, g in settings if 3 * m <= n <= 8 * m]
        for elements in sorted(meshes, key=lambda mesh: mesh.nodes):
            build = partial(ScikitFem, elements, self.problem.plates.modes)
            if self._error(build(0.01), elements) <= error:
                tolerances = (1, 0.1, 0.01)
                accurate = (
                    t for t in tolerances if self._error(build(t), elements) <= error
                )
                solver = build(next(accurate))
                total = seconds(partial(self._solve, solver))
                return total / SCREENED, solver.in_superlu / SCREENED
        raise AssertionError(f"scikit-fem reaches {error} on none of the meshes")

    def _solve(self, solver: Callable[..., np.ndarray]) -> np.ndarray:
        inputs = plates.named(self.samples.read(START))
        return np.stack(list(map(solver, plates.void(inputs).T, inputs[plates.STRAIN])))

    def _error(self, solver: Callable[..., np.ndarray], own: Elements) -> float:
        """It gets the same splines to the reference's nodes as the ladder does."""
        rings = self._solve(solver).reshape(SCREENED, -1, own.around * own.order)
        fields = interpolated(rings, own, self.ladder.reference.fidelity.elements)
        outputs = {FIELDS: ragged.of(fields.reshape(SCREENED, 1, 1, -1))}
        errors = self.task.compare(outputs, self.samples, slice(0, SCREENED))
        return metrics.overall(errors, "avg", 0)


def table() -> Iterator[str]:
    if not find_spec("skfem"):
        yield "Not run: this needs scikit-fem (`pip install scikit-fem`)."
        return
    from benchmarks.plate_challengers import banded_cholesky_s

    yield header(
        *("Error", "The ladder's rung", "Its cost"),
        *("scikit-fem", "Its SuperLU alone", "One banded Cholesky solve"),
    )
    challenge = Challenge()
    for error in ERRORS:
        ours, name = challenge.fastest(error)
        meshes = {
            r.fidelity.elements._replace(grading=1) for r in challenge.within(error)
        }
        with threadpool_limits(1):
            theirs = *challenge.scikit_fem(error), min(map(banded_cholesky_s, meshes))
        ratios = (f"{s / devices.cores() / ours:,.1f}×" for s in theirs)
        yield row(error, f"`{name}`", f"{ours * 1e6:.1f} µs", *ratios)
