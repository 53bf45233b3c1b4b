"""The fidelities of a spectral solver, and which of them each ladder considers."""

import math
from dataclasses import dataclass, replace

from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import Ladder, Rung, Trials

_COARSEST = 8
_ORDERS = (1, 2, 3, 4)
_DEALIASING = (2 / 3, 1.0)


@dataclass(frozen=True)
class Fidelity:
    """Points per axis, time steps per frame, ETDRK order and dealiasing fraction; None
    if the stepper has none.
    """

    points: int
    steps: int
    order: int | None
    dealiasing: float | None

    def name(self, frame_interval: float) -> str:
        order = "" if self.order is None else f"_rk{self.order}"
        dealiasing = "" if self.dealiasing is None else f"_f{self.dealiasing:.3g}"
        return f"n{self.points}_dt{frame_interval / self.steps:.4g}{order}{dealiasing}"

    def work(self, ndim: int) -> float:
        """FFT operations per frame.

        A stage of ETDRK takes about four transforms, and saving the frame one.
        """
        size = self.points**ndim
        return (4 * self.steps * (self.order or 0.1) + 1) * size * math.log2(size)

    def refined(self) -> "Fidelity":
        return replace(
            self, points=2 * math.ceil(self.points * 5 / 8), steps=2 * self.steps
        )


class SpectralLadder(Ladder):
    """Grids, time steps, schemes and dealiasing, up to the reference's work."""

    def __init__(self, reference: Fidelity, ndim: int, frame_interval: float) -> None:
        self._ndim, self._interval = ndim, frame_interval
        self.reference = self._rung(reference)
        self.finer = self._rung(reference.refined())
        self.paper = [self._rung(fidelity) for fidelity in paper(reference)]

    def families(self) -> list[list[Rung]]:
        reference = self.reference.fidelity
        limit = reference.work(self._ndim)
        return [
            [
                self._rung(f)
                for f in family
                if f != reference and f.work(self._ndim) <= limit
            ]
            for family in families(reference)
        ]

    def candidates(self) -> list[Rung]:
        return [rung for family in self.families() for rung in family]

    def search(self, trials: Trials) -> None:
        search.by_families(self.families(), trials)

    def _rung(self, fidelity: Fidelity) -> Rung:
        return Rung(fidelity.name(self._interval), fidelity, fidelity.work(self._ndim))


def paper(reference: Fidelity) -> list[Fidelity]:
    """Coarser grids at the reference's time step."""
    return [
        replace(reference, points=points) for points in _grids(reference.points)[:-1]
    ]


def families(reference: Fidelity) -> list[list[Fidelity]]:
    """Each grid and dealiasing fraction has a family of time schemes, which converge to
    one solution.

    The reference's own scheme stands apart: it shares the reference's error in time, so
    it can come closer to the reference than the family's limit does.
    """
    orders = _ORDERS if reference.order else (None,)
    fractions = (
        sorted({reference.dealiasing, *_DEALIASING}) if reference.dealiasing else [None]
    )
    steps = _spaced((2, 3), 1, reference.steps)
    result = []
    for points in _grids(reference.points):
        for fraction in fractions:
            own = replace(reference, points=points, dealiasing=fraction)
            schemes = [
                replace(own, steps=count, order=order)
                for count in steps
                for order in orders
            ]
            result += [[scheme for scheme in schemes if scheme != own], [own]]
    return result


def _grids(finest: int) -> list[int]:
    """Even sizes that FFTs are fast on: 8, 10, 12, 16, 20, 24, 32 and so on."""
    return _spaced((4, 5, 6), _COARSEST, finest)


def _spaced(mantissas: tuple[int, ...], low: int, high: int) -> list[int]:
    values = {
        m * 2**power // 2 for m in mantissas for power in range(high.bit_length() + 1)
    }
    return sorted({value for value in values if low <= value < high} | {high})
