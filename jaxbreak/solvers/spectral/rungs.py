"""The two ladders of a periodic problem, and how its candidates are screened."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from threadpoolctl import ThreadpoolController

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import Arrays
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import Ladder, Rung, Screener
from jaxbreak.solvers.spectral import moves, probes, work
from jaxbreak.solvers.spectral.fidelity import SPLIT_PRODUCTS, Fidelity
from jaxbreak.solvers.spectral.paths import Paths
from jaxbreak.solvers.spectral.screening import HOST_WORK, QuickScreener
from jaxbreak.solvers.spectral.solver import SpectralSolver

# For each factor of two in work, the search may spend this many solves by the
# reference, but is allowed at least a few seconds.
_REFERENCES, _LEAST_ALLOWANCE = 10, 1.5e9
_HOST_OVERHEAD = 2e4  # the work that Python adds to each evaluation of N


class SpectralLadder(Ladder):
    """The rungs of a periodic problem, searched up to the reference's work.

    They vary the grid, dealiasing, time step, scheme and number of snapshots.

    Attributes:
        version: Raise it when the search changes but `candidates` does not.
        may_split: Whether a match also races its forms with split products.
    """

    version, effort, stops_early, host_work = 2, 50, True, HOST_WORK / 2

    def __init__(
        self, paths: Paths, rates: work.Rates = work.USUAL, may_split: bool = False
    ) -> None:
        self.paths, self._rates, self.may_split = paths, rates, may_split
        self.reference = self._rung(paths.reference)
        self.finer = self._rung(paths.reference.refined())
        self.paper = [self._rung(fidelity) for fidelity in moves.paper(paths.reference)]

    def measured_rates(self) -> tuple[float, ...]:
        return probes.measured_rates()

    def on_device(self, rates: Sequence[float], may_split: bool) -> "SpectralLadder":
        return SpectralLadder(self.paths, work.Rates(*rates), may_split)

    def families(self) -> list[list[Rung]]:
        return [self._affordable(family) for family in moves.families(self.paths)]

    def candidates(self) -> list[Rung]:
        """The sparse lattice that the search starts from."""
        return [rung for family in self.families() for rung in family]

    def neighbours(self, rung: Rung) -> list[Rung]:
        return self._affordable(moves.neighbours(self.paths, rung.fidelity))

    def between(
        self, cheaper: Rung | None, match: Rung, costs: Mapping[str, float]
    ) -> list[Rung]:
        """The match with each kind of split products, where those are allowed.

        So is any rung of less work that a split match has overtaken. What splitting
        saves is unknown, so they state no `work`, and are measured in one round.
        """
        if not self.may_split:
            return []
        slower = [self.rung(n) for n, s in costs.items() if s >= costs[match.name]]
        forms = [
            replace(rung.fidelity, products=products)
            for rung in slower
            if (rung.work or 0) <= (match.work or 0)
            for products in SPLIT_PRODUCTS
        ]
        possible = filter(self.paths.supports, forms)
        return [Rung(self.paths.delivery.name(form), form) for form in possible]

    def repairable(
        self, match: str, speed_up: float, ranked: Mapping[str, float | None]
    ) -> list[Rung]:
        """They take longer steps, where learning helps most, or a coarser grid."""

        def most_accurate(most: float) -> list[Rung]:
            names = [name for name, own in ranked.items() if (own or math.inf) <= most]
            return [*map(self.rung, names[:1])]

        wanted = (self.rung(match).work or 0) / speed_up
        halfway = most_accurate(wanted * math.sqrt(speed_up))
        in_both = [r for rung in halfway for r in self.with_larger_dt(rung, wanted)]
        in_time = self.with_larger_dt(self.rung(match), wanted)
        rungs = [*in_both[:1], *in_time[::-1], *in_both[1:], *most_accurate(wanted)]
        return list(dict.fromkeys(rungs))

    def with_larger_dt(self, rung: Rung, work: float) -> list[Rung]:
        """A Runge-Kutta and a multistep variant of a rung, on the same grid.

        Each takes fewer steps until it needs at most `work`, or can take no fewer.
        """
        rungs = []
        plain = replace(rung.fidelity, products=None)
        for fidelity in moves.cheap_schemes(self.paths, plain):
            while (self._rung(fidelity).work or 0) > work:
                fewer = moves.fewer_steps(self.paths, fidelity)
                if fewer.steps >= fidelity.steps:
                    break
                fidelity = fewer
            rungs.append(self._rung(fidelity))
        return rungs

    def carrying(self, rungs: Iterable[Rung]) -> list[Rung]:
        """The modes that are no longer stepped evolve under the linear term alone."""
        variants = []
        for fidelity in (rung.fidelity for rung in rungs if self.paths.separable):
            carried = min(fidelity.grid, self.paths.delivery.stored_grid)
            if (points := 2 * round(0.39 * fidelity.points)) < carried:
                smaller = replace(fidelity, points=points, dealiasing=1.0)
                variants.append(replace(smaller, carried=carried))
        return self._affordable(variants)

    def search(self, screener: Screener) -> None:
        quick = QuickScreener(self.paths, screener, self._rates)
        with _blas().limit(limits=1):  # its threads would wait for one another
            search.by_families(self.families(), quick)
            search.by_neighbours(
                quick.tried, self.neighbours, quick, self._share, quick.promising
            )

    def on_host(self, rung: Rung, inputs: Arrays) -> Arrays:
        paths, fidelity = self.paths, rung.fidelity
        rollout = paths.shortest(fidelity, paths.has_matrices(fidelity))
        with _blas().limit(limits=1):
            return SpectralSolver(paths, fidelity, rollout).on_host(inputs)

    def rung(self, name: str) -> Rung:
        """Any setting by its name, whether or not the search would try it."""
        for rung in (self.reference, *self.paper):
            if rung.name == name:
                return rung
        with within(f"rung {name!r}"):
            fidelity = self.paths.delivery.parse(name, self.paths.reference)
            if not self.paths.supports(fidelity):
                raise InputError(
                    f"{self.paths.stepper.__name__} has no such solver: _b needs a 2D "
                    "flow whose forcing is on an active mode, sp2 needs Gray-Scott at "
                    "f1, split products need the matrix solver, and a stepper that "
                    "takes its own steps has no other schemes and carries no modes"
                )
        return self._rung(fidelity)

    def _rung(self, fidelity: Fidelity) -> Rung:
        name = self.paths.delivery.name(fidelity)
        plain = replace(fidelity, products=None) if fidelity.products else fidelity
        own = work.work(self.paths, plain, self._rates)
        return Rung(name, fidelity, own, fidelity.grid)

    def _share(self, rung: Rung) -> float:
        allowance = max(_LEAST_ALLOWANCE, _REFERENCES * (self.reference.work or 0))
        overhead = _HOST_OVERHEAD * work.evaluations(self.paths, rung.fidelity)
        return ((rung.work or 0) + overhead) / allowance

    def _affordable(self, fidelities: Iterable[Fidelity]) -> list[Rung]:
        """The supported rungs of less work than the reference that step some mode."""
        possible = filter(self.paths.supports, fidelities)
        rungs = [self._rung(f) for f in possible if f.modes > 0]
        return [r for r in rungs if (r.work or 0) < (self.reference.work or 0)]


@cache
def _blas() -> ThreadpoolController:
    """Finding the library takes longer than a small rung's solve."""
    return ThreadpoolController().select(user_api="blas")
