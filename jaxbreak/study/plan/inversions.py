"""Which rungs and surrogates a problem is inverted through, and for how long.

They are scored, timed and raced as forward methods are. But a method is timed for only
a few iterations, and then enters the race once for each number that is worth taking.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from jaxbreak.analysis import allocation, iterations
from jaxbreak.analysis.iterations import AS_GOOD, Stop
from jaxbreak.analysis.performance import Performance
from jaxbreak.core import metrics
from jaxbreak.inverse.differentiable import adjoint_variants
from jaxbreak.storage.inversions import scaled, stopped
from jaxbreak.study import index
from jaxbreak.study.jobs.inversion import FitPrior, Inverter, Stopped
from jaxbreak.study.jobs.ladder import RungSubject
from jaxbreak.study.jobs.measure import Entrant, Race
from jaxbreak.study.jobs.training import ModelSubject
from jaxbreak.study.plan.ladder import Targets
from jaxbreak.study.plan.ledger import Inverted, Ledger, Rounds
from jaxbreak.study.plan.race import Lineup

_FIRST_STEP = 2  # the ratio of forward costs between the rungs that are tried first
_LEVEL_STEPS = 2  # errors have levelled off once this many steps gain nothing
_CLOSE = 1.5  # costs within this factor get more rungs, and are timed whole
_FEW_ITERATIONS = 6  # enough to find a batch size, and to estimate costs


def raced(ledger: Ledger, prior: FitPrior) -> Rounds[None]:
    """Choose the inversions, and time them in turns until every match has been."""
    ledger.inverted = own = Inverted(prior)
    if not (yield from InverseSearch(ledger, own).rounds()):
        return
    while race := _StopLineup(ledger, own).next_race():
        yield [race]
        if not race.done:
            return
        own.race = race
    own.is_finished = True


class _StopLineup(Lineup):
    """Whole inversions. However long one takes, a match and its rivals are timed."""

    margin, is_advised = _CLOSE, False

    def __init__(self, ledger: Ledger, own: Inverted) -> None:
        super().__init__(ledger, index.of_inversions(ledger))
        self._own, counts = own, own.iterations
        self._stops = {stopped(n, i): (n, i) for n in counts for i in counts[n]}

    def next_race(self) -> Race | None:
        """The first race, or the heats in which a match has only an estimate."""
        rungs = self._analysis.ladders["tuned"].rungs  # the reference is the last
        always = [*map(self.of_rung, rungs[-1:] if self._analysis.models else rungs)]
        always += [self.of_surrogate(one) for _, one in self.targets()]
        race = self.race(chain(*always))
        return race.after(self._own.race, due=set()) if self._own.race else race

    def targets(self) -> Targets:
        return [("avg", one) for one in self._analysis.surrogates("avg")]

    def of_rung(self, name: str) -> list[str]:
        return [self._stopped(*self._stops[name])] if name in self._stops else []

    def of_surrogate(self, surrogate: Performance) -> list[str]:
        seeds = (run.training for run in self._analysis.trained.seeds(surrogate))
        return [self._stopped(one.checkpoint, one.form["iterations"]) for one in seeds]

    def _stopped(self, name: str, count: int) -> str:
        job = self._ledger.timing(few := self._own.through[name])
        assert job
        key = stopped(job.key, count)
        timing = scaled(job.result(), count / few.iterations)
        self.entrants.setdefault(key, Entrant(Stopped(few.inverter, count), timing))
        return key


class InverseSearch:
    """Climbs the forward ladder, and chooses the iterations on validation data."""

    def __init__(self, ledger: Ledger, own: Inverted) -> None:
        self._ledger, self._setup, self._own = ledger, ledger.setup, own
        self._forward = forward = index.analysis(ledger)
        self._seeds = [
            [run.training.checkpoint for run in forward.trained.seeds(surrogate)]
            for surrogate in forward.reported("avg")
        ]
        tuned, trained = forward.ladders["tuned"], ledger.trained
        rungs = [tuned.performances("avg")[i] for i in tuned.front("avg")]
        self._front = [rung for rung in rungs if not rung.is_baseline]
        self._reference = self._setup.ladder.reference.name
        self._paper = forward.ladders["paper"].rungs[::-1]
        self._origins: dict[str, str] = {}  # the forward rung that each rung comes from
        self._climbed: list[Performance] = []
        self._add_rungs(self._paper)
        for name in (name for seeds in self._seeds for name in seeds):
            self._add(name, ModelSubject(trained[name]))
            # A hybrid's own rung may invert as well without its network.
            self._add_rungs(filter(None, [trained[name].configuration.spec.form.rung]))

    def rounds(self) -> Rounds[bool]:
        """Measure methods until no other is needed. False if the reference fails."""
        through, tried = self._own.through, 0
        while new := [*through.values()][tried:]:
            tried = len(through)
            yield from self._ledger.measure(new)
            if not self._stops([self._reference]):
                return False
            while tried == len(through) and (name := self._next_rung()):
                self._add_rungs([name])
            if tried == len(through):
                self._add_rungs(self._further_rungs())
        tuned, paper = self._ladder(self._origins), self._ladder(self._paper)
        seeds = {own[0]: own for own in self._seeds}
        best = self._stops([self._reference])[-1]
        for stop in (*tuned, *paper, best, *self._surrogates(tuned)):
            for name in seeds.get(stop.method, [stop.method]):
                self._own.iterations[name].add(stop.iterations)
        return True

    def _next_rung(self) -> str | None:
        """The next dearer rung of the forward front, or None if none is needed."""
        least_s = 0.0
        if self._climbed:
            if self._is_high_enough():
                return None
            least_s = _FIRST_STEP * self._climbed[-1].solve_s
        for rung in self._front:
            if rung.solve_s >= least_s:
                self._climbed.append(rung)
                return rung.name
        return None

    def _is_high_enough(self) -> bool:
        """Whether the rungs so far invert so accurately that no dearer one is needed.

        That is so if one is as accurate as the reference and every surrogate, or if
        errors have levelled off: the noise and the prior limit an inversion long before
        the solver does. They have not levelled off while another rung does better, or
        while the prior's mean does as well.
        """
        errors = []
        for step in self._climbed:
            rung = self._setup.ladder.rung(step.name)
            variants = rung, *adjoint_variants(self._setup.problem, rung)
            errors.append(_least_error(self._ladder(one.name for one in variants)))
        surrogates = [stop for seeds in self._seeds for stop in self._stops(seeds)]
        reference = _least_error(self._stops([self._reference]))
        if min(errors) <= min(AS_GOOD * reference, _least_error(surrogates)):
            return True
        earlier = min(errors[:-_LEVEL_STEPS], default=math.inf)
        best = _least_error(self._ladder(self._origins))
        return earlier <= AS_GOOD * best and AS_GOOD * earlier < self._prior_error

    def _further_rungs(self) -> list[str]:
        """The rungs of the forward front near the match of each surrogate that may win.

        That includes the next cheaper rung, however far below the match it lies.
        """
        ladder, names = self._ladder(self._origins), []
        rungs = self._forward.ladders["tuned"].performances("avg")
        forward_s = {rung.name: rung.solve_s for rung in rungs}
        for stop in self._surrogates(ladder):
            outcome = iterations.race(stop, ladder, self._prior_error)
            if not (outcome.rung and _CLOSE * (outcome.speed_up or 0) > 1):
                continue
            # Only a hybrid's own rung may have no forward cost.
            if match_s := forward_s.get(self._origins[outcome.rung.name]):
                names += [r.name for r in self._front if r.solve_s < match_s][-1:]
                names += [
                    rung.name
                    for rung in self._front
                    if 1 / _FIRST_STEP**2 < rung.solve_s / match_s < _FIRST_STEP
                ]
        return names

    def _add_rungs(self, names: Iterable[str]) -> None:
        setup, diverged = self._setup, self._forward.comparison.diverged_rungs
        for rung in (setup.ladder.rung(name) for name in names if name not in diverged):
            is_fixed = rung.name in self._paper
            for one in [rung] if is_fixed else adjoint_variants(setup.problem, rung):
                self._add(one.name, self._ledger.subject(one))
                self._origins.setdefault(one.name, rung.name)

    def _add(self, name: str, subject: RungSubject | ModelSubject) -> None:
        prior = self._own.prior
        few = min(_FEW_ITERATIONS, prior.problem.counts[-1])
        self._own.through.setdefault(name, Stopped(Inverter(prior, subject), few))
        self._own.iterations.setdefault(name, set())

    def _stops(self, seeds: Sequence[str]) -> list[Stop]:
        """The worthwhile stopping points of one rung, or of one surrogate's seeds.

        Errors are averaged over the seeds, and the stops are named after the first.
        """
        subjects = [self._own.through[n] for n in seeds if n in self._own.through]
        timed = [job for job in map(self._ledger.timing, subjects) if job and job.done]
        if not timed:
            return []
        scored: Any = [
            self._ledger.score(job.subject).result().validation for job in timed
        ]
        errors = {
            count: allocation.mean_error([one[count] for one in scored], "avg", 0)
            for count in scored[0]
        }
        each_s = timed[0].result().timing.seconds / subjects[0].iterations
        return iterations.stops(seeds[0], errors, each_s)

    def _ladder(self, rungs: Iterable[str]) -> list[Stop]:
        return iterations.near_front([s for name in rungs for s in self._stops([name])])

    def _surrogates(self, ladder: Sequence[Stop]) -> list[Stop]:
        return [
            stop
            for own in filter(None, map(self._stops, self._seeds))
            for stop in iterations.of_surrogate(own, ladder, self._prior_error)
        ]

    @property
    def _prior_error(self) -> float:
        return metrics.overall(self._own.prior.result().validation, "avg", 0)


def _least_error(stops: Iterable[Stop]) -> float:
    return min((stop.nrmse for stop in stops), default=math.inf)
