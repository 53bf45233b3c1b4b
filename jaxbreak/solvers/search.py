"""The search for the tuned ladder: screen candidates, and keep those near the front."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from jaxbreak.core import activity, metrics, pareto
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError, SolverFailed
from jaxbreak.core.layout import FIELDS, Arrays
from jaxbreak.core.measurement import Errors
from jaxbreak.core.method import Method
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.ladder import FINE_STEP, Ladder, Rung, Screener
from jaxbreak.storage.records import Screened

_ROUNDING = 1e-4  # float32 runs of a few hundred steps differ by about this much
_GAIN = 0.9  # a slower rung must cut the error to this fraction to count
_SMALL_GAIN = 0.95  # and to this fraction for its neighbours to be tried
_AT_ONCE = 4  # candidates that `promising` screens together
_MOST_RUNGS = 30  # that are kept near the front


class Screening:
    """The `Screener` of one search.

    Args:
        samples: The first four test trajectories, or two if there are at most eight.
        method: The solver at a rung.
        reference_error: The reference's distance from a finer run of itself.
        delivered: Reduces whole solutions to the part that is scored.
        enough: The error to go down to. By default, that below which a rung cannot be
            told from the reference.
    """

    def __init__(
        self,
        task: TrajectoryTask,
        samples: Dataset,
        method: Callable[[Rung], Method],
        reference_error: float = 0.0,
        delivered: Callable[[Arrays], Arrays] = lambda outputs: outputs,
        enough: float | None = None,
    ) -> None:
        self._delivered = delivered
        self._task, self._samples, self._method = task, samples, method
        self._rows = slice(0, len(samples))
        self.inputs = task.inputs(samples, self._rows)
        self.given_frames = task.given_frames
        rounding, self.useless = self._off_by(_ROUNDING)[0], self._off_by(-1)
        self.enough = enough or usual_end(reference_error, rounding)
        self.least = np.full(len(metrics.CASES), np.inf)
        self.screened: list[Screened] = []
        self.failed: list[str] = []

    def solve(self, rung: Rung) -> tuple[Arrays, Errors] | None:
        try:
            return self._noted(rung, self._method(rung)(self.inputs))
        except Exception as error:
            if isinstance(error, InputError) and not isinstance(error, SolverFailed):
                raise
            self.failed.append(rung.name)  # its own job will fail too, and say why
            return None

    def note(self, rung: Rung, outputs: Arrays) -> tuple[Arrays, Errors]:
        return self._noted(rung, self._delivered(outputs))

    def first_sample_error(self, outputs: Arrays) -> float:
        errors = self._task.compare(
            self._delivered(outputs), self._samples, slice(0, 1)
        )
        return metrics.overall(errors, "avg", self.given_frames)

    def _off_by(self, share: float) -> np.ndarray:
        """The error of true solutions whose size is wrong by this share."""
        if self._task.error == "nrmse":
            return np.full(len(metrics.CASES), abs(share))
        fields = self._samples.read(FIELDS, self._rows) * (1 + share)
        errors = self._task.compare({FIELDS: fields}, self._samples, self._rows)
        return by_case(errors, self.given_frames)

    def _noted(self, rung: Rung, outputs: Arrays) -> tuple[Arrays, Errors]:
        errors = self._task.compare(outputs, self._samples, self._rows)
        self.screened.append(_screened(rung, errors, self.given_frames))
        self.least = np.minimum(self.least, _errors(self.screened[-1]))
        count, least = len(self.screened), self.least[0]
        activity.note(
            f"{count:,} tried, down to an error of {least:.2g}; at {rung.name}"
        )
        return outputs, errors


def on_host(
    rungs: Iterable[Rung],
    data: Dataset,
    ladder: Ladder,
    delivered: Callable[[Arrays], Arrays],
    task: TrajectoryTask,
) -> Iterator[Screened]:
    """The errors of those rungs that run in NumPy. A user's stepper may refuse."""

    def solve(rung: Rung, inputs: Arrays) -> Arrays:
        return delivered(ladder.on_host(rung, inputs))

    for rung in rungs:
        with suppress(Exception):
            errors = task.score(partial(solve, rung), data)
            yield _screened(rung, errors, task.given_frames)


def _screened(rung: Rung, errors: Errors, given_frames: int) -> Screened:
    mean, worst = by_case(errors, given_frames)
    return Screened(rung=rung.name, work=rung.work, nrmse_avg=mean, nrmse_worst=worst)


def usual_end(reference_error: float, rounding: float = _ROUNDING) -> float:
    """The error below which a rung cannot be told from the reference.

    That is half of the reference's own error, and at least float32's rounding.
    """
    return float(max(rounding, np.nan_to_num(reference_error, posinf=0) / 2))


def by_families(families: Sequence[Sequence[Rung]], screener: Screener) -> None:
    """Try candidates from the least work upwards, until one equals the reference.

    Args:
        families: The members of each converge to one solution as their work grows. A
            family is dropped once that solution cannot reach the front.
    """
    queue = [(rung, i) for i, family in enumerate(families) for rung in family]
    hopeful = {i: _Family(screener.given_frames) for i in range(len(families))}
    for rung, i in sorted(queue, key=lambda candidate: candidate[0].work or 0):
        if i not in hopeful or not (solved := screener.solve(rung)):
            continue
        if screener.least.max() < screener.enough:
            return
        outputs, errors = solved
        bound = hopeful[i].bound(rung.work or 0, outputs[FIELDS], errors)
        if (bound > _GAIN * np.minimum(screener.least, screener.useless)).all():
            del hopeful[i]


@dataclass
class _Family:
    """Bounds the error that a family can still reach, though error may rise with work.

    If doubling the work moved a frame by d, further work moves it by less than 2d, so
    by the triangle inequality its error stays above the present one less 2d. Frame by
    frame, this also rules out a grid too coarse to stay finite.
    """

    given_frames: int
    # A solution with at most half the work of the next to be compared with it.
    anchor: np.ndarray | None = None
    anchor_work: float = 0.0

    def bound(self, work: float, fields: np.ndarray, errors: Errors) -> np.ndarray:
        unknown = np.zeros(len(metrics.CASES))
        if work < 2 * self.anchor_work or errors.chosen is not None:
            return unknown
        anchor = self.anchor
        self.anchor, self.anchor_work = fields, work
        if anchor is None:
            return unknown
        moved = metrics.compare([(anchor, fields)]).squared_error
        with np.errstate(invalid="ignore"):
            margin = np.sqrt(errors.squared_error) - 2 * np.sqrt(moved)
        certain = Errors(
            squared_error=np.where(margin > 0, margin**2, 0),
            squared_norm=errors.squared_norm,
        )
        return by_case(certain, self.given_frames)


def by_neighbours(
    tried: Mapping[Rung, np.ndarray],
    neighbours: Callable[[Rung], Iterable[Rung]],
    screener: Screener,
    share: Callable[[Rung], float] = lambda rung: 0,
    promising: Callable[[list[Rung], Collection[Rung]], list[Rung]] | None = None,
) -> None:
    """Try the neighbours of each rung on the front, until the front no longer moves.

    Args:
        tried: The average and worst error of the rungs to start from.
        neighbours: The settings that differ little from a rung's.
        share: The fraction of an allowance that trying a rung uses up. Each factor of
            two in work has one allowance, so the slow end of a ladder gets tens of
            trials, not thousands.
        promising: Picks from a few candidates those that may improve on a front.
    """
    seen, front = set(tried), _front(tried, screener)
    untried: dict[Rung, list[Rung]] = {}
    spent: defaultdict[int, float] = defaultdict(float)
    while rung := next((r for r in front if untried.get(r) != []), None):
        if rung not in untried:
            is_enough = front[rung].max() < screener.enough
            limit = _work(rung) if is_enough else math.inf
            nearby = [other for other in neighbours(rung) if _work(other) < limit]
            untried[rung] = sorted(nearby, key=_work, reverse=True)
        batch: list[Rung] = []
        while untried[rung] and len(batch) < (_AT_ONCE if promising else 1):
            if (other := untried[rung].pop()) not in seen:
                seen.add(other)
                octave = math.frexp(_work(other))[1]
                spent[octave] += share(other)
                if spent[octave] <= 1:
                    batch.append(other)
        for other in promising(batch, front) if promising else batch:
            if solved := screener.solve(other):
                errors = by_case(solved[1], screener.given_frames)
                front = _front(front | {other: errors}, screener)


def _front(
    errors: Mapping[Rung, np.ndarray], screener: Screener
) -> dict[Rung, np.ndarray]:
    """The rungs that are clearly more accurate than every one with less work."""
    rungs = sorted(errors, key=lambda rung: (_work(rung), errors[rung][0]))
    floored = [np.maximum(errors[rung], screener.enough) for rung in rungs]
    kept = pareto.front(floored, _SMALL_GAIN, screener.useless)
    return {rungs[i]: errors[rungs[i]] for i in kept}


def least_of(methods: Iterable[Errors], given_frames: int, count: int) -> np.ndarray:
    """The least average and worst error of these methods on the first trajectories."""
    each = np.stack([metrics.per_trajectory(e, given_frames)[:count] for e in methods])
    return np.array([metrics.summarise(each, case).min() for case in metrics.CASES])


def near_front(screened: Sequence[Screened], trivial: np.ndarray) -> list[str]:
    """The candidates that beat a free baseline, and that no other outdoes.

    Of those that take almost the same work, only the most accurate are kept.

    Args:
        trivial: The least average and worst error of the free baselines.
    """
    useful = [s for s in screened if (_errors(s) < trivial).any()]
    ordered = sorted((s for s in useful if s.work), key=_by_work)
    step = FINE_STEP
    while len(kept := _best_of_each_step(ordered, step)) > _MOST_RUNGS:
        step *= 1.02
    return [s.rung for s in kept] + [s.rung for s in useful if not s.work]


def _best_of_each_step(ordered: Sequence[Screened], step: float) -> list[Screened]:
    """The most accurate candidate in each span of `step` times the work, if it gains.

    The one with the least worst-case error is kept too, if it clearly lowers that
    error.
    """
    kept: list[Screened] = []
    spans = groupby(
        ordered, lambda s: int(math.log(_work(s) / _work(ordered[0]), step))
    )
    for _, members in spans:
        span = list(members)
        for case in range(len(metrics.CASES)):
            best = min(span, key=lambda s: _errors(s)[case])
            least = min((_errors(s)[case] for s in kept), default=np.inf)
            if _errors(best)[case] < _GAIN * least and best not in kept:
                kept.append(best)
    return sorted(kept, key=_by_work)


def thinned(
    names: Sequence[str], screened: Sequence[Screened], step: float
) -> list[str]:
    """Thin the rungs out until their work differs by a factor of `step`."""
    known = {s.rung: s for s in screened if s.work}
    ordered = sorted((known[n] for n in names if n in known), key=lambda s: s.work or 0)
    kept: list[Screened] = []
    for candidate in ordered:
        last = kept[-1] if kept else None
        if last is None or (
            (candidate.work or 0) >= step * (last.work or 0)
            and candidate.nrmse_avg < last.nrmse_avg
        ):
            kept.append(candidate)
    return [s.rung for s in kept] + [name for name in names if name not in known]


def by_case(errors: Errors, given_frames: int) -> np.ndarray:
    """The average and the worst nRMSE."""
    return np.array([metrics.overall(errors, c, given_frames) for c in metrics.CASES])


def _work(candidate: Rung | Screened) -> float:
    return candidate.work or 0


def _errors(candidate: Screened) -> np.ndarray:
    return np.array([candidate.nrmse_avg, candidate.nrmse_worst])


def _by_work(candidate: Screened) -> tuple[float, float]:
    return _work(candidate), candidate.nrmse_avg
