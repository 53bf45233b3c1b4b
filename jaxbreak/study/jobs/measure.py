"""The jobs that measure any method: its errors, its cost, and costs in turns."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxbreak.core import activity, metrics
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import Split
from jaxbreak.core.measurement import Errors, Floats, Timing, Value
from jaxbreak.core.method import Call, Compilations, Method
from jaxbreak.report import numbers
from jaxbreak.storage import records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.job import Job
from jaxbreak.timing import clock, turns
from jaxbreak.timing.throughput import unless_out_of_memory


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
class ScoreMethod(Job[records.Score]):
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

    @property
    def code_key(self) -> Any:
        return self.subject.work_key()

    def compilations(self) -> Compilations:
        return self.compilations_of(self.subject.method())[:1]

    def run(self) -> records.Score:
        method, data = self.subject.method(), self.data("test")
        method.verify(data)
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
                picture=task.snapshot(outputs, data, rows),
                numbers={n: x for n, x in outputs.items() if np.isscalar(x[0])},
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

    Attributes:
        is_rough: Whether to leave out the search for the fastest batch size.
    """

    subject: Subject
    adaptive: bool
    is_rough: bool = False

    kind, record = "cost", records.Cost

    def describe(self) -> str:
        return f"time {self.subject.title}"

    def estimate_s(self) -> float:
        return (0.2 if self.is_rough else 1.5) + 20 * self.subject.guess_s()

    def settings(self) -> Any:
        subject, tests = self.subject, self.setup.study.test_trajectories
        work = (subject.outputs_key(), tests) if self.adaptive else subject.work_key()
        return self.timing_key, work, self.is_rough

    def compilations(self) -> Compilations:
        if self.setup.study.is_latency:
            method = self.subject.method()
            inputs = self.inputs_to_time(method)
            is_compiled = method.compilations(inputs)
            return [partial(method.alone, inputs)] if is_compiled else []
        if self.is_rough and not (self.adaptive or self.subject.is_model):
            return []  # it was scored at this size
        every = self.compilations_of(self.subject.method())
        return every[:1] if self.is_rough and not self.adaptive else every

    def run(self) -> records.Cost:
        method = self.subject.method()
        inputs = self.inputs_to_time(method)
        if self.setup.study.is_latency:
            return records.Cost(timing=method.latency(inputs, self.is_rough))
        time = method.rough_time if self.is_rough else method.time
        return records.Cost(timing=time(inputs))


class Entrant(NamedTuple):
    """A method in a race, with the timing that it had alone."""

    subject: Subject
    timing: Timing
    has_borrowed: bool = False  # whether another's search gave its runner-up size


@dataclass(frozen=True)
class Race(Job[records.Turns]):
    """Time again, in turns and in one process, the methods whose costs are compared.

    Attributes:
        entrants: By the key of the record whose timing each replaces.
        heats: The ratios that must be known. Other entrants get the fewest rounds.
        earlier: A finished race, to whose timings this one adds its new entrants.
    """

    entrants: Mapping[str, Entrant]
    heats: tuple[turns.Heat, ...]
    earlier: "Race | None" = None

    kind, record = "turns", records.Turns

    def describe(self) -> str:
        return f"time {numbers.counted(len(self.entrants), 'method')} in turns"

    def estimate_s(self) -> float:
        calls_s = (one.timing.call_s or 0 for one in self.entrants.values())
        return sum(12 * max(call_s, clock.SAMPLE_S) for call_s in calls_s)

    def settings(self) -> Any:
        earlier = (race.key for race in self.series[:-1])
        return self.timing_key, sorted(self.entrants), self._heats, *earlier

    @property
    def series(self) -> list["Race"]:
        return [*(self.earlier.series if self.earlier else ()), self]

    def after(self, earlier: "Race", due: Set[str]) -> "Race | None":
        """Only the heats with a match or one of `due` that `earlier` has not timed.

        The rivals that it has timed keep their costs. So only the first races
        again, at the same batch size, to put the newcomers on that clock.
        """
        timed, heats = earlier.result().timings, set[turns.Heat]()
        for first, *rivals in self.heats:
            if not {first, rivals[0], *due & {*rivals}} <= timed.keys():
                old = [key for key in rivals if key in timed]
                heats.add((first, *(key for key in rivals if key not in old[1:])))
        own = {key: self.entrants[key] for heat in sorted(heats) for key in heat}
        own |= {k: Entrant(own[k].subject, timed[k]) for k in own if k in timed}
        later = Race(self.setup, self.folder, own, (*sorted(heats),), earlier)
        return later if own else None

    def compilations(self) -> Compilations:
        """Only a batch size that a rung has borrowed is new to it."""
        new = [key for key, one in self.entrants.items() if one.has_borrowed]
        return [make for own in self._forms(new).values() for make in own.values()]

    def run(self) -> records.Turns:
        forms = self._forms(self.entrants)
        calls = {key: _fitting(own) for key, own in forms.items()}
        known = self.earlier.result().timings.keys() if self.earlier else set()
        timed, timings = turns.in_turns(calls, self._heats, known=known), {}
        for key, samples in timed.samples.items():
            _, alone, has_borrowed = self.entrants[key]
            timings[key] = alone.replace(
                is_rough=alone.is_rough and not has_borrowed,
                samples=tuple(samples.tolist()),
                noisy=timed.unsteady or clock.scatter_widely(samples),
                batch_size=list(forms[key])[timed.form[key]],
                runner_up_size=None,
                in_turns=True,
            )
        own = records.Turns(timings=timings, pace=tuple(timed.pace))
        return self.earlier.result().joined(own) if self.earlier else own

    @property
    def _heats(self) -> tuple[turns.Heat, ...]:
        return () if self.setup.is_brief else self.heats

    def _forms(self, keys: Iterable[str]) -> dict[str, dict[int, partial[Call]]]:
        """For each entrant, by batch size, a function that compiles its call."""
        test, forms = self.data("test"), {}
        for key in keys:
            subject, timing, _ = self.entrants[key]
            method = subject.method()
            inputs = self.inputs_to_time(method, test)
            if self.setup.study.is_latency:
                forms[key] = {timing.batch_size: partial(method.alone, inputs)}
                continue
            is_quick = turns.STOPPING.is_quick(timing.call_s)
            matters = is_quick and any(key in heat for heat in self._heats)
            sizes = filter(None, [timing.batch_size, matters and timing.runner_up_size])
            forms[key] = {n: partial(method.repeatable, inputs, n) for n in sizes}
        return forms


def _fitting(forms: Mapping[int, partial[Call]]) -> list[Call]:
    """The call at the first batch size, and those at the others that fit in memory."""
    first, *others = forms
    tried = (unless_out_of_memory(lambda n: forms[n](), size) for size in others)
    return [forms[first](), *filter(None, tried)]
