"""The search for the tuned ladder: screen candidates on a few trajectories, and keep those near the front."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxbreak import metric
from jaxbreak.records import Screened
from jaxbreak.solvers.problem import Rung

_ROUNDING = 1e-4  # float32 runs of a few hundred steps differ by about this much
_GAIN = 0.9  # a dearer rung must cut the error to this fraction to count
_WORK_MARGIN = 1.3  # `work` may misjudge the ratio of two costs by this much


def screen(
    families: Sequence[Sequence[Rung]],
    solve: Callable[[Rung], np.ndarray],
    true: np.ndarray,
    given_frames: int = 1,
    *,
    exhaustive: bool = False,
) -> list[Screened]:
    """Try candidates from the least work upwards, leaving out those that cannot reach the front.

    Once doubling a family's work moves its solution by d, further work moves it by less than 2d, so by the triangle
    inequality its error stays above the present one less 2d. If a cheaper rung already does as well, the family is
    closed. This does not assume that error falls with work, which it need not.
    """

    def distance(fields: np.ndarray, other: np.ndarray) -> np.ndarray:
        return metric.per_trajectory(metric.compare([(fields, other)]), given_frames)

    queue = sorted(((rung, i) for i, family in enumerate(families) for rung in family), key=lambda c: c[0].work or 0)
    anchors: dict[int, tuple[float, np.ndarray]] = {}  # each open family's last solution before its work doubled
    closed: set[int] = set()
    least = np.full(2, np.inf)  # average and worst
    screened = []
    for rung, family in queue:
        if family in closed and not exhaustive:
            continue
        fields = solve(rung)
        errors = distance(fields, true)
        screened.append(Screened(rung=rung.name, work=rung.work, nrmse_avg=errors.mean(), nrmse_worst=errors.max()))
        least = np.minimum(least, _cases(errors))
        if rung.work is None or not np.isfinite(errors).all():
            continue
        if least.max() < _ROUNDING and not exhaustive:
            break
        work, anchor = anchors.get(family, (0.0, None))
        if rung.work >= 2 * work:
            anchors[family] = rung.work, fields
            if anchor is not None and (_cases(errors - 2 * distance(anchor, fields)) > _GAIN * least).all():
                closed.add(family)
                del anchors[family]
    return screened


def near_front(screened: Sequence[Screened], trivial: np.ndarray) -> list[str]:
    """The rungs worth timing: those that beat `trivial`, the errors of repeating frame 0, and no other rung outdoes."""
    kept: list[Screened] = []
    for candidate in sorted(screened, key=lambda s: (s.work or 0, s.nrmse_avg)):
        errors = np.array([candidate.nrmse_avg, candidate.nrmse_worst])
        if (errors < _cases(trivial)).any() and not any(_outdoes(other, candidate) for other in kept):
            kept.append(candidate)
    return [candidate.rung for candidate in kept]


def _outdoes(cheap: Screened, dear: Screened) -> bool:
    """Whether `dear` is no real gain in accuracy, and either surely costs more or is far less accurate."""
    if cheap.work is None or dear.work is None:
        return False
    ratio = min(dear.nrmse_avg / (cheap.nrmse_avg or 1e-30), dear.nrmse_worst / (cheap.nrmse_worst or 1e-30))
    surely_dearer = dear.work == cheap.work or dear.work >= _WORK_MARGIN * cheap.work
    return ratio > (_GAIN if surely_dearer else 2)


def _cases(errors: np.ndarray) -> np.ndarray:
    return np.array([metric.summarise(errors, case) for case in metric.CASES])
