"""The settings that the search starts from, and the moves that it makes from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxbreak.solvers.spectral.fidelity import (
    FEWEST_POINTS,
    MULTISTEP,
    ORDERS,
    SPLITTING,
    Fidelity,
)
from jaxbreak.solvers.spectral.paths import Paths

_COARSEST_OF_PAPER = 8
_STEP = 1.15  # the factor by which a move changes the number of time steps


def paper(reference: Fidelity) -> list[Fidelity]:
    """The paper's ladder: grids of 8, 10, 12, 16, 20, ... at the reference's dt."""
    grids = _spaced((4, 5, 6), _COARSEST_OF_PAPER, reference.points)
    return [replace(reference, points=points) for points in grids[:-1]]


def families(paths: Paths) -> list[list[Fidelity]]:
    """A sparse lattice of settings, in families that each converge to one solution.

    On each grid, the reference's own scheme and time step form a separate family. They
    share the reference's error in time, so they can come closer to the reference than
    another family's limit does.
    """
    reference, delivery = paths.reference, paths.delivery
    frames = delivery.frames
    schedules = [(count, 1) for count in _spaced((2,), 1, frames)[:-1]]
    schedules += [(frames, count) for count in _spaced((2,), 1, int(reference.steps))]
    fractions = {reference.dealiasing, 1.0} if reference.dealiasing else {None}
    schemes = [("rk", 4), ("ab", 2) if paths.separable else ("rk", 2)]

    result = []
    for points in _spaced((2, 3), 4, reference.points):
        for fraction in sorted(fractions, key=lambda fraction: fraction or 0):
            own = replace(reference, points=points, dealiasing=fraction)
            with_schemes = [own]
            if reference.order:
                with_schemes = [replace(own, scheme=s, order=o) for s, o in schemes]
            family = [
                delivery.scheduled(scheme, *schedule)
                for schedule in schedules
                for scheme in with_schemes
            ]
            result += [[member for member in family if member != own], [own]]
    return result


def neighbours(paths: Paths, fidelity: Fidelity) -> Iterator[Fidelity]:
    """The settings that are one move away. Some may repeat, or be unsupported."""
    yield from _in_time(paths, fidelity)
    yield from _other_schemes(paths, fidelity)
    yield from _graded(paths, fidelity)
    yield replace(fidelity, basdevant=not fidelity.basdevant)
    for moved in _in_space(paths, fidelity):
        yield moved
        # More modes may need a shorter step to stay stable, and fewer allow a longer.
        if moved.modes != fidelity.modes:
            factor = _STEP if moved.modes > fidelity.modes else 1 / _STEP
            yield with_steps(paths, moved, factor)


def _in_time(paths: Paths, fidelity: Fidelity) -> Iterator[Fidelity]:
    """Longer and shorter steps, and more and fewer snapshots."""
    delivery = paths.delivery
    steps = delivery.total_steps(fidelity)
    yield with_steps(paths, fidelity, _STEP)
    yield with_steps(paths, fidelity, 1 / _STEP)
    stride = delivery.stride(fidelity)
    for other in (stride - 1, stride + 1, 2 * stride):
        if other and 0 < (count := round(steps / other)) < 2 * delivery.frames:
            yield delivery.scheduled(fidelity, count, other)
    for other in (steps // delivery.frames, math.ceil(steps / delivery.frames)):
        yield delivery.scheduled(fidelity, delivery.frames, max(1, other))


def with_steps(paths: Paths, fidelity: Fidelity, factor: float) -> Fidelity:
    """The same solver with about `factor` times the steps, and similar snapshots."""
    delivery = paths.delivery
    steps, snapshots = delivery.total_steps(fidelity), delivery.snapshots(fidelity)
    wanted = max(1, round(steps * factor))
    if wanted == steps and factor != 1:
        wanted = max(1, steps + (1 if factor > 1 else -1))

    def mismatch(schedule: tuple[int, int]) -> float:
        count, stride = schedule
        in_steps = abs(math.log(count * stride / wanted))
        in_snapshots = abs(math.log(count / snapshots)) / 5
        return in_steps + in_snapshots + (0 if count == delivery.frames else 0.04)

    counts = range(max(1, snapshots // 2), min(2 * snapshots + 1, 2 * delivery.frames))
    schedules = [(count, max(1, round(wanted / count))) for count in counts]
    changed = [s for s in schedules if math.prod(s) != steps or wanted == steps]
    return delivery.scheduled(fidelity, *min(changed or schedules, key=mismatch))


def fewer_steps(paths: Paths, fidelity: Fidelity) -> Fidelity:
    return with_steps(paths, fidelity, 1 / _STEP)


def cheap_schemes(paths: Paths, fidelity: Fidelity) -> Iterator[Fidelity]:
    """This fidelity under the schemes whose errors a learned solver corrects best.

    Each takes about as many evaluations of the nonlinear term as `fidelity` does.
    """
    runge_kutta = "crk" if paths.has_complex_linear_term else "rk"
    schemes = (runge_kutta, 3), ("eab" if fidelity.grading == 1 else "ab", 2)
    for kind, order in schemes if paths.separable else ():
        moved = replace(fidelity, scheme=kind, order=order)
        yield with_steps(paths, moved, fidelity.stages / moved.stages)


def _other_schemes(paths: Paths, fidelity: Fidelity) -> Iterator[Fidelity]:
    """Each scheme, with about as many evaluations of the nonlinear term."""
    if not fidelity.order:
        return
    runge_kutta = "crk" if paths.has_complex_linear_term else "rk"
    for kind in (runge_kutta, "if", *MULTISTEP):
        for order in ORDERS[kind]:
            moved = replace(fidelity, scheme=kind, order=order)
            yield with_steps(paths, moved, fidelity.stages / moved.stages)
    split = replace(fidelity, scheme=SPLITTING, order=2, dealiasing=1.0, carried=None)
    for factor in (0.5, 0.7, 1):
        yield with_steps(paths, split, factor * fidelity.stages)


def _graded(paths: Paths, fidelity: Fidelity) -> Iterator[Fidelity]:
    """Shorter steps through the initial transient, to allow longer ones later."""
    yield replace(fidelity, grading=max(1, fidelity.grading // 2))
    # With fewer snapshots, the first is too far away for this to save any work.
    if fidelity.order and paths.delivery.snapshots(fidelity) >= 4:
        steeper = replace(fidelity, grading=2 * fidelity.grading)
        yield with_steps(paths, steeper, 1 / _STEP)
        yield with_steps(paths, steeper, 1 / 2)


def _in_space(paths: Paths, fidelity: Fidelity) -> Iterator[Fidelity]:
    """Other grids, other numbers of modes on a grid, and other carried grids."""
    points, modes = fidelity.points, fidelity.modes
    grids = _grids(paths, paths.reference.points)
    for other in _adjacent(grids, points):
        yield _on_grid(paths, fidelity, other, modes)
        yield _on_grid(paths, fidelity, other, round((modes + 1) * other / points) - 1)
        yield _on_grid(paths, fidelity, other, modes + (1 if other > points else -1))
    change = max(1, modes // 10)
    for other in (modes - change, modes + change):
        yield _on_grid(paths, fidelity, points, other)

    stored = paths.delivery.stored_grid
    if points < stored:
        for grid in (*_adjacent(_grids(paths, stored), fidelity.grid), stored, points):
            yield replace(fidelity, carried=grid if grid > points else None)
    if points <= stored:  # output the same modes, but step fewer of them
        for other in _adjacent(grids, points)[:1]:
            carrying = replace(fidelity, carried=fidelity.grid)
            yield _on_grid(paths, carrying, other, modes - change)


def _on_grid(paths: Paths, fidelity: Fidelity, points: int, modes: int) -> Fidelity:
    """Move a fidelity to a grid of `points`, with about `modes` as its cut-off.

    The cut-off is the nearest that the grid and Exponax's dealiasing rule allow.
    """
    carried = fidelity.carried if (fidelity.carried or 0) > points else None
    moved = replace(fidelity, points=points, carried=carried)
    if fidelity.dealiasing is None:
        return moved
    modes = min(max(modes, 1), (points - 1) // 2)
    exact = (modes + 1) / (points // 2)
    scale = 100 if exact >= 1 else 1000  # a name has three digits
    for fraction in (paths.reference.dealiasing, 1.0):
        if replace(moved, dealiasing=fraction).modes == modes:
            return replace(moved, dealiasing=fraction)
    return replace(moved, dealiasing=math.ceil(scale * exact - 1e-9) / scale)


def _grids(paths: Paths, finest: int) -> list[int]:
    """The grid sizes to search: even ones about 10% apart, and small odd ones.

    The odd ones are only for equations that can be solved by matrix products.
    """
    sizes = _spaced((8, 9, 10, 11, 12, 14, 15), 4, finest, even=True)
    odd = range(FEWEST_POINTS, min(16, finest), 2) if paths.equation else ()
    return sorted({*sizes, *odd})


def _adjacent(sizes: Sequence[int], size: int) -> list[int]:
    """The next smaller and the next larger size, where they exist."""
    smaller = [other for other in sizes if other < size]
    larger = [other for other in sizes if other > size]
    return smaller[-1:] + larger[:1]


def _spaced(
    mantissas: Sequence[int], low: int, high: int, even: bool = False
) -> list[int]:
    """The whole numbers m 2ᵏ from `low` to below `high`, and then `high`."""
    powers = [2.0**k for k in range(-3, high.bit_length())]
    values = {m * power for m in mantissas for power in powers}
    whole = {int(v) for v in values if v % (2 if even else 1) == 0 and low <= v < high}
    return sorted(whole | {high})
