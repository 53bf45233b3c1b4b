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
from jaxbreak.layout import Trajectories
from jaxbreak.solvers import ladder
from jaxbreak.solvers.problem import Split, seeds
from jaxbreak.store import Store
from jaxbreak.study import data
from jaxbreak.study.arena import Arena, Candidate
from jaxbreak.training import checkpoint, rollout, trainer

R = TypeVar("R", bound=records.Record)

_SCREENING_TRAJECTORIES = 4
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
        machine = devices.hardware(), devices.versions()["jaxlib"]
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

    def score(self, predict: Callable[[slice, np.ndarray], np.ndarray], truth: Store, count: int) -> records.Errors:
        return metric.compare((predict(rows, true), true) for rows, true in truth.blocks(count))


@dataclass(frozen=True)
class TimeGeneration(Job[records.Generation]):
    kind, record = "generation", records.Generation

    def describe(self) -> str:
        return "time the reference solver"

    def estimate_s(self) -> float:
        return 8

    def run(self) -> records.Generation:
        problem = self.arena.problem
        count = problem.timing_trajectories(self.arena.test_trajectories)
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
        problem, count, (truth, starts) = self.arena.problem, self.arena.test_trajectories, self.test_set
        few, finer = min(count, _REFINED_TRAJECTORIES), problem.refined()
        refined = metric.compare([(problem.solve(finer, starts.read(0, few)), truth.read(0, few))]) if finer else None
        return records.Calibration(
            reference=problem.reference.name,
            persistence=self.score(lambda _, true: np.broadcast_to(true[:, :1], true.shape), truth, count),
            refined=refined,
            snapshot=_snapshot(truth.read(0, 1)[0]),
        )


@dataclass(frozen=True)
class SearchLadder(Job[records.Search]):
    kind, record = "search", records.Search

    def describe(self) -> str:
        return "search for cheap rungs"

    def estimate_s(self) -> float:
        return 20 + 50 * self.source.generation.seconds

    def settings(self) -> Any:
        return self._count, self.arena.study.given_frames, self.arena.ladder_key, self.arena.problem.refined()

    def run(self) -> records.Search:
        problem, given = self.arena.problem, self.arena.study.given_frames
        true, starts = (store.read(0, self._count) for store in self.test_set)
        refined = Calibrate(self.arena, self.folder).result().refined
        floor = metric.per_trajectory(refined, given).mean() if refined else 0.0
        screened = ladder.screen(problem.families(), lambda rung: problem.solve(rung, starts), true, given, floor)
        trivial = metric.per_trajectory(metric.compare([(np.broadcast_to(true[:, :1], true.shape), true)]), given)
        return records.Search(
            screened=tuple(screened),
            paper=tuple(rung.name for rung in problem.paper_rungs()),
            tuned=tuple(ladder.near_front(screened, trivial)),
        )

    @property
    def _count(self) -> int:
        return min(self.arena.test_trajectories, _SCREENING_TRAJECTORIES)


@dataclass(frozen=True)
class MeasureRung(Job[records.MeasuredRung]):
    name: str

    kind, record = "rung", records.MeasuredRung

    def describe(self) -> str:
        return f"measure rung {self.name}"

    def estimate_s(self) -> float:
        problem = self.arena.problem
        share = (problem.rung(self.name).work or 1) / (problem.reference.work or 1)
        return 1 + (self.arena.test_trajectories + 20) * share * self.source.generation.seconds

    def settings(self) -> Any:
        return self.name, self.arena.test_trajectories

    def run(self) -> records.MeasuredRung:
        problem, count, (truth, starts) = self.arena.problem, self.arena.test_trajectories, self.test_set
        rung = problem.rung(self.name)
        return records.MeasuredRung(
            name=self.name,
            errors=self.score(lambda rows, _: problem.solve(rung, starts.read(rows.start, rows.stop)), truth, count),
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

        # Stored trajectories are charged as if they were generated for this run.
        data_s = self.n_train * self.source.generation.seconds
        trained = trainer.train(
            surrogate,
            blueprint.recipe,
            Trajectories.of(self.source.fill(self.group("train"), "train", self.n_train).read(0, self.n_train)),
            self.budget - data_s,
            seed=self.seed,
            given_frames=given,
        )
        saved = f"checkpoints/{self.key}"
        checkpoint.save(self.folder.path / saved, trained.surrogate)

        def predict(_: Any, true: np.ndarray) -> np.ndarray:
            return rollout.rollout(trained.surrogate, Trajectories.of(true[:, :given]))

        validation = self.source.fill(self.group("validation"), "validation", study.validation_trajectories)
        first = truth.read(0, 1)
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
            validation=self.score(predict, validation, study.validation_trajectories),
            test=self.score(predict, truth, self.arena.test_trajectories),
            inference=rollout.time_rollout(trained.surrogate, Trajectories.of(first[:, :given])),
            snapshot=_snapshot(predict(None, first)[0]),
            checkpoint=saved,
            pretraining=pretraining,
        )


def _snapshot(trajectory: np.ndarray) -> np.ndarray:
    """For the report: the first channel at the first, middle and last frames, and in 3D the middle slice of it."""
    picture = trajectory[[0, len(trajectory) // 2, -1], 0]
    return picture[..., picture.shape[-1] // 2] if picture.ndim == 4 else picture
