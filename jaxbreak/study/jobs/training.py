"""The neural side: timing a step, training on a budget, and the trained model."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jaxbreak.core import metrics
from jaxbreak.core.dataset import Dataset, WithSolved
from jaxbreak.core.measurement import Errors, Training
from jaxbreak.core.method import Compilations, Method
from jaxbreak.core.plugins import name_of, plain
from jaxbreak.inverse import differentiable
from jaxbreak.inverse.differentiable import Differentiable
from jaxbreak.inverse.problem import InverseProblem
from jaxbreak.report import numbers
from jaxbreak.storage import records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.identity import digest
from jaxbreak.study.jobs.data import Generate, PriceRung
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.setup import Configuration, Setup
from jaxbreak.surrogates import known_answers
from jaxbreak.surrogates.mesh.method import of_surrogate
from jaxbreak.surrogates.surrogate import AfterSolver, Surrogate, SurrogateMethod
from jaxbreak.training import checkpoint, fitting, trainer
from jaxbreak.training.training_set import TrainingSet

_CURVE_TRAJECTORIES = 8


@dataclass(frozen=True)
class TimeStep(Job[records.Seconds]):
    """Time a training step early, to refuse a budget that cannot pay for one."""

    configuration: Configuration

    kind, record, usual_s = "step", records.Seconds, 5

    def describe(self) -> str:
        return f"time a step of {self.configuration.model}"

    def settings(self) -> Any:
        return self.configuration.key

    def compilations(self) -> Compilations:
        return [partial(_compile_steps, self.configuration)]

    def run(self) -> records.Seconds:
        if (spec := self.configuration.spec).capacity:  # it takes no steps
            return records.Seconds(seconds=0)
        return records.Seconds(seconds=trainer.step_time(spec.begin(0)[0], spec.recipe))


@dataclass(frozen=True)
class Train(Job[records.ModelRecord]):
    configuration: Configuration
    budget: float
    data_share: float | None
    n_train: int
    seed: int

    kind, record = "weights", records.ModelRecord

    def describe(self) -> str:
        data = numbers.trajectories(self.n_train)
        return f"train {self.configuration.title} for {self.budget:g} s on {data}"

    def estimate_s(self) -> float:
        if self.configuration.spec.capacity:
            return 1.5
        data_s = self.n_train * price_s(self.setup, self.folder, self.configuration)
        return 1.5 + max(0, self.budget - data_s)

    def settings(self) -> Any:
        allocation = self.budget, self.data_share, self.n_train
        feeding = self.setup.study.given_frames, self.streams
        solvers = map(self.setup.rung_key, self.configuration.rungs)
        spec = self.configuration.spec
        asked = self.setup.problem.scoring() if spec.layout.is_quantity else ()
        # A fit is cheap, and its record holds its cross-validated errors.
        more = *solvers, *(self.setup.scoring if spec.capacity else asked)
        return self.configuration.key, allocation, self.seed, feeding, *more

    @property
    def code_key(self) -> Any:
        return self.configuration.key

    def compilations(self) -> Compilations:
        """Its steps, and the inference that its training curve needs."""
        steps = partial(_compile_steps, self.configuration)
        return [steps, *self.compilations_of(self.untrained.method())[:1]]

    @property
    def untrained(self) -> "Untrained":
        return Untrained(self.setup, self.configuration)

    @property
    def done(self) -> bool:
        if not super().done:
            return False
        return (self.folder.path / self.result().training.checkpoint).is_dir()

    @property
    def streams(self) -> bool:
        """Whether its data are too large for memory, and so are read from disk."""
        if self.setup.problem.layout.mesh:  # only a small part of them is held
            return False
        data_bytes = self.n_train * self.setup.task.sample_bytes
        data_bytes *= 2 if self.configuration.corrected else 1
        return data_bytes > 1e9 * self.setup.study.data_memory_gb

    def run(self) -> records.ModelRecord:
        spec = self.configuration.spec
        # If the checkpoint was lost, its old record must go too.
        self.folder.forget(self.key)
        surrogate, pretraining = spec.begin(self.seed)

        samples = self._samples().within(self.setup.most_on_data * self.budget)
        data, data_s = samples.prepared(self.streams)
        trained = self._trained(surrogate, data, self.budget - data_s)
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
            noisy_data=samples.solved.crowded() or self._has_noisy_price(),
            redrawn=samples.redrawn,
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
        if spec.is_own_code:
            record = record.replace(answers=known_answers.of(trained.surrogate))
        if spec.capacity:
            is_cheap = fitting.FOLDS * trained.seconds < max(1, data_s)
            folds = (
                samples.cross_validated(surrogate, self._errors) if is_cheap else None
            )
            return record.replace(cross_validated=folds)
        if not self.configuration.choice or self.configuration.corrected:
            return record
        # A search asks whether it needs more data.
        seen = samples.seen(data, self.setup.study.validation_trajectories)
        errors = self._errors(trained.surrogate, seen)
        return record.replace(
            on_training_data=errors, scoring=digest(self.setup.scoring)
        )

    def errors_on_training_data(self) -> Errors | None:
        """None if it was trained for another error, or for another quantity."""
        record = self.result()
        is_alike = record.scoring == digest(self.setup.scoring)
        return record.on_training_data if is_alike else None

    def weights(
        self, training: Training, tensors: tuple[str, ...] = ()
    ) -> records.ModelRecord:
        entry, spec = self.setup.entry, self.configuration.spec
        problem = records.ProblemName(
            name=name_of(entry.name),
            scale=self.setup.study.scale,
            options=plain(entry.options),
            is_last_only=self.setup.problem.deliver == "last",
        )
        return records.ModelRecord(
            training=training,
            model=self.configuration.name,
            layout=spec.layout,
            network=self.configuration.inference_key,
            tensors=tensors,
            problem=problem if spec.solver_key or spec.form.mesh else None,
            solver=spec.solver_key,
            given_frames=self.setup.task.given_frames,
        )

    def _samples(self) -> TrainingSet:
        one, generate = self.configuration, partial(Generate, self.setup, self.folder)
        solved = generate(self.n_train, one.source).trajectories()
        if one.corrected:
            cheap = generate(self.n_train, one.corrected).trajectories(with_start=False)
            solved = WithSolved(solved, cheap)
        corrections = min(self.n_train, one.spec.form.corrections)
        true = generate(corrections).trajectories() if corrections else None
        is_on_meshes = bool(self.setup.problem.layout.mesh)
        return TrainingSet(one.spec.layout, self.setup.task, solved, true, is_on_meshes)

    def _trained(
        self, surrogate: Surrogate, data: Dataset, seconds: float
    ) -> trainer.Trained:
        spec, given = self.configuration.spec, self.setup.task.given_frames
        if spec.capacity:
            return fitting.fit(surrogate, data, given)
        every_s = self.setup.study.checkpoint_every_s
        step = TimeStep(self.setup, self.folder, self.configuration)
        return trainer.train(
            surrogate,
            spec.recipe,
            data,
            seconds,
            seed=self.seed,
            given_frames=given,
            step_s=step.result().seconds if step.done else None,
            snapshots=checkpoint.Snapshots(self.scratch / "snapshots", every_s),
            validate=self._validation_error,
        )

    def _has_noisy_price(self) -> bool:
        keys = [job.key for job in prices(self.setup, self.folder, self.configuration)]
        keys += [] if self.configuration.source else [self.price_key]
        known = filter(self.folder.has, keys)
        return any(self.folder.read(key, records.Seconds).noisy for key in known)

    def _validation_error(self, surrogate: Surrogate) -> float:
        """The error for the training curve, on a few validation trajectories."""
        data = self.data("validation").first(_CURVE_TRAJECTORIES)
        given = self.setup.task.given_frames
        return metrics.overall(self._errors(surrogate, data), "avg", given)

    def _errors(self, surrogate: Surrogate, data: Dataset) -> Errors:
        return self.setup.task.score(self.untrained.method(surrogate), data)


@dataclass(frozen=True)
class ModelSubject:
    """The outcome of a finished `Train`, as a `measure.Subject`."""

    job: Train

    is_model = is_trained = True

    @property
    def title(self) -> str:
        return f"{self.job.configuration.title} as trained for {self.job.budget:g} s"

    def method(self) -> Method:
        return self.job.untrained.method(self._surrogate())

    def differentiable(self, inverse: InverseProblem) -> Differentiable:
        method = self.job.untrained.on_arrays(self._surrogate())
        return differentiable.of_surrogate(method, inverse.unknown)

    def _surrogate(self) -> Surrogate:
        job, weights = self.job, self._weights
        path = job.folder.path / weights.training.checkpoint
        untrained = job.configuration.spec.build(job.seed)
        return checkpoint.load(path, untrained, weights.tensors)

    def outputs_key(self) -> Any:
        """The job's key and its training time, which tells one training from another.

        Training again under the same key gives other weights, and takes another time.
        """
        return self.job.key, self._weights.training.train_s

    def work_key(self) -> Any:
        return self.job.untrained.work_key()

    def guess_s(self) -> float:
        return 0.0

    @cached_property
    def _weights(self) -> records.ModelRecord:
        return self.job.result()


@dataclass(frozen=True)
class Untrained:
    """A model with its initial weights, as a `measure.Subject` that is only timed.

    `method` also wraps a trained surrogate, so that both are timed alike.
    """

    setup: Setup
    configuration: Configuration

    is_model, is_trained = True, False

    @property
    def title(self) -> str:
        return self.configuration.title

    def method(self, trained: Surrogate | None = None) -> Method:
        problem, ladder = self.setup.problem, self.setup.ladder
        spec = self.configuration.spec
        method = self.on_arrays(spec.build(0) if trained is None else trained)
        if not problem.layout.mesh:
            return method
        rung = ladder.rung(spec.form.mesh or ladder.reference.name)
        return of_surrogate(method, problem.mesher(rung))

    def on_arrays(self, surrogate: Surrogate) -> SurrogateMethod:
        """The method without any meshing."""
        if rung := self.configuration.corrected:
            return AfterSolver(surrogate, self.setup.problem.method(rung))
        return SurrogateMethod(surrogate)

    def work_key(self) -> Any:
        mesh = filter(None, [self.configuration.spec.form.mesh])
        return self.configuration.inference_key, self.setup.study.given_frames, *mesh

    outputs_key = work_key

    def guess_s(self) -> float:
        return 0.1


def prices(
    setup: Setup, folder: RunFolder, configuration: Configuration
) -> list[PriceRung]:
    """The jobs that time the rungs which make this configuration's training data."""
    return [PriceRung(setup, folder, rung) for rung in configuration.rungs]


def price_s(setup: Setup, folder: RunFolder, configuration: Configuration) -> float:
    """The cost of one training sample, or zero until that has been measured."""
    parts = [Generate(setup, folder, 1, configuration.source).each_s()]
    if rung := configuration.corrected:
        parts.append(Generate(setup, folder, 1, rung).each_s(with_start=False))
    return 0.0 if None in parts else sum(filter(None, parts))


def _compile_steps(configuration: Configuration) -> None:
    """Pretrained weights are left to the job, as they may be large."""
    if not ((spec := configuration.spec).start or spec.capacity):
        trainer.compile_steps(spec.build(0), spec.recipe)
