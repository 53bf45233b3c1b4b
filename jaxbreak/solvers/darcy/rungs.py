"""The settings of the Darcy solver, and the search among them."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from jaxbreak.core.errors import InputError
from jaxbreak.solvers.darcy.multigrid import can_coarsen
from jaxbreak.solvers.ladder import Ladder, Rung, Screener

AVERAGES = ("geometric", "harmonic", "arithmetic")

_CELLS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 192, 256)
_TOLERANCES = (1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4)
_ADJOINT_TOLERANCES = (0.3, 0.1)
_CONVERGED = 1e-5
_RATE = 0.3  # roughly the factor by which an iteration multiplies the error
_MOST_BY_SINES = 64  # on more cells, the transforms cost more than a V-cycle
_NUMBER = r"\d*\.?\d+(?:e-?\d+)?"
_NAME = re.compile(rf"n(\d+)_tol({_NUMBER})_({'|'.join(AVERAGES)})_(multigrid|sine)")


class Fidelity(NamedTuple):
    """The settings of the Darcy solver.

    `average` is the kind of mean by which a coarse cell gets its permeability.
    """

    cells: int
    tolerance: float
    average: str
    multigrid: bool

    def rung(self) -> Rung:
        own = self._replace(multigrid=self.multigrid and can_coarsen(self.cells))
        preconditioner = "multigrid" if own.multigrid else "sine"
        name = f"n{own.cells}_tol{own.tolerance:g}_{own.average}_{preconditioner}"
        iterations = 1 + math.log(own.tolerance, _RATE)
        each = 2 if own.multigrid else 1 + own.cells / _MOST_BY_SINES
        return Rung(name, own, own.cells**2 * iterations * each)


def for_inversion(rung: Rung) -> list[Rung]:
    """The rungs to try in an inversion: this rung's grid at several tolerances.

    Gradients may need a different tolerance than pressures do. The prior gives the
    permeability directly on that grid, so the kind of mean does not matter.
    """
    tolerances = sorted({rung.fidelity.tolerance, *_ADJOINT_TOLERANCES})
    plain = rung.fidelity._replace(average=AVERAGES[0])
    return [plain._replace(tolerance=tolerance).rung() for tolerance in tolerances]


class DarcyLadder(Ladder):
    """The rungs of Darcy flow, which vary the grid, the tolerance and the average.

    The two preconditioners are only compared near the rung that matches a surrogate.
    """

    stops_early = True

    def __init__(self, cells: int) -> None:
        self._cells = cells
        reference = Fidelity(cells, _CONVERGED, AVERAGES[0], multigrid=True)
        self.reference = reference.rung()
        self.finer = reference._replace(cells=2 * cells).rung()
        coarser = [
            cells >> halvings for halvings in range(1, int(math.log2(cells)) - 1)
        ]
        self.paper = [reference._replace(cells=n).rung() for n in reversed(coarser)]

    def candidates(self) -> list[Rung]:
        """List the settings to try. On the stored grid, all averages are the same."""
        grids = [*(n for n in _CELLS if n < self._cells), self._cells]
        return [
            Fidelity(n, tolerance, average, n > _MOST_BY_SINES).rung()
            for n, tolerance, average in itertools.product(grids, _TOLERANCES, AVERAGES)
            if tolerance * n**2 > 0.1 and (n < self._cells or average == AVERAGES[0])
        ]

    def search(self, screener: Screener) -> None:
        """Try the candidates, then tighter tolerances while they are not enough."""
        for candidate in (tried := self.candidates()):
            screener.solve(candidate)
        for tolerance in (*_TOLERANCES, 3 * _CONVERGED):
            tighter = tried[-1].fidelity._replace(tolerance=tolerance).rung()
            if screener.least.max() >= screener.enough and tighter not in tried:
                screener.solve(tighter)

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        """Two variants of the match: the other preconditioner, and a coarser grid."""
        here: Fidelity = match.fidelity
        fewer = max(2, min(here.cells - 1, 2 * round(0.46 * here.cells)))
        changes = (
            here._replace(multigrid=not here.multigrid),
            here._replace(cells=fewer),
        )
        return [fidelity.rung() for fidelity in changes]

    def rung(self, name: str) -> Rung:
        parts = _NAME.fullmatch(name)
        if not (
            parts and 2 <= int(parts[1]) <= 2 * self._cells and 0 < float(parts[2]) <= 1
        ):
            raise InputError(
                f"unknown rung {name!r}; darcy's are named as {self.reference.name} is"
            )
        cells, tolerance, average, kind = parts.groups()
        return Fidelity(
            int(cells), float(tolerance), average, kind == "multigrid"
        ).rung()
