"""The neural side: timing a step, training on a budget, and the trained model."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jaxbreak.core import metrics
from jaxbreak.core.dataset import Dataset, InMemory, WithSolved
from jaxbreak.core.layout import FIELDS, SOLVED
from jaxbreak.core.measurement import Training
from jaxbreak.core.method import Compilations
from jaxbreak.core.plugins import name_of, plain
from jaxbreak.report import numbers
from jaxbreak.storage import records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.data import Generate, PriceRung
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.measure import compilations_of
from jaxbreak.study.setup import Configuration, Setup
from jaxbreak.surrogates import known_answers
from jaxbreak.surrogates.surrogate import AfterSolver, Surrogate, SurrogateMethod
from jaxbreak.training import checkpoint, trainer

_CURVE_TRAJECTORIES = 8


@dataclass(frozen=True)
class TimeStep(Job[records.Seconds]):
    """Time a training step early, to refuse a budget that cannot pay for one."""

    configuration: Configuration

    kind, record = "step", records.Seconds

    def describe(self) -> str:
        return f"time a step of {self.configuration.model}"

    def estimate_s(self) -> float:
        return 5

    def settings(self) -> Any:
        return self.configuration.key

    def compilations(self) -> Compilations:
        return [partial(_compile_steps, self.configuration)]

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
        return f"train {self.configuration.title} for {self.budget:g} s on {data}"

    def estimate_s(self) -> float:
        data_s = self.n_train * price_s(self.setup, self.folder, self.configuration)
        return 1.5 + max(0, self.budget - data_s)

    def settings(self) -> Any:
        allocation = self.budget, self.data_share, self.n_train
        feeding = self.setup.study.given_frames, self.streams
        rungs = filter(None, [self.configuration.source, self.configuration.corrected])
        solvers = map(self.setup.rung_key, rungs)
        return self.configuration.key, allocation, self.seed, feeding, *solvers

    @property
    def code_key(self) -> Any:
        return self.configuration.key

    def compilations(self) -> Compilations:
        """Its steps, and the inference that its training curve needs."""
        untrained = Untrained(self.setup, self.configuration)
        steps = partial(_compile_steps, self.configuration)
        return [steps, *compilations_of(self, untrained, 1)]

    @property
    def done(self) -> bool:
        if not super().done:
            return False
        return (self.folder.path / self.result().training.checkpoint).is_dir()

    @property
    def streams(self) -> bool:
        """Whether its data are too large for memory, and so are read from disk."""
        data_bytes = self.n_train * self.setup.task.sample_bytes
        data_bytes *= 2 if self.configuration.corrected else 1
        return data_bytes > 1e9 * self.setup.study.data_memory_gb

    def run(self) -> records.Weights:
        study, spec = self.setup.study, self.configuration.spec
        # If the checkpoint was lost, its old record must go too.
        self.folder.forget(self.key)
        surrogate, pretraining = spec.begin(self.seed)

        # Where trajectories differ in cost, fewer than planned may fit the budget.
        costs = self._training_data(self.n_train).costs()
        data = self._training_data(
            max(1, int((costs <= self.setup.most_on_data * self.budget).sum()))
        )
        data_s = float(costs[len(data) - 1])
        trained = trainer.train(
            surrogate,
            spec.recipe,
            data if self.streams else self._in_memory(data),
            self.budget - data_s,
            seed=self.seed,
            given_frames=self.setup.task.given_frames,
            snapshots=checkpoint.Snapshots(
                self.scratch / "snapshots", study.checkpoint_every_s
            ),
            validate=self._validation_error,
        )
        training = Training(
            budget_s=self.budget,
            data_share=self.data_share,
            n_train=len(data),
            configuration=self.configuration.key,
            options=plain(spec.options),
            recipe=spec.recipe.model_dump(),
            form=spec.form.given,
            seed=self.seed,
            data_s=data_s,
            noisy_data=data.crowded() or self._has_noisy_price(),
            is_crowded=trained.is_crowded,
            train_s=trained.seconds,
            steps=trained.steps,
            parameters=self.configuration.parameters,
            diverged=trained.diverged,
            checkpoint=f"checkpoints/{self.key}",
            pretraining=pretraining,
            train_devices=trained.devices,
            streamed=self.streams,
            resumed_s=trained.resumed_s,
            curve=trained.curve,
        )
        path = self.folder.path / training.checkpoint
        record = self.weights(training, checkpoint.save(path, trained.surrogate))
        answers = known_answers.of(trained.surrogate) if spec.is_own_code else None
        return record.model_copy(update={"answers": answers})

    def weights(
        self, training: Training, tensors: tuple[str, ...] = ()
    ) -> records.Weights:
        entry, spec = self.setup.entry, self.configuration.spec
        problem = records.ProblemName(
            name=name_of(entry.name),
            scale=self.setup.study.scale,
            options=plain(entry.options),
            is_last_only=self.setup.problem.deliver == "last",
        )
        return records.Weights(
            training=training,
            model=self.configuration.name,
            layout=spec.layout,
            network=self.configuration.inference_key,
            tensors=tensors,
            problem=problem if spec.solver_key else None,
            solver=spec.solver_key,
            given_frames=self.setup.task.given_frames,
        )

    def _training_data(self, count: int) -> Dataset:
        setup, folder, configuration = self.setup, self.folder, self.configuration
        true = Generate(setup, folder, count, configuration.source).trajectories()
        if not configuration.corrected:
            return true
        cheap = Generate(setup, folder, count, configuration.corrected)
        return WithSolved(true, cheap.trajectories(with_start=False))

    def _has_noisy_price(self) -> bool:
        keys = [job.key for job in prices(self.setup, self.folder, self.configuration)]
        keys += [] if self.configuration.source else [self.price_key]
        known = filter(self.folder.has, keys)
        return any(self.folder.read(key, records.Seconds).noisy for key in known)

    def _in_memory(self, data: Dataset) -> InMemory:
        names = {FIELDS, SOLVED, *self.configuration.spec.layout.known}
        return InMemory({name: data.read(name) for name in names & set(data.names)})

    def _validation_error(self, surrogate: Surrogate) -> float:
        """The error for the training curve, on a few validation trajectories."""
        task = self.setup.task
        data = self.data("validation").first(_CURVE_TRAJECTORIES)
        errors = task.score(_method(self.setup, self.configuration, surrogate), data)
        return metrics.overall(errors, "avg", task.given_frames)


@dataclass(frozen=True)
class ModelSubject:
    """The outcome of a finished `Train`, as a `measure.Subject`."""

    job: Train

    is_model = is_trained = True

    @property
    def title(self) -> str:
        return f"{self.job.configuration.title} as trained for {self.job.budget:g} s"

    def method(self) -> SurrogateMethod:
        job, weights = self.job, self._weights
        path = job.folder.path / weights.training.checkpoint
        untrained = job.configuration.spec.build(job.seed)
        trained = checkpoint.load(path, untrained, weights.tensors)
        return _method(job.setup, job.configuration, trained)

    def outputs_key(self) -> Any:
        """The job's key and its training time, which tells one training from another.

        Training again under the same key gives other weights, and takes another time.
        """
        return self.job.key, self._weights.training.train_s

    def work_key(self) -> Any:
        return Untrained(self.job.setup, self.job.configuration).work_key()

    def guess_s(self) -> float:
        return 0.0

    @cached_property
    def _weights(self) -> records.Weights:
        return self.job.result()


@dataclass(frozen=True)
class Untrained:
    """A model with its initial weights, as a `measure.Subject` that is only timed."""

    setup: Setup
    configuration: Configuration

    is_model, is_trained = True, False

    @property
    def title(self) -> str:
        return self.configuration.title

    def method(self) -> SurrogateMethod:
        return _method(self.setup, self.configuration, self.configuration.spec.build(0))

    def work_key(self) -> Any:
        return self.configuration.inference_key, self.setup.study.given_frames

    outputs_key = work_key

    def guess_s(self) -> float:
        return 0.1


def prices(
    setup: Setup, folder: RunFolder, configuration: Configuration
) -> list[PriceRung]:
    """The jobs that time the rungs which make this configuration's training data."""
    rungs = filter(None, [configuration.source, configuration.corrected])
    return [PriceRung(setup, folder, rung) for rung in rungs]


def price_s(setup: Setup, folder: RunFolder, configuration: Configuration) -> float:
    """The cost of one training sample, or zero until that has been measured."""
    parts = [Generate(setup, folder, 1, configuration.source).each_s()]
    if rung := configuration.corrected:
        parts.append(Generate(setup, folder, 1, rung).each_s(with_start=False))
    return 0.0 if None in parts else sum(filter(None, parts))


def _compile_steps(configuration: Configuration) -> None:
    """Pretrained weights are left to the job, as they may be large."""
    if not (spec := configuration.spec).start:
        trainer.compile_steps(spec.build(0), spec.recipe)


def _method(
    setup: Setup, configuration: Configuration, surrogate: Surrogate
) -> SurrogateMethod:
    if rung := configuration.corrected:
        return AfterSolver(surrogate, setup.problem.method(rung))
    return SurrogateMethod(surrogate)
