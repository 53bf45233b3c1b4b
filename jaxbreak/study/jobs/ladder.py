"""The classical side: the search for cheap rungs, and a rung as a thing to measure."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from jaxbreak.core import activity, metrics
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import CELLS, FIELDS, POINTS, START
from jaxbreak.core.method import Method
from jaxbreak.inverse.differentiable import Differentiable, of_rung
from jaxbreak.inverse.problem import InverseProblem
from jaxbreak.report import numbers
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import Ladder, Rung
from jaxbreak.storage import records
from jaxbreak.study.jobs.data import Calibrate
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.setup import Setup
from jaxbreak.timing import devices


@dataclass(frozen=True)
class SearchLadder(Job[records.RungSearch]):
    """Screen the candidates for the tuned ladder.

    Attributes:
        enough: The error to go down to, if that is less than usual.
    """

    enough: float | None = None

    kind, record = "search", records.RungSearch

    def describe(self) -> str:
        depth = f", down to an error of {self.enough:.1g}" if self.enough else ""
        return f"search for cheap rungs{depth}"

    def reaching(self, error: float) -> "SearchLadder":
        """This search, or a deeper one if it stopped short of this small an error."""
        if not (self.setup.ladder.stops_early and self.done):
            return self
        ended = self.result().enough or search.usual_end(self._reference_error())
        # The few trajectories that are screened may be easier than the test set.
        needed = max(error / 1.25, ended * 1e-7)
        if needed >= ended:
            return self
        return replace(self, enough=2.0 ** math.floor(math.log2(needed)))

    def ladder(self) -> Ladder:
        """The ladder as it was searched. It may use tensor cores if a model may."""
        found, models = self.result(), self.setup.configurations
        is_lowered = any(one.spec.recipe.precision != "float32" for one in models)
        may_split = (
            is_lowered or bool(self.setup.externals)
        ) and found.has_tensor_cores
        return self.setup.ladder.on_device(found.rates, may_split)

    def estimate_s(self) -> float:
        return search_duration_s(self.setup, self.solve_s())

    def settings(self) -> Any:
        setup, ladder = self.setup, self.setup.ladder
        # A candidate whose work is unknown is a user's own, and may compute anything.
        candidates = [
            (rung.name, None if rung.work else setup.rung_key(rung))
            for rung in ladder.candidates()
        ]
        finer = ladder.finer and setup.rung_key(ladder.finer)
        space = ladder.version, candidates, finer, *filter(None, [self.enough])
        return _screened_samples(setup), setup.study.given_frames, space, *setup.scoring

    def run(self) -> records.RungSearch:
        setup, given = self.setup, self.setup.task.given_frames
        calibration = Calibrate(setup, self.folder).result()
        samples = self.data("test").first(count := _screened_samples(setup))
        needed = {FIELDS, START, POINTS, CELLS, *setup.problem.layout.known}
        screening = search.Screening(
            replace(setup.task, is_itemised=False),
            InMemory({name: samples.read(name) for name in needed & {*samples.names}}),
            setup.problem.method,
            reference_error=self._reference_error(),
            delivered=setup.problem.delivered,
            enough=self.enough,
        )
        rates = () if setup.is_brief else setup.ladder.measured_rates()
        # A search in NumPy leaves a core to compile the rungs that are measured next.
        is_idle, ahead = setup.ladder.host_work and not devices.has_accelerator(), []
        for rung in setup.ladder.paper if is_idle else ():
            with suppress(Exception):  # its own job will fail too, and say why
                ahead += self.compilations_of(setup.problem.method(rung))[:1]
        with activity.meanwhile(ahead):
            setup.ladder.on_device(rates, may_split=False).search(screening)
        trivial = search.least_of(calibration.baselines.values(), given, count)
        tuned = search.near_front(screening.screened, trivial)
        return records.RungSearch(
            screened=tuple(screening.screened),
            tuned=(*tuned, *screening.failed),
            enough=screening.enough,
            rates=rates,
            has_tensor_cores=devices.has_tensor_cores(),
        )

    def _reference_error(self) -> float:
        refined = Calibrate(self.setup, self.folder).result().refined
        given = self.setup.task.given_frames
        return metrics.overall(refined, "avg", given) if refined else 0.0


@dataclass(frozen=True)
class ScreenRungs(Job[records.RungSearch]):
    """Screen candidates on the whole test set, before any is compiled and timed."""

    rungs: tuple[Rung, ...]

    kind, record, usual_s = "screening", records.RungSearch, 0.2

    def describe(self) -> str:
        return f"screen {numbers.counted(len(self.rungs), 'rung')} on the test set"

    def settings(self) -> Any:
        keys, study = [*map(self.setup.rung_key, self.rungs)], self.setup.study
        return keys, study.test_trajectories, study.given_frames, *self.setup.scoring

    def run(self) -> records.RungSearch:
        setup, test = self.setup, self.data("test")
        keys = setup.ladder, setup.problem.delivered, setup.task
        screened = search.on_host(self.rungs, test, *keys)
        return records.RungSearch(screened=tuple(screened), tuned=())


def search_duration_s(setup: Setup, solve_s: float) -> float:
    """A guess at how long the ladder search takes, from a reference solve's seconds."""
    return 10 + setup.ladder.effort * _screened_samples(setup) * solve_s


def _screened_samples(setup: Setup) -> int:
    tests = setup.study.test_trajectories
    return min(tests, 2 if tests <= 8 else 4)


@dataclass(frozen=True)
class RungSubject:
    """A rung as a `measure.Subject`."""

    setup: Setup
    rung: Rung
    reference_s: float

    is_model = is_trained = False

    @property
    def title(self) -> str:
        return f"rung {self.rung.name}"

    def method(self) -> Method:
        return self.setup.problem.method(self.rung)

    def differentiable(self, inverse: InverseProblem) -> Differentiable:
        return of_rung(inverse.forward, self.rung, inverse.unknown)

    def outputs_key(self) -> Any:
        return self.setup.rung_key(self.rung)

    work_key = outputs_key

    def guess_s(self) -> float:
        share = (self.rung.work or 1) / (self.setup.ladder.reference.work or 1)
        return share * self.reference_s
