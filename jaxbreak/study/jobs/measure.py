"""The jobs that measure any method: its errors, its cost, and costs in turns."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from jaxbreak.core import activity, metrics
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, Arrays, Split
from jaxbreak.core.measurement import Errors, Floats, Timing, Value
from jaxbreak.core.method import Method
from jaxbreak.report import numbers
from jaxbreak.storage import records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.job import TIMING_VERSION, Job, snapshot
from jaxbreak.study.setup import Setup
from jaxbreak.timing import clock, turns


class Subject(Protocol):
    """A method that a job can make when it needs it: a rung, or a model."""

    @property
    def title(self) -> str: ...

    @property
    def is_model(self) -> bool:
        """Whether the report shows a picture of its outputs."""

    @property
    def is_trained(self) -> bool:
        """Whether it is scored on validation data too."""

    def method(self) -> Method: ...

    def outputs_key(self) -> Any:
        """What determines its outputs."""

    def work_key(self) -> Any:
        """What determines its cost, unless its work depends on its inputs."""

    def guess_s(self) -> float:
        """A guess at the seconds of one solve, for the progress bar."""


class _Block(Value):
    """The scores of one block of samples.

    Attributes:
        numbers: The outputs that are one number for each sample, such as a program's
            times.
    """

    errors: Errors
    picture: Floats
    numbers: dict[str, Floats]


@dataclass(frozen=True)
class Score(Job[records.Score]):
    subject: Subject

    kind, record = "score", records.Score

    def describe(self) -> str:
        return f"score {self.subject.title}"

    def estimate_s(self) -> float:
        return 0.7 + self.setup.study.test_trajectories * self.subject.guess_s()

    def settings(self) -> Any:
        study = self.setup.study
        validation = study.validation_trajectories if self.subject.is_trained else None
        counts = study.test_trajectories, validation
        return self.subject.outputs_key(), *counts, *self.setup.scoring

    def run(self) -> records.Score:
        method, data = self.subject.method(), self.data("test")
        method.verify(data)
        first = self.setup.task.inputs(data, slice(0, 1))
        # Compile for `Time` meanwhile. Any error in that will recur there.
        with ThreadPoolExecutor(1) as idle_core:
            idle_core.submit(method.compile_ahead, first)
            test = self._blocks(method, "test")
        validation = None
        if self.subject.is_trained:
            blocks = self._blocks(method, "validation")
            validation = metrics.joined([block.errors for block in blocks])
        scalars = {
            name: np.concatenate([block.numbers[name] for block in test])
            for name in test[0].numbers
        }
        return records.Score(
            test=metrics.joined([block.errors for block in test]),
            validation=validation,
            snapshot=test[0].picture if self.subject.is_model else None,
            adaptive=method.adaptive,
            timing=method.recorded_timing(InMemory(scalars)),
        )

    def _blocks(self, method: Method, split: Split) -> list[_Block]:
        """Score a split in blocks, which are saved so that a stopped job can resume."""
        task, data, kept = self.setup.task, self.data(split), RunFolder(self.scratch)
        blocks = []
        for rows in task.blocks(len(data)):
            if kept.has(name := f"{split}-{rows.start}-{rows.stop}"):
                blocks.append(kept.read(name, _Block))
                continue
            activity.note(f"{rows.start:,} of {len(data):,} {split} samples")
            outputs = method(task.inputs(data, rows))
            block = _Block(
                errors=task.compare(outputs, data, rows),
                picture=snapshot(outputs[FIELDS][0]),
                numbers={n: x for n, x in outputs.items() if x.ndim == 1},
            )
            blocks.append(block)
            if len(data) > task.block_length:
                kept.write(name, block)
        return blocks


@dataclass(frozen=True)
class Time(Job[records.Cost]):
    """Time a method on its own.

    Unless it is adaptive, its cost does not depend on its weights, so the runs of a
    sweep share this job.
    """

    subject: Subject
    adaptive: bool

    kind, record = "cost", records.Cost

    def describe(self) -> str:
        return f"time {self.subject.title}"

    def estimate_s(self) -> float:
        return 1 + 20 * self.subject.guess_s()

    def settings(self) -> Any:
        subject, tests = self.subject, self.setup.study.test_trajectories
        work = (subject.outputs_key(), tests) if self.adaptive else subject.work_key()
        return TIMING_VERSION, work

    def run(self) -> records.Cost:
        method = self.subject.method()
        inputs = _inputs_to_time(self.setup, method, self.data("test"))
        return records.Cost(timing=method.time(inputs))


@dataclass(frozen=True)
class TimeInTurns(Job[records.Turns]):
    """Time again, in one process, all the methods whose costs are compared.

    Attributes:
        members: Each method with the timing that it had alone, by that record's key.
        most_rounds: By the same keys, a limit on the rounds of methods that decide no
            N*. At the smoke scale all get the fewest rounds.
    """

    members: Mapping[str, tuple[Subject, Timing]]
    most_rounds: Mapping[str, int] = field(default_factory=dict)

    kind, record = "turns", records.Turns

    def describe(self) -> str:
        return f"time {numbers.counted(len(self.members), 'method')} in turns"

    def estimate_s(self) -> float:
        return sum(
            turns.duration_s(timing.call_s or 1, self._rounds(key))
            for key, (_, timing) in self.members.items()
        )

    def settings(self) -> Any:
        return TIMING_VERSION, {key: self._rounds(key) for key in sorted(self.members)}

    def run(self) -> records.Turns:
        test, forms, sizes = self.data("test"), {}, {}
        for key, (subject, timing) in self.members.items():
            method = subject.method()
            inputs = _inputs_to_time(self.setup, method, test)
            sizes[key] = [timing.batch_size]
            if self._rounds(key) > turns.FEWEST_ROUNDS:
                sizes[key] += filter(None, [timing.runner_up_size, timing.third_size])
            forms[key] = [method.repeatable(inputs, size) for size in sizes[key]]
        timed = turns.in_turns(forms, most_rounds={k: self._rounds(k) for k in forms})
        timings = {}
        for key, (_, alone) in self.members.items():
            samples = timed.samples[key]
            changes = {
                "samples": tuple(samples.tolist()),
                "noisy": timed.unsteady or clock.scatter_widely(samples),
                "batch_size": sizes[key][timed.form[key]],
                "runner_up_size": None,
                "third_size": None,
                "in_turns": True,
            }
            timings[key] = alone.model_copy(update=changes)
        return records.Turns(timings=timings, pace=tuple(timed.pace))

    def _rounds(self, key: str) -> int:
        is_smoke = self.setup.study.scale == "smoke"
        return (
            turns.FEWEST_ROUNDS if is_smoke else self.most_rounds.get(key, turns.ROUNDS)
        )


def measuring(
    setup: Setup, folder: RunFolder, subjects: Iterable[Subject]
) -> list[Job[Any]]:
    """The jobs that score each method and then time it, unless scoring timed it too."""
    jobs: list[Job[Any]] = []
    for subject in subjects:
        jobs.append(score := Score(setup, folder, subject))
        scored = score.result() if score.done else None
        # Only a program, which starts afresh for each run, is timed as it is scored.
        if scored and not (scored.timing and scored.timing.end_to_end):
            jobs.append(Time(setup, folder, subject, scored.adaptive))
    return jobs


def _inputs_to_time(setup: Setup, method: Method, test: Dataset) -> Arrays:
    task = method.task or setup.task
    return task.inputs(test, slice(0, method.samples_to_time(len(test))))
