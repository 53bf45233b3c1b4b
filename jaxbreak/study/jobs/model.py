"""The jobs of the neural side: timing a step, and training under a budget."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxbreak.analysis.allocation import MOST_ON_DATA
from jaxbreak.core.layout import Trajectories
from jaxbreak.core.plugins import plain
from jaxbreak.report import numbers
from jaxbreak.storage import records
from jaxbreak.storage.store import Store
from jaxbreak.study.arena import Candidate
from jaxbreak.study.jobs.job import Job, snapshot
from jaxbreak.training import checkpoint, rollout, trainer
from jaxbreak.training.batches import Streamed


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
        return records.StepTime(
            seconds=trainer.step_time(blueprint.begin(0)[0], blueprint.recipe)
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
        return (
            f"train {self.candidate.model} for {self.budget:g} s on "
            f"{numbers.trajectories(self.n_train)}"
        )

    def estimate_s(self) -> float:
        return 1.5 + self.budget

    def settings(self) -> Any:
        study = self.arena.study
        scoring = (
            self.arena.test_trajectories,
            study.validation_trajectories,
            study.given_frames,
        )
        return (
            self.candidate.key,
            self.budget,
            self.data_share,
            self.n_train,
            self.seed,
            scoring,
            self._streams,
        )

    def run(self) -> records.Run:
        study, blueprint, truth = (
            self.arena.study,
            self.candidate.blueprint,
            self.test_set[0],
        )
        given, (surrogate, pretraining) = study.given_frames, blueprint.begin(self.seed)

        training = self.trajectories("train", self.n_train)
        n_train, data_s, noisy_data = self.source.charge(
            training, self.n_train, MOST_ON_DATA * self.budget
        )
        trained = trainer.train(
            surrogate,
            blueprint.recipe,
            Streamed(training, blueprint.layout.static, n_train)
            if self._streams
            else self._loaded(training, n_train),
            self.budget - data_s,
            seed=self.seed,
            given_frames=given,
            snapshots=checkpoint.Snapshots(
                self.scratch / "snapshots", study.checkpoint_every_s
            ),
        )
        saved = f"checkpoints/{self.key}"
        checkpoint.save(self.folder.path / saved, trained.surrogate)

        def score(fields: Store, count: int) -> records.Errors:
            def predict(rows: slice, true: np.ndarray) -> np.ndarray:
                return rollout.rollout(
                    trained.surrogate,
                    self.source.with_static(fields, rows, true).first(given),
                )

            return self.score(predict, fields, count)

        validation = self.trajectories("validation", study.validation_trajectories)
        first = self.source.with_static(truth, slice(0, 1), truth.read(0, 1)).first(
            given
        )
        return records.Run(
            budget_s=self.budget,
            data_share=self.data_share,
            n_train=n_train,
            candidate=self.candidate.key,
            options=plain(blueprint.options),
            recipe=blueprint.recipe.model_dump(),
            seed=self.seed,
            data_s=data_s,
            noisy_data=noisy_data,
            train_s=trained.seconds,
            steps=trained.steps,
            parameters=sum(
                leaf.size for leaf in jax.tree.leaves(trained.surrogate.params)
            ),
            validation=score(validation, study.validation_trajectories),
            test=score(truth, self.arena.test_trajectories),
            inference=rollout.time_rollout(trained.surrogate, first),
            snapshot=snapshot(rollout.rollout(trained.surrogate, first)[0]),
            checkpoint=saved,
            pretraining=pretraining,
            train_devices=trained.devices,
            streamed=self._streams,
            resumed_s=trained.resumed_s,
        )

    @property
    def _streams(self) -> bool:
        return (
            self.n_train * self.arena.problem.layout.nbytes
            > 1e9 * self.arena.study.data_memory_gb
        )

    def _loaded(self, training: Store, count: int) -> Trajectories:
        return self.source.with_static(
            training, slice(0, count), training.read(0, count)
        )
