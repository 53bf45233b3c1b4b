"""The jobs of the classical side: the test set, the ladder search, each rung, and the
training data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.core.layout import MASK, Split
from jaxbreak.report import numbers
from jaxbreak.solvers import ladder
from jaxbreak.storage import records, store
from jaxbreak.storage.store import Store
from jaxbreak.study.jobs.job import Job, snapshot

_REFINED_TRAJECTORIES = 2


@dataclass(frozen=True)
class Calibrate(Job[records.Calibration]):
    kind, record = "calibration", records.Calibration

    def describe(self) -> str:
        return f"solve {numbers.trajectories(self.arena.test_trajectories, 'test')}"

    def estimate_s(self) -> float:
        return (
            2
            + (self.arena.test_trajectories + 5 * _REFINED_TRAJECTORIES)
            * self.generation.seconds
        )

    def settings(self) -> Any:
        return self.arena.test_trajectories, self.arena.problem.refined()

    def run(self) -> records.Calibration:
        problem, count, truth = (
            self.arena.problem,
            self.arena.test_trajectories,
            self.test_set[0],
        )
        few, finer = min(count, _REFINED_TRAJECTORIES), problem.refined()
        refined = self.score(self.solver(finer), truth, few) if finer else None
        return records.Calibration(
            reference=problem.reference.name,
            persistence=self.score(lambda _, true: _frame_0(true), truth, count),
            refined=refined,
            snapshot=snapshot(truth.read(0, 1)[0]),
            vorticity=_vorticity(truth),
        )


@dataclass(frozen=True)
class SearchLadder(Job[records.Search]):
    kind, record = "search", records.Search

    def describe(self) -> str:
        return "search for cheap rungs"

    def estimate_s(self) -> float:
        return 20 + 10 * self._count * self.generation.seconds

    def settings(self) -> Any:
        return (
            self._count,
            self.arena.study.given_frames,
            self.arena.ladder_key,
            self.arena.problem.refined(),
        )

    def run(self) -> records.Search:
        problem, given = self.arena.problem, self.arena.study.given_frames
        true, starts = (array.read(0, self._count) for array in self.test_set)
        refined = Calibrate(self.arena, self.folder).result().refined
        floor = metrics.per_trajectory(refined, given).mean() if refined else 0.0
        screened = ladder.screen(
            problem.families(),
            lambda rung: problem.aligned(problem.solve(rung, starts), true),
            true,
            given,
            floor,
        )
        trivial = metrics.per_trajectory(
            metrics.compare([(_frame_0(true), true)]), given
        )
        return records.Search(
            screened=tuple(screened),
            paper=tuple(rung.name for rung in problem.paper_rungs()),
            tuned=tuple(ladder.near_front(screened, trivial)),
        )

    @property
    def _count(self) -> int:
        tests = self.arena.test_trajectories
        return min(tests, 2 if tests <= 8 else 4)


@dataclass(frozen=True)
class MeasureRung(Job[records.MeasuredRung]):
    name: str

    kind, record = "rung", records.MeasuredRung

    def describe(self) -> str:
        return f"measure rung {self.name}"

    def estimate_s(self) -> float:
        problem = self.arena.problem
        share = (problem.rung(self.name).work or 1) / (problem.reference.work or 1)
        solve = self.generation.solve
        if solve.end_to_end:
            return self.arena.test_trajectories * (
                solve.end_to_end_s - (1 - share) * solve.seconds
            )
        return 1 + (self.arena.test_trajectories + 20) * share * solve.seconds

    def settings(self) -> Any:
        return self.name, self.arena.test_trajectories

    def run(self) -> records.MeasuredRung:
        problem, count, (truth, starts) = (
            self.arena.problem,
            self.arena.test_trajectories,
            self.test_set,
        )
        rung = problem.rung(self.name)
        return records.MeasuredRung(
            name=self.name,
            errors=self.score(self.solver(rung), truth, count),
            timing=problem.time_solve(
                rung, starts.read(0, problem.timing_trajectories(count))
            ),
        )


@dataclass(frozen=True)
class Generate(Job[records.Record]):
    """The data that a stage's training runs share, so that those can run side by
    side.
    """

    n_train: int

    kind, record = "data", records.Record

    def describe(self) -> str:
        return f"generate up to {numbers.trajectories(self.n_train, 'training')}"

    def estimate_s(self) -> float:
        return 1 + self.lacking() * self.generation.seconds

    def settings(self) -> Any:
        return self.n_train, self.arena.study.validation_trajectories

    def lacking(self) -> int:
        return sum(
            store.lacking(self.group(split), count)
            for split, count in self._counts.items()
        )

    def run(self) -> records.Record:
        for split, count in self._counts.items():
            self.trajectories(split, count)
        return records.Record()

    @property
    def _counts(self) -> dict[Split, int]:
        return {
            "validation": self.arena.study.validation_trajectories,
            "train": self.n_train,
        }


def _frame_0(true: np.ndarray) -> np.ndarray:
    """Trajectories that only repeat their initial state."""
    return np.broadcast_to(true[:, :1], true.shape)


def _vorticity(truth: Store) -> np.ndarray | None:
    vorticity, mask = truth.beside("vorticity"), truth.beside(MASK)
    if not vorticity.exists():
        return None
    return np.where(mask.read(0, 1), snapshot(vorticity.read(0, 1)[0][:, None]), np.nan)
