"""The units of work. A job is a value: its key hashes what determines it, and running it gives one record."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import jax
import numpy as np

from jaxbreak import devices, metric, records
from jaxbreak.fingerprint import fingerprint
from jaxbreak.folder import RunFolder
from jaxbreak.layout import MASK, Split
from jaxbreak.solvers import ladder
from jaxbreak.solvers.problem import Rung, seeds
from jaxbreak.store import Store
from jaxbreak.study import data
from jaxbreak.study.arena import Arena, Candidate
from jaxbreak.training import checkpoint, rollout, trainer

R = TypeVar("R", bound=records.Record)

_REFINED_TRAJECTORIES = 2


@dataclass(frozen=True)
class Job(ABC, Generic[R]):
    arena: Arena
    folder: RunFolder

    kind: ClassVar[str]
    record: ClassVar[type[records.Record]]

    @abstractmethod
    def run(self) -> R: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def estimate_s(self) -> float:
        """A guess at how long the job takes, for the progress bar alone."""

    def settings(self) -> Any:
        """What determines the record, besides the problem and the machine."""
        return None

    @cached_property
    def key(self) -> str:
        machine = devices.hardware(), devices.versions()["jaxlib"], self.arena.problem.toolchain()
        return f"{self.kind}-{fingerprint(self.arena.key, machine, self.settings())}"

    @property
    def done(self) -> bool:
        return self.folder.has(self.key)

    def result(self) -> R:
        return self.folder.read(self.key, self.record)  # type: ignore[return-value]

    @cached_property
    def source(self) -> data.Source:
        arena, generation = self.arena, TimeGeneration(self.arena, self.folder).result()
        return data.Source(arena.problem, arena.problem.reference, arena.study.data_seed, arena.key, generation)

    def group(self, split: Split) -> Path:
        return self.folder.path / "trajectories" / self.arena.key / split

    @cached_property
    def test_set(self) -> tuple[Store, Store]:
        """The test trajectories and their starts."""
        return self.source.fill_with_starts(self.group("test"), "test", self.arena.test_trajectories)

    def solver(self, rung: Rung) -> Callable[[slice, np.ndarray], np.ndarray]:
        """A rung's answers to rows of the test set."""
        return lambda rows, _: self.arena.problem.solve(rung, self.test_set[1].read(rows.start, rows.stop))

    def score(self, predict: Callable[[slice, np.ndarray], np.ndarray], truth: Store, count: int) -> records.Errors:
        aligned = self.arena.problem.aligned
        return metric.compare((aligned(predict(rows, true), true), true) for rows, true in truth.blocks(count))


@dataclass(frozen=True)
class TimeGeneration(Job[records.Generation]):
    kind, record = "generation", records.Generation

    def describe(self) -> str:
        return "time the reference solver"

    def estimate_s(self) -> float:
        return 8 + self.settings() * self.arena.problem.guess_s()

    def settings(self) -> Any:
        return self.arena.problem.timing_trajectories(self.arena.test_trajectories)

    def run(self) -> records.Generation:
        problem, count = self.arena.problem, self.settings()
        return data.time_generation(problem, problem.reference, seeds(self.arena.study.data_seed, "test", range(count)))


@dataclass(frozen=True)
class TimeStep(Job[records.StepTime]):
    candidate: Candidate

    kind, record = "step", records.StepTime

    def describe(self) -> str:
        return f"time a step of {self.candidate.model}"

    def estimate_s(self) -> float:
        return 5

    def settings(self) -> Any:
        return self.candidate.key

    def run(self) -> records.StepTime:
        blueprint = self.candidate.blueprint
        return records.StepTime(seconds=trainer.step_time(blueprint.begin(0)[0], blueprint.recipe))


@dataclass(frozen=True)
class Calibrate(Job[records.Calibration]):
    kind, record = "calibration", records.Calibration

    def describe(self) -> str:
        return f"solve {self.arena.test_trajectories} test trajectories"

    def estimate_s(self) -> float:
        return 2 + (self.arena.test_trajectories + 5 * _REFINED_TRAJECTORIES) * self.source.generation.seconds

    def settings(self) -> Any:
        return self.arena.test_trajectories, self.arena.problem.refined()

    def run(self) -> records.Calibration:
        problem, count, truth = self.arena.problem, self.arena.test_trajectories, self.test_set[0]
        few, finer = min(count, _REFINED_TRAJECTORIES), problem.refined()
        refined = self.score(self.solver(finer), truth, few) if finer else None
        return records.Calibration(
            reference=problem.reference.name,
            persistence=self.score(lambda _, true: np.broadcast_to(true[:, :1], true.shape), truth, count),
            refined=refined,
            snapshot=_snapshot(truth.read(0, 1)[0]),
            vorticity=_vorticity(truth),
        )


@dataclass(frozen=True)
class SearchLadder(Job[records.Search]):
    kind, record = "search", records.Search

    def describe(self) -> str:
        return "search for cheap rungs"

    def estimate_s(self) -> float:
        return 20 + 10 * self._count * self.source.generation.seconds

    def settings(self) -> Any:
        return self._count, self.arena.study.given_frames, self.arena.ladder_key, self.arena.problem.refined()

    def run(self) -> records.Search:
        problem, given = self.arena.problem, self.arena.study.given_frames
        true, starts = (store.read(0, self._count) for store in self.test_set)
        refined = Calibrate(self.arena, self.folder).result().refined
        floor = metric.per_trajectory(refined, given).mean() if refined else 0.0
        screened = ladder.screen(
            problem.families(), lambda rung: problem.aligned(problem.solve(rung, starts), true), true, given, floor
        )
        trivial = metric.per_trajectory(metric.compare([(np.broadcast_to(true[:, :1], true.shape), true)]), given)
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
        solve = self.source.generation.solve
        if solve.end_to_end:
            return self.arena.test_trajectories * (solve.end_to_end_s - (1 - share) * solve.seconds)
        return 1 + (self.arena.test_trajectories + 20) * share * solve.seconds

    def settings(self) -> Any:
        return self.name, self.arena.test_trajectories

    def run(self) -> records.MeasuredRung:
        problem, count, (truth, starts) = self.arena.problem, self.arena.test_trajectories, self.test_set
        rung = problem.rung(self.name)
        return records.MeasuredRung(
            name=self.name,
            errors=self.score(self.solver(rung), truth, count),
            timing=problem.time_solve(rung, starts.read(0, problem.timing_trajectories(count))),
        )


@dataclass(frozen=True)
class Train(Job[records.Run]):
    candidate: Candidate
    budget: float
    data_share: float | None
    n_train: int
    seed: int

    kind, record = "run", records.Run

    def describe(self) -> str:
        return f"train {self.candidate.model} for {self.budget:g} s on {self.n_train:,} trajectories"

    def estimate_s(self) -> float:
        return 1.5 + self.budget

    def settings(self) -> Any:
        study = self.arena.study
        scoring = self.arena.test_trajectories, study.validation_trajectories, study.given_frames
        return self.candidate.key, self.budget, self.data_share, self.n_train, self.seed, scoring

    def run(self) -> records.Run:
        study, blueprint, truth = self.arena.study, self.candidate.blueprint, self.test_set[0]
        given, (surrogate, pretraining) = study.given_frames, blueprint.begin(self.seed)

        training = self.source.fill(self.group("train"), "train", self.n_train)
        data_s = self.source.cost_s(training, self.n_train)
        trained = trainer.train(
            surrogate,
            blueprint.recipe,
            self.source.with_static(training, slice(0, self.n_train), training.read(0, self.n_train)),
            self.budget - data_s,
            seed=self.seed,
            given_frames=given,
        )
        saved = f"checkpoints/{self.key}"
        checkpoint.save(self.folder.path / saved, trained.surrogate)

        def score(fields: Store, count: int) -> records.Errors:
            def predict(rows: slice, true: np.ndarray) -> np.ndarray:
                return rollout.rollout(trained.surrogate, self.source.with_static(fields, rows, true).first(given))

            return self.score(predict, fields, count)

        validation = self.source.fill(self.group("validation"), "validation", study.validation_trajectories)
        first = self.source.with_static(truth, slice(0, 1), truth.read(0, 1)).first(given)
        return records.Run(
            budget_s=self.budget,
            data_share=self.data_share,
            n_train=self.n_train,
            candidate=self.candidate.key,
            options=data.plain(blueprint.options),
            recipe=blueprint.recipe.model_dump(),
            seed=self.seed,
            data_s=data_s,
            train_s=trained.seconds,
            steps=trained.steps,
            parameters=sum(leaf.size for leaf in jax.tree.leaves(trained.surrogate.params)),
            validation=score(validation, study.validation_trajectories),
            test=score(truth, self.arena.test_trajectories),
            inference=rollout.time_rollout(trained.surrogate, first),
            snapshot=_snapshot(rollout.rollout(trained.surrogate, first)[0]),
            checkpoint=saved,
            pretraining=pretraining,
        )


def _vorticity(truth: Store) -> np.ndarray | None:
    vorticity, mask = truth.beside("vorticity"), truth.beside(MASK)
    if not vorticity.exists():
        return None
    return np.where(mask.read(0, 1), _snapshot(vorticity.read(0, 1)[0][:, None]), np.nan)


def _snapshot(trajectory: np.ndarray) -> np.ndarray:
    """For the report: the first channel at the first, middle and last frames, and in 3D the middle slice of it."""
    picture = trajectory[[0, len(trajectory) // 2, -1], 0]
    return picture[..., picture.shape[-1] // 2] if picture.ndim == 4 else picture
