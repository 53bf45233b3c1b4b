"""The samples that one run learns from, and what its budget is charged for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxbreak.core import metrics
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, REDRAWN, SOLVED, START, Layout
from jaxbreak.core.measurement import Errors
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.surrogates.gp import multi_fidelity
from jaxbreak.surrogates.mesh import samples
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing import clock
from jaxbreak.training import fitting


@dataclass(frozen=True)
class TrainingSet:
    """Samples from one rung, of which the first may have the reference's answers too.

    Attributes:
        true: Those answers, by which all the samples are corrected.
    """

    layout: Layout
    task: TrajectoryTask
    solved: Dataset
    true: Dataset | None
    is_on_meshes: bool

    def within(self, seconds: float) -> "TrainingSet":
        """The first samples, as many as these seconds pay for."""
        costs, solved, true = self.solved.costs(), self.solved, self.true
        if true:
            costs = costs + np.pad(true.costs(), (0, len(solved) - len(true)), "edge")
        count = max(1, int((costs <= seconds).sum()))
        if true and REDRAWN in true.names:  # a stand-in has no counterpart
            is_redrawn = true.read(REDRAWN) | solved.first(len(true)).read(REDRAWN)
            true = true.first(int(np.append(is_redrawn, True).argmax()))
        return replace(
            self, solved=solved.first(count), true=true and true.first(count)
        )

    @property
    def redrawn(self) -> int:
        has_any = REDRAWN in self.solved.names
        return int(self.solved.read(REDRAWN).sum()) if has_any else 0

    def prepared(self, streams: bool) -> tuple[Dataset, float]:
        """The data to train on, and the seconds of making and correcting them."""
        seconds = float(self.solved.costs()[-1])
        if not self.true:
            return self.solved if streams else self._read(self.solved), seconds
        cheap, true = self._read(self.solved), self._read(self.true)
        with fitting.one_thread(), clock.stopwatch() as watch:
            data = self._corrected(cheap, true)
            return data, seconds + float(self.true.costs()[-1]) + watch.read()

    def cross_validated(
        self, untrained: Surrogate, score: Callable[[Surrogate, Dataset], Errors]
    ) -> Errors | None:
        """Each sample's errors by a fit without it, unless there are too few."""
        given = self.task.given_frames
        with fitting.one_thread():
            errors = [
                score(fitting.fitted(untrained, rest, given), held_out)
                for rest, held_out in self.folds()
            ]
        return metrics.joined(errors) if errors else None

    def folds(self) -> Iterator[tuple[InMemory, InMemory]]:
        """Data to fit and samples to score, which are the reference's if it has any."""
        solved = self._read(self.solved)
        true = self._read(self.true) if self.true else solved
        for rows in fitting.folds(len(true)):
            rest = fitting.without(solved, rows)
            if self.true:
                rest = self._corrected(rest, fitting.without(true, rows))
            yield rest, self._scored(true, rows)

    def seen(self, data: Dataset, count: int) -> Dataset:
        """The first of the samples that were trained on, as they can be scored."""
        return self._scored(data, np.arange(min(count, len(self.true or data))))

    def _scored(self, data: Dataset, rows: np.ndarray) -> InMemory:
        """On meshes those are the solutions, and not what a model was shown of them."""
        if self.is_on_meshes:
            data = self.true or self.solved
        return InMemory(data.request(dict.fromkeys({*data.names} - {START}, rows))())

    def _corrected(self, cheap: InMemory, true: InMemory) -> InMemory:
        arrays = multi_fidelity.corrected(self.layout, cheap.arrays, true.read(FIELDS))
        return InMemory(arrays)

    def _read(self, data: Dataset) -> InMemory:
        if self.is_on_meshes:
            return samples.for_training(self.layout, self.task, data)
        names = {FIELDS, SOLVED, *self.layout.known} & set(data.names)
        return InMemory({name: data.read(name) for name in names})
