"""The search for the tuned ladder: screen candidates on a few trajectories, and keep
those near the front.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.solvers.problem import Rung
from jaxbreak.storage.records import Errors, Screened

_ROUNDING = 1e-4  # float32 runs of a few hundred steps differ by about this much
_GAIN = 0.9  # a dearer rung must cut the error to this fraction to count
_WORK_MARGIN = 1.3  # `work` may misjudge the ratio of two costs by this much


def screen(
    families: Sequence[Sequence[Rung]],
    solve: Callable[[Rung], np.ndarray],
    true: np.ndarray,
    given_frames: int = 1,
    reference_error: float = 0.0,
) -> list[Screened]:
    """Try candidates from the least work upwards, leaving out those that cannot reach
    the front.

    The search ends once a rung agrees with the reference to rounding, or to half of the
    reference's own error.
    """
    enough = max(_ROUNDING, reference_error / 2 if np.isfinite(reference_error) else 0)
    queue = sorted(
        ((rung, i) for i, family in enumerate(families) for rung in family),
        key=lambda c: c[0].work or 0,
    )
    open_families = {i: _Family(given_frames) for i in range(len(families))}
    least = np.full(len(metrics.CASES), np.inf)
    screened = []
    for rung, i in queue:
        if i not in open_families:
            continue
        fields = solve(rung)
        errors = metrics.compare([(fields, true)])
        average, worst = _cases(metrics.per_trajectory(errors, given_frames))
        screened.append(
            Screened(
                rung=rung.name, work=rung.work, nrmse_avg=average, nrmse_worst=worst
            )
        )
        least = np.minimum(least, (average, worst))
        if rung.work is None:
            continue
        if least.max() < enough:
            break
        if (open_families[i].bound(rung.work, fields, errors) > _GAIN * least).all():
            del open_families[i]
    return screened


@dataclass
class _Family:
    """Bounds the error that a family can still reach, without assuming that error falls
    with work.

    If doubling the work moved a frame by d, further work moves it by less than 2d, so
    by the triangle inequality its error stays above the present one less 2d. Frame by
    frame, this also rules out a grid too coarse to stay finite.
    """

    given_frames: int
    # A solution with at most half the work of the next to be compared with it.
    anchor: np.ndarray | None = None
    anchor_work: float = 0.0

    def bound(self, work: float, fields: np.ndarray, errors: Errors) -> np.ndarray:
        if work < 2 * self.anchor_work:
            return np.zeros(len(metrics.CASES))
        anchor, self.anchor, self.anchor_work = self.anchor, fields, work
        if anchor is None:
            return np.zeros(len(metrics.CASES))
        with np.errstate(invalid="ignore"):
            margin = np.sqrt(errors.squared_error) - 2 * np.sqrt(
                metrics.compare([(anchor, fields)]).squared_error
            )
        certain = Errors(
            squared_error=np.where(margin > 0, margin**2, 0),
            squared_norm=errors.squared_norm,
        )
        return _cases(metrics.per_trajectory(certain, self.given_frames))


def near_front(screened: Sequence[Screened], trivial: np.ndarray) -> list[str]:
    """The rungs worth timing: those that beat `trivial`, the errors of repeating frame
    0, and no other rung outdoes.
    """
    kept: list[Screened] = []
    for candidate in sorted(screened, key=lambda s: (s.work or 0, s.nrmse_avg)):
        errors = np.array([candidate.nrmse_avg, candidate.nrmse_worst])
        if (errors < _cases(trivial)).any() and not any(
            _outdoes(other, candidate) for other in kept
        ):
            kept.append(candidate)
    return [candidate.rung for candidate in kept]


def _outdoes(cheap: Screened, dear: Screened) -> bool:
    """Whether `dear` is no real gain in accuracy, and either surely costs more or is
    far less accurate.
    """
    if cheap.work is None or dear.work is None:
        return False
    ratio = min(
        dear.nrmse_avg / (cheap.nrmse_avg or 1e-30),
        dear.nrmse_worst / (cheap.nrmse_worst or 1e-30),
    )
    surely_dearer = dear.work == cheap.work or dear.work >= _WORK_MARGIN * cheap.work
    return ratio > (_GAIN if surely_dearer else 2)


def _cases(errors: np.ndarray) -> np.ndarray:
    return np.array([metrics.summarise(errors, case) for case in metrics.CASES])
