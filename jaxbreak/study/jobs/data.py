"""The jobs of the reference solver: its cost, the test set and the training data."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from jaxbreak.core import metrics
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import Diverged, cause, is_mistake
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.core.method import Compilations
from jaxbreak.core.task import ZERO
from jaxbreak.report import numbers
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import seeds
from jaxbreak.storage import records
from jaxbreak.study.jobs.job import Job

_REFINED_TRAJECTORIES = 2
_FIRST = slice(0, 1)


@dataclass(frozen=True)
class TimeGeneration(Job[records.Generation]):
    kind, record = "generation", records.Generation

    def describe(self) -> str:
        return "time the reference solver"

    def estimate_s(self) -> float:
        return 8 + self.setup.study.test_trajectories * self.setup.problem.guess_s()

    def settings(self) -> Any:
        rough = ["rough"] * self.setup.is_brief
        return self.timing_key, self.setup.study.test_trajectories, *rough

    def compilations(self) -> Compilations:
        setup = self.setup
        method = setup.problem.method(setup.ladder.reference)
        sampler = setup.problem.sampler()

        def both() -> None:
            count = method.samples_to_time(setup.study.test_trajectories)
            start = sampler(seeds(setup.study.data_seed, "test", range(count)))
            every = method.compilations({START: start})
            for one in every[:1] if setup.is_brief else every:
                one()

        return [] if setup.problem.available else [both]

    @property
    def done(self) -> bool:
        return super().done and self.price_s() is not None

    def run(self) -> records.Generation:
        generation = self.result() if self.folder.has(self.key) else self._measure()
        if self.price_s() is None:
            price = records.Seconds(
                seconds=generation.seconds,
                noisy=generation.noisy,
                is_rough=self.setup.is_brief,
            )
            self.folder.write(self.price_key, price)
        return generation

    def _measure(self) -> records.Generation:
        setup, study = self.setup, self.setup.study
        method = setup.problem.method(setup.ladder.reference)
        count = method.samples_to_time(study.test_trajectories)
        test = self.data("test", count)
        inputs = partial(setup.task.inputs, test, slice(0, count))
        time = method.rough_time if setup.is_brief else method.time
        solve = method.recorded_timing(test) or time(inputs())
        draw = setup.problem.sampler().time(
            seeds(study.data_seed, "test", range(count))
        )
        latency = method.latency(inputs()) if study.is_latency else None
        return records.Generation(solve=solve, draw=draw, latency=latency)


@dataclass(frozen=True)
class Calibrate(Job[records.Calibration]):
    """The errors of the free baselines, and of the reference against a finer run."""

    kind, record = "calibration", records.Calibration

    def describe(self) -> str:
        tests = self.setup.study.test_trajectories
        return f"solve {numbers.trajectories(tests, 'test')}"

    def estimate_s(self) -> float:
        scored = sum(self.setup.study.held_out)
        solves = self.unsolved("test", scored + 5 * _REFINED_TRAJECTORIES)
        return 2 + solves * (self.price_s() or 0)

    def settings(self) -> Any:
        study, finer = self.setup.study, self.setup.ladder.finer
        refined = finer and self.setup.rung_key(finer)
        return study.held_out, study.given_frames, refined, *self.setup.scoring

    def run(self) -> records.Calibration:
        task, test = self.setup.task, self.data("test")
        refined, failure = None, None
        if finer := self.setup.ladder.finer:
            few = test.first(_REFINED_TRAJECTORIES)
            try:
                refined = task.score(self.setup.problem.method(finer), few)
            except Exception as error:
                if is_mistake(error):
                    raise
                failure = cause(error)
        validation, given = self.data("validation"), task.given_frames
        free = task.baselines(validation)
        baselines = {name: task.score(solve, test) for name, solve in free.items()}
        metrics.require_defined(baselines[ZERO], given, "test")
        metrics.require_defined(task.score(free[ZERO], validation), given, "validation")
        return records.Calibration(
            baselines=baselines,
            refined=refined,
            refined_failure=failure,
            snapshot=task.snapshot({FIELDS: test.read(FIELDS, _FIRST)}, test, _FIRST),
            mesh=task.pictured(test),
            vorticity=task.vorticity(test) if task.layout.benchmark else None,
        )


@dataclass(frozen=True)
class PriceRung(Job[records.Seconds]):
    """Measure what budgets pay for a solve by a rung that makes training data."""

    rung: Rung

    kind, record, usual_s = "rung-price", records.Seconds, 2

    def describe(self) -> str:
        return f"price the trajectories of rung {self.rung.name}"

    def settings(self) -> Any:
        return self.setup.rung_key(self.rung)

    def run(self) -> records.Seconds:
        method = self.setup.problem.method(self.rung)
        timing = method.time(self.inputs_to_time(method))
        return records.Seconds(seconds=timing.seconds, noisy=timing.noisy)


@dataclass(frozen=True)
class Generate(Job[records.Record]):
    """Generate the data that a stage's training runs share, so they can run at once.

    A cheap rung that diverges ends it early. That is a finding, and no failure.

    Attributes:
        rung: The rung that solves the trajectories, if not the reference.
    """

    n_train: int
    rung: Rung | None = None

    kind, record = "data", records.Record

    def describe(self) -> str:
        by = f" at rung {self.rung.name}" if self.rung else ""
        return f"generate up to {numbers.trajectories(self.n_train, 'training')}{by}"

    def estimate_s(self) -> float:
        return 1 + self.lacking() * (self.each_s() or 0)

    def settings(self) -> Any:
        count, rung = self.n_train, self.rung
        return (count, self.setup.rung_key(rung)) if rung else count

    def lacking(self) -> int:
        return self.unsolved("train", self.n_train, self.rung)

    def each_s(self, with_start: bool = True) -> float | None:
        """The price of a trajectory, once it has been measured."""
        if self.rung is None:
            return self.price_s()
        solve = PriceRung(self.setup, self.folder, self.rung)
        generation = TimeGeneration(self.setup, self.folder)
        if not (solve.done and generation.done):
            return None
        draw = generation.result().draw
        return solve.result().seconds + (draw.seconds if draw and with_start else 0)

    def trajectories(self, with_start: bool = True) -> Dataset:
        rung = self.rung or self.setup.ladder.reference
        try:
            return self.solved_by(rung, "train", self.n_train, self.each_s(with_start))
        except Diverged as error:
            found = records.Divergence(sample=error.sample)
            self.folder.write(self._divergence_key, found)
            raise

    def diverged_on(self) -> int | None:
        """The first training sample on which any job has seen its rung diverge."""
        if not self.folder.has(key := self._divergence_key):
            return None
        return self.folder.read(key, records.Divergence).sample

    @property
    def _divergence_key(self) -> str:
        return self._key("divergence", self.rung and self.setup.rung_key(self.rung))

    def run(self) -> records.Record:
        with suppress(Diverged):
            self.trajectories()
        return records.Record()
