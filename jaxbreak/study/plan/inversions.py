"""The jobs of a problem's inversions, which follow those of its forward task."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from jaxbreak.analysis import allocation, iterations
from jaxbreak.analysis.iterations import AS_GOOD, Stop
from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core import metrics
from jaxbreak.core.measurement import Timing
from jaxbreak.inverse.differentiable import adjoint_variants
from jaxbreak.storage.inversions import stopped
from jaxbreak.storage.manifest import InverseEntry, InverseKeys
from jaxbreak.study import index
from jaxbreak.study.jobs.inversion import FitPrior, Invert, Inverter, Stopped
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.ladder import RungSubject
from jaxbreak.study.jobs.measure import Entrant, Race, Time
from jaxbreak.study.jobs.training import ModelSubject, Train
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.timing.turns import STOPPING

_FIRST_STEP = 2  # the ratio of forward costs between the rungs that are tried first
_LEVEL_STEPS = 2  # errors have levelled off once this many steps gain nothing
_CLOSE = 1.5  # a speed-up within this factor gets more rungs and rounds of timing
_FEW_ITERATIONS = 6  # enough to find a batch size, and to estimate costs


def raced(ledger: Ledger, prior: FitPrior) -> Rounds[None]:
    plan = InversePlan(prior, index.analysis(ledger), ledger.trained)
    ledger.inverse = yield from plan.rounds()


class InversePlan:
    """The plan of one problem's inversions.

    First every method's inversions are scored, and a few iterations are timed.
    Validation errors then choose the numbers of iterations, and the inversions that
    stop there are timed whole, in turns. Only those timings are reported.

    Args:
        forward: The finished analysis of the forward task.
        trained: Its training runs, by checkpoint.
    """

    def __init__(
        self, prior: FitPrior, forward: Analysis, trained: Mapping[str, Train]
    ) -> None:
        self._prior, self._forward = prior, forward
        self._setup, self._folder = prior.setup, prior.folder
        self._seeds = [
            [run.training.checkpoint for run in forward.trained.seeds(surrogate)]
            for surrogate in forward.reported("avg")
        ]
        self._models = [checkpoint for seeds in self._seeds for checkpoint in seeds]
        self._inverters = {
            n: Inverter(prior, ModelSubject(trained[n])) for n in self._models
        }
        tuned = forward.ladders["tuned"]
        rungs = [tuned.performances("avg")[i] for i in tuned.front("avg")]
        self._front = [rung for rung in rungs if not rung.is_baseline]
        self._reference = self._setup.ladder.reference.name
        self._paper = forward.ladders["paper"].rungs[::-1]
        self._origins: dict[str, str] = {}  # the forward rung that each rung comes from
        self._add_rungs(self._paper)
        # A hybrid's own rung may invert as well without its network.
        for name in self._models:
            if rung := trained[name].configuration.spec.form.rung:
                self._add_rungs([rung])
        self._climbed: list[Performance] = []
        self._chosen: dict[str, set[int]] = {}

    def rounds(self) -> Rounds[InverseEntry | None]:
        tried = 0
        while tried < len(self._inverters):
            tried = len(self._inverters)
            for _ in ("scores", "and then timings"):
                yield self._measuring()
            if not self._stops([self._reference]):
                return None
            while tried == len(self._inverters) and (name := self._next_rung()):
                self._add_rungs([name])
            if tried == len(self._inverters):
                self._add_rungs(self._further_rungs())
        yield [race := self._race()]
        return self._entry(race) if race.done else None

    def _entry(self, race: Race) -> InverseEntry:
        keys, failed = {}, {}
        for name in self._inverters:
            score, *timing = own = self._jobs(name)
            if failure := self._folder.failure(own[-1].key):
                failed[name] = failure.cause
            elif timing:
                counts = tuple(sorted(self._chosen.get(name, ())))
                keys[name] = InverseKeys(
                    score=score.key, cost=timing[0].key, iterations=counts
                )
        return InverseEntry(
            facts=self._prior.problem.facts(),
            noise=self._prior.problem.settings.noise,
            posed=self._prior.key,
            rungs={n: one for n, one in keys.items() if n not in self._models},
            runs={n: one for n, one in keys.items() if n in self._models},
            failed_rungs={n: why for n, why in failed.items() if n not in self._models},
            turns=race.key,
            jobs=tuple(
                job.key for job in (self._prior, *self._measuring(), race) if job.done
            ),
        )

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
        setup, reference_s = self._setup, self._forward.comparison.reference.solve_s
        diverged = self._forward.comparison.diverged_rungs
        for rung in (setup.ladder.rung(name) for name in names if name not in diverged):
            is_fixed = rung.name in self._paper
            for one in [rung] if is_fixed else adjoint_variants(setup.problem, rung):
                subject = RungSubject(setup, one, reference_s)
                self._inverters.setdefault(one.name, Inverter(self._prior, subject))
                self._origins.setdefault(one.name, rung.name)

    def _measuring(self) -> list[Job[Any]]:
        return [job for name in self._inverters for job in self._jobs(name)]

    def _jobs(self, name: str) -> list[Any]:
        """A method's score, and after that the timing of a few iterations."""
        score = Invert(self._setup, self._folder, self._inverters[name])
        if not score.done:
            return [score]
        few = min(_FEW_ITERATIONS, self._prior.problem.counts[-1])
        subject, adaptive = Stopped(score.inverter, few), score.result().adaptive
        return [score, Time(self._setup, self._folder, subject, adaptive)]

    def _stops(self, seeds: Sequence[str]) -> list[Stop]:
        """The worthwhile stopping points of one rung, or of one surrogate's seeds.

        Errors are averaged over the seeds, and the stops are named after the first.
        """
        measured = [jobs for jobs in map(self._jobs, seeds) if jobs[-1].done]
        if not measured:
            return []
        scored = [score.result().validation for score, _ in measured]
        errors = {
            count: allocation.mean_error([one[count] for one in scored], "avg", 0)
            for count in scored[0]
        }
        timing = measured[0][1]
        each_s = timing.result().timing.seconds / timing.subject.iterations
        return iterations.stops(seeds[0], errors, each_s)

    def _ladder(self, rungs: Iterable[str]) -> list[Stop]:
        stops = [s for n in rungs if n in self._inverters for s in self._stops([n])]
        return iterations.near_front(stops)

    def _surrogates(self, ladder: Sequence[Stop]) -> list[Stop]:
        return [
            stop
            for own in filter(None, map(self._stops, self._seeds))
            for stop in iterations.of_surrogate(own, ladder, self._prior_error)
        ]

    @property
    def _prior_error(self) -> float:
        return metrics.overall(self._prior.result().validation, "avg", 0)

    def _race(self) -> Race:
        """Each surrogate races the stops whose cost is near that of its match."""
        tuned = self._ladder(self._origins)
        surrogates = self._surrogates(tuned)
        reference = self._stops([self._reference])[-1]
        entrants = {}
        keys: dict[Any, list[str]] = defaultdict(list)
        ladders = tuned, self._ladder(self._paper)
        rungs = [stop for one in ladders for stop in self._to_time(one, surrogates)]
        for stop in dict.fromkeys([*rungs, reference, *surrogates]):
            for name in self._measured(stop):
                keys[stop] += [stopped(self._jobs(name)[-1].key, stop.iterations)]
                subject = Stopped(self._inverters[name], stop.iterations)
                timing = self._timing(name, stop.iterations)
                entrants[keys[stop][-1]] = Entrant(subject, timing)
                self._chosen.setdefault(name, set()).add(stop.iterations)
        pairs = {
            (one, other)
            for stop in surrogates
            if (match := iterations.race(stop, tuned, self._prior_error).rung)
            for rival in tuned
            if match.solve_s / _CLOSE < rival.solve_s < _CLOSE * match.solve_s
            for one, other in product(keys[stop], keys[rival])
        }
        return Race(self._setup, self._folder, entrants, tuple(sorted(pairs)))

    def _to_time(self, ladder: Sequence[Stop], surrogates: list[Stop]) -> list[Stop]:
        """A ladder's quick stops, and any others that could match a surrogate.

        A cheaper one at the limit of iterations might match too, if it went on.
        """
        errors = {stop: self._test_error(stop) for stop in (*ladder, *surrogates)}
        needed = [iterations.may_match(ladder, errors, errors[s]) for s in surrogates]
        dearest_s = max((stop.solve_s for own in needed for stop in own), default=0)
        limit = self._prior.problem.counts[-1]
        return [
            stop
            for stop in ladder
            if not surrogates
            or any(stop in rivals for rivals in needed)
            or (stop.iterations == limit and stop.solve_s <= dearest_s)
            or STOPPING.is_quick(self._timing(stop.method, stop.iterations).call_s)
        ]

    def _measured(self, stop: Stop) -> list[str]:
        """The rung, or those of the surrogate's seeds whose jobs did not fail."""
        seeds = next((s for s in self._seeds if s[0] == stop.method), [stop.method])
        return [name for name in seeds if self._jobs(name)[-1].done]

    def _test_error(self, stop: Stop) -> float:
        scored = [self._jobs(name)[0].result() for name in self._measured(stop)]
        errors = [one.test[stop.iterations] for one in scored]
        return allocation.mean_error(errors, "avg", 0)

    def _timing(self, name: str, count: int) -> Timing:
        """The timing of a few iterations, with `call_s` scaled to `count` of them.

        It supplies the batch size for timing the whole inversion.
        """
        few = self._jobs(name)[-1]
        timing = few.result().timing
        return timing.replace(call_s=timing.call_s * count / few.subject.iterations)


def _least_error(stops: Iterable[Stop]) -> float:
    return min((stop.nrmse for stop in stops), default=math.inf)
