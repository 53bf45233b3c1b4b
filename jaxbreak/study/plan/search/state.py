"""The candidates of `auto` as they learn, the best method so far, and the time left."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from jaxbreak.analysis import allocation, performance
from jaxbreak.analysis.learning import MANY_SOLVES, Curve, Point, Stakes
from jaxbreak.analysis.performance import Performance
from jaxbreak.solvers.ladder import Rung
from jaxbreak.storage.manifest import Standing
from jaxbreak.study import index
from jaxbreak.study.jobs.data import Generate
from jaxbreak.study.jobs.training import Train
from jaxbreak.study.plan import ladder
from jaxbreak.study.plan.ledger import Rounds
from jaxbreak.study.plan.search.trials import Trial, Trials

#: The share of a search's time after which the cost to beat is known well enough.
LADDER_SHARE = 0.3
_DATA_BYTES, _FEWEST_SAMPLES, _MOST_SAMPLES = 2**27, 256, 2**14
# The share of the time that is left to refinement and turns, and the seconds that the
# report takes.
_LAST_STAGES, _REPORT_S = 0.12, 8
_MOST_POINTS = 2048  # of a Gaussian process, whose fit costs the cube of that
_COMPILING_S = 3  # the least that is allowed for compiling a training


@dataclass(eq=False)
class Candidate:
    """One configuration of a family.

    Attributes:
        origin: The key of the configuration that it was entered with.
        runs: The seeds behind each point of its curve.
    """

    family: str
    trial: Trial
    curve: Curve
    origin: str = ""
    runs: tuple[list[Train], ...] = ()
    has_failed: bool = False


@dataclass(frozen=True)
class Step:
    """The next training of a candidate."""

    candidate: Candidate
    trial: Trial
    samples: int
    train_s: float


class SearchState:
    """What a search knows at each moment. All of it follows from the records.

    Args:
        earlier_s: The time that other searches on this problem have taken.

    Attributes:
        minutes: The time in all that the search is allowed for now.
    """

    def __init__(self, trials: Trials, earlier_s: float) -> None:
        self.trials, self.candidates = trials, list[Candidate]()
        self.minutes = trials.entry.search.minutes
        self.generated: Counter[str | None] = Counter()
        self._ledger, self._earlier_s = trials.ledger, earlier_s
        self.setup = setup = trials.ledger.setup
        by_memory = max(_FEWEST_SAMPLES, _DATA_BYTES // setup.task.sample_bytes)
        self.most_samples = min(_MOST_SAMPLES, by_memory, setup.most_trajectories)
        self._update()

    @property
    def left_s(self) -> float:
        allowed_s = 60 * self.minutes * self.setup.share
        spent_s = self._ledger.spent_s - self._earlier_s
        return (1 - _LAST_STAGES) * allowed_s - _REPORT_S - spent_s

    def minutes_with(self, left_s: float) -> float:
        """The minutes that would leave this much time for candidates."""
        more_s = (left_s - self.left_s) / (1 - _LAST_STAGES)
        return self.minutes + more_s / self.setup.share / 60

    def standing(self, candidate: Candidate) -> Standing:
        if candidate.has_failed:
            return "failed"
        if solver := self._cut_short(candidate.trial.configuration.corrected):
            return "diverged" if solver.done else "failed"
        standing = candidate.curve.standing(self.stakes_of(candidate))
        keys = [seeds[0].key for seeds in candidate.runs]
        is_repeating = len(set(keys)) < len(keys)  # its limits have led it back
        return "capped" if standing == "open" and is_repeating else standing

    def stakes_of(self, candidate: Candidate) -> Stakes:
        most = _MOST_POINTS if "points" in candidate.trial.entry.options else 2**63
        return replace(self.stakes, most_samples=min(most, self.most_samples))

    def data_s(self, trial: Trial, samples: int) -> float:
        """What a run on this many samples is charged for them."""
        sweep, one = self.trials.sweep, trial.configuration
        return samples * sweep.price_s(one) + sweep.corrections_s(one)

    def duration_s(self, step: Step) -> float:
        """The time that a step will take. Samples that exist take none."""
        one, sweep = step.trial.configuration, self.trials.sweep
        is_new = one.spec.capacity or not step.candidate.runs
        compiling_s = self._compiling_s(step.candidate.family) if is_new else 0
        seconds = len(self.setup.study.seeds) * (step.train_s + 1) + compiling_s
        if self.setup.problem.available is None:
            new = max(0, step.samples - self.generated[step.trial.entry.train_on])
            seconds += new * sweep.price_s(one)
            if corrections := one.spec.form.corrections:
                share = max(0, 1 - self.generated[None] / corrections)
                seconds += share * sweep.corrections_s(one)
        return seconds

    def advance(self, steps: Sequence[Step]) -> Rounds[None]:
        """Take these steps, and add a point to each curve."""
        ledger, steps = self._ledger, list(map(self._feasible, steps))
        for step in steps:
            step.candidate.trial = step.trial
        steps = [step for step in steps if step.samples]
        runs, withdrawn = list(map(self._runs, steps)), len(ledger.cut_short)
        data = self.trials.sweep.data([r for own in runs for r in own], always=True)
        yield from ledger.generate(data)
        if len(ledger.cut_short) > withdrawn:  # perhaps it was the solver to beat
            yield from self.refined()
            return (yield from self.advance(steps))
        for step, seeds in zip(steps, runs, strict=True):
            spec = step.trial.configuration.spec
            self.generated |= Counter({step.trial.entry.train_on: step.samples})
            self.generated |= Counter({None: spec.form.corrections})
            yield from ledger.train(seeds, is_rough=bool(spec.capacity))
            step.candidate.runs += (seeds,)
        self._update()

    def refined(self) -> Rounds[None]:
        """Look for a while for a cheaper solver, which would raise the bar."""
        ledger, error = self._ledger, self.trials.known.error
        until_s = ledger.spent_s + LADDER_SHARE * self.left_s
        yield from ladder.refined(ledger, error, until_s=until_s)
        self._update()

    def _compiling_s(self, family: str) -> float:
        """The most that a first training in this family has taken beyond its budget."""
        firsts = [
            c.runs[0][0] for c in self.candidates if c.runs and c.family == family
        ]
        records = [run.result() for run in firsts if run.done]
        return max([_COMPILING_S, *(r.wall_s - r.training.train_s for r in records)])

    def _runs(self, step: Step) -> list[Train]:
        """Runs whose budget pays for the samples, even if some are dearer."""
        data_s, setup = self.data_s(step.trial, step.samples), self.setup
        budget = max(data_s + step.train_s, data_s / setup.most_on_data)
        if step.trial.configuration.spec.capacity:
            budget = float(f"{1.3 * data_s + 1:.2g}")
        cut = min(1, self.stakes.most_s / budget)
        allotted = cut * budget, data_s / budget, max(1, int(cut * step.samples))
        return [
            Train(setup, self._ledger.folder, step.trial.configuration, *allotted, seed)
            for seed in setup.study.seeds
        ]

    def _feasible(self, step: Step) -> Step:
        """A cheap rung that solved the test set may fail on a later training sample.

        A network makes do with the samples before that, until it is short of data. Then
        it takes the reference's. So does a fit, which is planned anew at that price.
        A hybrid whose own rung fails takes no further step.
        """
        entry, points = step.trial.entry, step.candidate.curve.points
        made, one = self.generated[entry.train_on], step.trial.configuration
        if self._cut_short(one.corrected):
            return replace(step, samples=0)
        if not self._cut_short(one.source) or step.samples <= made:
            return step
        is_fit = bool(one.spec.capacity)
        if made and not is_fit and not (points and points[-1].owed_to_data > 0.5):
            return replace(step, samples=made)
        entry = entry.replace(train_on=None, corrections=0)
        trial = replace(next(self.trials.resolved([entry])), solve_s=step.trial.solve_s)
        most = 0 if is_fit else max(2, int(self.left_s / 2 / self.data_s(trial, 1)))
        return replace(step, trial=trial, samples=min(step.samples, most))

    def _cut_short(self, rung: Rung | None) -> Generate | None:
        return self._ledger.cut_short.get(rung.name) if rung else None

    def _update(self) -> None:
        """Read every curve anew, since a further rival widens the others' bounds."""
        study, error = self.setup.study, self.trials.known.error
        solves = study.solves or MANY_SOLVES
        self.analysis = index.analysis(self._ledger)
        own = [m for m in self.analysis.within(error, "avg") if self._competes(m)]
        self.best = performance.choose(own, solves, math.inf).best
        most_s = max(study.budgets, default=math.inf)
        total_s = self.best.total_s(solves)
        self.stakes = Stakes(error, solves, total_s, self.most_samples, most_s)
        for candidate in self.candidates:
            found = [(seeds, self.performance(seeds)) for seeds in candidate.runs]
            points = [self._point(seeds, method) for seeds, method in found if method]
            candidate.has_failed |= len(points) < len(found)
            candidate.curve.points = sorted(points, key=lambda point: point.effort)
            if found and (latest := found[-1][1]):
                candidate.curve.solve_s = latest.solve_s

    def _competes(self, method: Performance) -> bool:
        return method.budget_s is None or method.name == self.trials.entry.shown

    def performance(self, seeds: Sequence[Train]) -> Performance | None:
        paths = {run.result().training.checkpoint for run in seeds if run.done}
        trained = filter(self._competes, self.analysis.surrogates("avg"))
        return next((one for one in trained if one.checkpoint in paths), None)

    def _point(self, seeds: Sequence[Train], method: Performance) -> Point:
        done, given = [run for run in seeds if run.done], self.setup.task.given_frames
        seen = [*filter(None, (run.errors_on_training_data() for run in done))]
        trainings = [run.result().training for run in done]
        return Point(
            samples=seeds[0].n_train,
            data_s=trainings[0].data_s,
            train_s=fmean(training.train_s for training in trainings),
            steps=min(training.steps for training in trainings),
            error=float(self.analysis.trained.held_out(method).mean()),
            assured=self.analysis.assured_error(method, "avg"),
            seen_error=allocation.mean_error(seen, "avg", given) if seen else None,
        )
