"""The settings of the plate's solver, and the search among them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Arrays
from jaxbreak.core.measurement import Errors
from jaxbreak.solvers import search
from jaxbreak.solvers.elasticity.mesh import SIDES, Elements
from jaxbreak.solvers.ladder import Ladder, Rung, Screener

_CONVERGED = 1e-5
_GRADINGS = (1, 2, 3, 4, 6, 8)
_TOLERANCES = (1, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01, 5e-3, 2e-3, 1e-3, 3e-4, 1e-4)
_MOST_ORDER, _MOST_STEPS = 8, 4
_MOST_SHARED = 4096  # unknowns on the rays between columns, whose matrix is dense
# In multiply-adds, the material's work at a point; in updates, the least of a load
# step, and all else in a solve.
_POINT_WORK, _STEP_WORK, _OTHER_WORK = 250, 1.5, 2
_NUMBER = r"\d*\.?\d+(?:e-?\d+)?"
_NAME = re.compile(rf"n(\d+)x(\d+)_p(\d+)_g({_NUMBER})_s(\d+)_tol({_NUMBER})")


class Fidelity(NamedTuple):
    """The fields of `Elements`, the load steps, and the tolerance that ends each."""

    around: int
    across: int
    order: int
    grading: float = 4
    steps: int = 1
    tolerance: float = _CONVERGED

    @property
    def elements(self) -> Elements:
        return Elements(*self[:4])

    @property
    def is_valid(self) -> bool:
        return (
            min(self[:5]) >= 1
            and self.around % SIDES == 0
            and self.order <= _MOST_ORDER
            and self.around * self._ray <= _MOST_SHARED
            and 0 < self.tolerance <= 1
        )

    def rung(self) -> Rung:
        name = "n{}x{}_p{}_g{:g}_s{}_tol{:g}".format(*self)
        p, ray = self.order, self._ray
        gradients = self.across * (p + 1) ** 2 * (_POINT_WORK + 4 * (p + 1) * ray)
        inverse = (self.around + (p - 1) * (p + 3)) * ray**2
        updates = _STEP_WORK + max(0, 3.2 * math.log10(0.25 / self.tolerance))
        work = (
            self.around * (gradients + inverse) * (self.steps * updates + _OTHER_WORK)
        )
        return Rung(name, self, work)

    def neighbours(self) -> Iterator["Fidelity"]:
        """The settings that are one change away, or that trade elements for order."""
        for sign in (-1, 1):
            around = self.around + sign * SIDES * max(1, self.around // 20)
            across, order = self.across + sign, self.order + sign
            yield self._replace(around=around)
            yield self._replace(across=across)
            yield self._replace(order=order)
            yield self._replace(order=self.order - sign, around=around)
            yield self._replace(order=self.order - sign, across=across)
            yield self._replace(grading=_next(_GRADINGS, self.grading, sign))
            yield self._replace(steps=min(self.steps + sign, _MOST_STEPS))
            yield self._replace(tolerance=_next(_TOLERANCES, self.tolerance, sign))

    @property
    def _ray(self) -> int:
        return 2 * (self.across * self.order + 1)


class PlateLadder(Ladder):
    """The plate's rungs, which vary every field of `Fidelity`.

    Args:
        screen: Gives a rung's outputs for some inputs, without compiling.
    """

    stops_early = True

    def __init__(
        self, reference: Fidelity, screen: Callable[[Rung, Arrays], Arrays]
    ) -> None:
        self._screen = screen
        self.reference = reference.rung()
        self.finer = reference._replace(order=reference.order + 2).rung()
        self.paper = [
            reference._replace(
                around=around,
                across=max(1, round(reference.across * around / reference.around)),
            ).rung()
            for around in (4, 8, 16, 32)
            if around < reference.around
        ]

    def candidates(self) -> list[Rung]:
        """Where the search starts: meshes of each order, at a tolerance to suit."""
        starts = [
            Fidelity(
                around=SIDES * max(1, round(nodes / order)),
                across=max(1, round(nodes / order / 2)),
                order=order,
                tolerance=tolerance,
            )
            for nodes, tolerance in ((2, 1), (4, 1), (8, 0.05), (12, 5e-3), (24, 1e-3))
            for order in (1, 2, 3, 4, 6)
        ]
        return self._rungs(starts)

    def search(self, screener: Screener) -> None:
        on_host: Any = _OnHost(screener, self._screen)
        tried = {
            rung: search.by_case(on_host.solve(rung)[1], screener.given_frames)
            for rung in self.candidates()
        }
        search.by_neighbours(tried, self._neighbours, on_host)

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        """The next looser tolerance, and the next coarser mesh around the void."""
        here: Fidelity = match.fidelity
        looser = here._replace(tolerance=_next(_TOLERANCES, here.tolerance, -1))
        return self._rungs([looser, here._replace(around=here.around - SIDES)])

    def rung(self, name: str) -> Rung:
        if parts := _NAME.fullmatch(name):
            around, across, order, grading, steps, tolerance = map(
                float, parts.groups()
            )
            mesh = int(around), int(across), int(order), grading
            if (fidelity := Fidelity(*mesh, int(steps), tolerance)).is_valid:
                return fidelity.rung()
        raise InputError(
            f"unknown rung {name!r}; elasticity's are named as {self.reference.name} "
            f"is, with a multiple of {SIDES} after n, an order up to {_MOST_ORDER}, "
            f"and at most {_MOST_SHARED // 2:,} nodes on the rays between elements"
        )

    def _neighbours(self, rung: Rung) -> list[Rung]:
        return self._rungs(list(rung.fidelity.neighbours()))

    def _rungs(self, fidelities: Sequence[Fidelity]) -> list[Rung]:
        """Those that are valid, and take less work than the reference."""
        rungs = [f.rung() for f in dict.fromkeys(fidelities) if f.is_valid]
        return [r for r in rungs if (r.work or 0) < (self.reference.work or 0)]


class _OnHost:
    """A `Screener` that solves by `screen`, on NumPy, and so compiles nothing."""

    def __init__(
        self, screener: Screener, screen: Callable[[Rung, Arrays], Arrays]
    ) -> None:
        self._screener, self._screen = screener, screen

    def solve(self, rung: Rung) -> tuple[Arrays, Errors]:
        return self._screener.note(rung, self._screen(rung, self._screener.inputs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._screener, name)


def _next(values: Sequence[float], value: float, sign: int) -> float:
    """The value after or before the nearest one, or the nearest at either end."""
    nearest = min(range(len(values)), key=lambda i: abs(math.log(values[i] / value)))
    return values[min(max(nearest + sign, 0), len(values) - 1)]
