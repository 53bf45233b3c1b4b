"""Solvers of other kinds against each periodic ladder, at equal average error.

A challenger is screened around every rung on the front. Its most promising settings
are timed in turns with the cheapest rungs that are as accurate, and the table has the
largest ratio of the ladder's cost to the challenger's. Above 1, the challenger wins.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.challengers import CHALLENGERS, Challenger
from benchmarks.side_by_side import header, row
from jaxbreak.core import metrics
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import START, Arrays
from jaxbreak.core.method import Call
from jaxbreak.solvers import search
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import moves
from jaxbreak.solvers.spectral.equations import GrayScott
from jaxbreak.solvers.spectral.fidelity import Fidelity
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.solvers.spectral.solver import SpectralSolver
from jaxbreak.solvers.spectral.work import work
from jaxbreak.storage.records import Screened
from jaxbreak.timing import throughput, turns

PROBLEMS: dict[str, tuple[str, dict[str, Any]]] = {
    "`ks_1d`": ("ks_1d", {}),
    "`ks_2d`": ("ks_2d", {}),
    "`ks_2d`, stored at 16²": ("ks_2d", {"stored_grid": 16}),
    "`ks_3d`": ("ks_3d", {}),
    "`navier_stokes`": ("navier_stokes", {}),
    "`kolmogorov`": ("kolmogorov", {}),
    "`gray_scott`": ("gray_scott", {}),
}
ERRORS = (0.003, 0.3)  # the range in which surrogates are matched
STEP_FACTORS = (0.7, 0.85, 1, 1.3, 2)
TIMED = 2  # settings of each challenger, and rungs against each setting


class Attempt(NamedTuple):
    """A challenger at one setting, with the rungs that are as accurate as it."""

    challenger: str
    fidelity: Fidelity
    error: float
    rungs: list[str]
    promise: float


class Challenge:
    """One problem at the small scale, with four test trajectories."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        problem = resolve(name, "small", options)
        assert isinstance(problem, SpectralProblem)
        self.problem, self.ladder = problem, problem.ladder()
        self.inputs: Arrays = {START: problem.sampler()(seeds(0, "test", range(4)))}
        outputs = problem.method(self.ladder.reference)(self.inputs)
        self.samples = InMemory(self.inputs | outputs)

    def screened(self) -> list[Screened]:
        task, method = self.problem.task(), self.problem.method
        trials = search.Screening(task, self.samples, method, 2 * ERRORS[0])
        self.ladder.search(trials)
        return sorted(trials.screened, key=lambda candidate: candidate.work or 0)

    def attempts(self, screened: list[Screened]) -> Iterator[Attempt]:
        """Each challenger's most promising settings, by the ladder's model of work."""
        front = search.near_front(screened, np.full(2, ERRORS[1]))
        fidelities = [self.ladder.rung(name).fidelity for name in front]
        for name, challenger in CHALLENGERS.items():
            if issubclass(self.ladder.paths.equation or object, challenger.equation):
                settings = [s for f in fidelities for s in self._near(challenger, f)]
                tried = [
                    self._attempt(name, s, screened) for s in dict.fromkeys(settings)
                ]
                ranked = sorted(
                    filter(None, tried), key=lambda a: (-a.promise, a.error)
                )
                yield from ranked[:TIMED]

    def ratios(self, attempts: list[Attempt]) -> list[float]:
        """The cost of the ladder over that of each attempt."""
        rungs = {name: self.ladder.rung(name) for a in attempts for name in a.rungs}
        solvers = {name: self.problem.method(rung) for name, rung in rungs.items()}
        for i, attempt in enumerate(attempts):
            solvers[str(i)] = self._solver(attempt.challenger, attempt.fidelity)
        calls = {name: self._calls(solver) for name, solver in solvers.items()}
        pairs = [(n, str(i)) for i, one in enumerate(attempts) for n in one.rungs]
        samples = turns.in_turns(calls, pairs).samples
        costs = {name: float(np.median(samples[name])) for name in calls}
        return [
            min(costs[name] for name in attempt.rungs) / costs[str(i)]
            for i, attempt in enumerate(attempts)
        ]

    def _near(self, challenger: Challenger, fidelity: Fidelity) -> Iterator[Fidelity]:
        scheme, order = challenger.like
        like = replace(fidelity, scheme=scheme, order=order)
        if challenger.equation is GrayScott:  # these carry no modes
            like = replace(like, points=like.grid, carried=None)
        for factor in STEP_FACTORS:
            steps = factor * fidelity.stages / like.stages / challenger.share
            yield moves.with_steps(self.ladder.paths, like, steps)

    def _attempt(
        self, name: str, fidelity: Fidelity, screened: list[Screened]
    ) -> Attempt | None:
        if not self.ladder.paths.has_matrices(fidelity):
            return None
        outputs = self._solver(name, fidelity).on_host(self.inputs)
        errors = self.problem.task().compare(outputs, self.samples, slice(None))
        error = metrics.overall(errors, "avg")
        matches = [s for s in screened if s.nrmse_avg <= error][:TIMED]
        if not matches or not ERRORS[0] < error < ERRORS[1]:
            return None
        promise = (matches[0].work or 0) / work(self.ladder.paths, fidelity)
        return Attempt(name, fidelity, error, [s.rung for s in matches], promise)

    def _solver(self, challenger: str, fidelity: Fidelity) -> SpectralSolver:
        rollout = CHALLENGERS[challenger].build(self.ladder.paths, fidelity)
        return SpectralSolver(self.ladder.paths, fidelity, rollout)

    def _calls(self, solver: SpectralSolver) -> list[Call]:
        usual = throughput.micro_batch(solver.values)
        return [solver.repeatable(self.inputs, size) for size in (usual, 4 * usual)]


def line(label: str, attempts: list[Attempt], ratios: list[float]) -> str:
    best = dict.fromkeys(CHALLENGERS, "")
    for ratio, attempt in sorted(
        zip(ratios, attempts, strict=True), key=lambda p: p[0]
    ):
        best[attempt.challenger] = f"{ratio:.2f}× at {attempt.error:.2g}"
    return row(label, *best.values())


def table() -> Iterator[str]:
    yield header("Problem", *CHALLENGERS)
    for label, (name, options) in PROBLEMS.items():
        challenge = Challenge(name, options)
        attempts = list(challenge.attempts(challenge.screened()))
        yield line(label, attempts, challenge.ratios(attempts))
