"""The samples that one run learns from, and what its budget is charged for them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxbreak.core.dataset import Dataset, InMemory, WithSolved
from jaxbreak.core.layout import FIELDS, SOLVED, Layout
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.data import Generate
from jaxbreak.study.setup import Configuration, Setup
from jaxbreak.surrogates.gp import multi_fidelity
from jaxbreak.timing import clock
from jaxbreak.training import fitting


@dataclass(frozen=True)
class TrainingSet:
    """Samples from one rung, of which the first may have the reference's answers too.

    Attributes:
        true: Those answers, by which all the samples are corrected.
        is_reference: Whether the rung is the reference itself.
    """

    layout: Layout
    solved: Dataset
    true: Dataset | None
    is_reference: bool

    @classmethod
    def within(
        cls,
        seconds: float,
        setup: Setup,
        folder: RunFolder,
        configuration: Configuration,
        count: int,
    ) -> "TrainingSet":
        """Up to `count` samples. Where they differ in cost, fewer may be affordable."""
        solved = Generate(setup, folder, count, configuration.source).trajectories()
        if rung := configuration.corrected:
            cheap = Generate(setup, folder, count, rung).trajectories(with_start=False)
            solved = WithSolved(solved, cheap)
        costs, true = solved.costs(), None
        if corrections := min(count, configuration.spec.form.corrections):
            true = Generate(setup, folder, corrections).trajectories()
            costs = costs + np.pad(true.costs(), (0, count - len(true)), "edge")
        count = max(1, int((costs <= seconds).sum()))
        layout, is_reference = configuration.spec.layout, not configuration.source
        return cls(
            layout, solved.first(count), true and true.first(count), is_reference
        )

    def prepared(self, streams: bool) -> tuple[Dataset, float]:
        """The data to train on, and the seconds of making and correcting them."""
        seconds = float(self.solved.costs()[-1])
        if not self.true:
            return self.solved if streams else self._read(self.solved), seconds
        cheap, true = self._read(self.solved), self._read(self.true)
        with clock.stopwatch() as watch:
            data = self._corrected(cheap, true)
            return data, seconds + float(self.true.costs()[-1]) + watch.read()

    def folds(self) -> Iterator[tuple[InMemory, InMemory]]:
        """Data to fit and samples to score, among those that the reference solved."""
        if not (self.true or self.is_reference):
            return
        solved = self._read(self.solved)
        true = self._read(self.true) if self.true else solved
        for rows in fitting.folds(len(true)):
            rest = fitting.without(solved, rows)
            if self.true:
                rest = self._corrected(rest, fitting.without(true, rows))
            yield rest, fitting.rows_of(true, rows)

    def _corrected(self, cheap: InMemory, true: InMemory) -> InMemory:
        arrays = multi_fidelity.corrected(self.layout, cheap.arrays, true.read(FIELDS))
        return InMemory(arrays)

    def _read(self, data: Dataset) -> InMemory:
        names = {FIELDS, SOLVED, *self.layout.known} & set(data.names)
        return InMemory({name: data.read(name) for name in names})
