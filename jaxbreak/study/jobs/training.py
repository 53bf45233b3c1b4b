"""The neural side: timing a step, training on a budget, and the trained model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxbreak.analysis.allocation import MOST_ON_DATA
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS
from jaxbreak.core.measurement import Training
from jaxbreak.core.plugins import plain
from jaxbreak.report import numbers
from jaxbreak.storage import records
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.setup import Configuration
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.training import checkpoint, trainer


@dataclass(frozen=True)
class TimeStep(Job[records.Seconds]):
    """An early estimate of a step, to refuse a budget that cannot pay for one."""

    configuration: Configuration

    kind, record = "step", records.Seconds

    def describe(self) -> str:
        return f"time a step of {self.configuration.model}"

    def estimate_s(self) -> float:
        return 5

    def settings(self) -> Any:
        return self.configuration.key

    def run(self) -> records.Seconds:
        spec = self.configuration.spec
        return records.Seconds(seconds=trainer.step_time(spec.begin(0)[0], spec.recipe))


@dataclass(frozen=True)
class Train(Job[records.Weights]):
    configuration: Configuration
    budget: float
    data_share: float | None
    n_train: int
    seed: int

    kind, record = "weights", records.Weights

    def describe(self) -> str:
        data = numbers.trajectories(self.n_train)
        return f"train {self.configuration.model} for {self.budget:g} s on {data}"

    def estimate_s(self) -> float:
        return 1.5 + self.budget

    def settings(self) -> Any:
        allocation = self.budget, self.data_share, self.n_train
        feeding = self.setup.study.given_frames, self.streams
        return self.configuration.key, allocation, self.seed, feeding

    @property
    def done(self) -> bool:
        if not super().done:
            return False
        return (self.folder.path / self.result().training.checkpoint).is_dir()

    @property
    def streams(self) -> bool:
        """Whether its data are too many to hold in memory."""
        data_bytes = self.n_train * self.setup.task.sample_bytes
        return data_bytes > 1e9 * self.setup.study.data_memory_gb

    def run(self) -> records.Weights:
        study, spec = self.setup.study, self.configuration.spec
        self.folder.forget(
            self.key
        )  # the record of a lost checkpoint must not outlive it
        surrogate, pretraining = spec.begin(self.seed)

        # Trajectories that differ in cost may be dearer than planned, and fewer fit.
        planned = self.data("train", self.n_train)
        costs = planned.costs()
        data = planned.first(max(1, int((costs <= MOST_ON_DATA * self.budget).sum())))
        data_s = float(costs[len(data) - 1])
        trained = trainer.train(
            surrogate,
            spec.recipe,
            data if self.streams else self._in_memory(data),
            self.budget - data_s,
            seed=self.seed,
            given_frames=study.given_frames,
            snapshots=checkpoint.Snapshots(
                self.scratch / "snapshots", study.checkpoint_every_s
            ),
        )
        training = Training(
            budget_s=self.budget,
            data_share=self.data_share,
            n_train=len(data),
            configuration=self.configuration.key,
            options=plain(spec.options),
            recipe=spec.recipe.model_dump(),
            seed=self.seed,
            data_s=data_s,
            noisy_data=data.crowded(),
            train_s=trained.seconds,
            steps=trained.steps,
            parameters=self.configuration.parameters,
            diverged=trained.diverged,
            checkpoint=f"checkpoints/{self.key}",
            pretraining=pretraining,
            train_devices=trained.devices,
            streamed=self.streams,
            resumed_s=trained.resumed_s,
        )
        path = self.folder.path / training.checkpoint
        return self.weights(training, checkpoint.save(path, trained.surrogate))

    def weights(
        self, training: Training, tensors: tuple[str, ...] = ()
    ) -> records.Weights:
        return records.Weights(
            training=training,
            model=self.configuration.name,
            layout=self.configuration.spec.layout,
            network=self.configuration.inference_key,
            tensors=tensors,
        )

    def _in_memory(self, data: Dataset) -> InMemory:
        names = FIELDS, *self.configuration.spec.layout.static
        return InMemory({name: data.read(name) for name in names})


@dataclass(frozen=True)
class ModelSubject:
    """The outcome of a finished `Train`, as a `measure.Subject`."""

    job: Train

    is_trained = True

    @property
    def title(self) -> str:
        return f"{self.job.configuration.model} as trained for {self.job.budget:g} s"

    def method(self) -> SurrogateMethod:
        job, weights = self.job, self._weights
        path = job.folder.path / weights.training.checkpoint
        untrained = job.configuration.spec.build(job.seed)
        return SurrogateMethod(checkpoint.load(path, untrained, weights.tensors))

    def outputs_key(self) -> Any:
        """Training again under the same key gives other weights, in another time."""
        return self.job.key, self._weights.training.train_s

    def work_key(self) -> Any:
        given_frames = self.job.setup.study.given_frames
        return self.job.configuration.inference_key, given_frames

    def guess_s(self) -> float:
        return 0.0

    @cached_property
    def _weights(self) -> records.Weights:
        return self.job.result()
