"""Which costs are compared in turns, and against which."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.metrics import CASES
from jaxbreak.study import index
from jaxbreak.study.jobs.measure import Entrant, Race, Subject
from jaxbreak.study.jobs.training import ModelSubject
from jaxbreak.study.plan import ladder, sizes
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.timing.turns import STOPPING, Heat

#: The share of a search's time after which only a close contest gets further rungs.
LAST_CALL = 0.92


def raced(ledger: Ledger) -> Rounds[None]:
    """Time in turns, and then any heat in which another rung may be the match."""
    race: Race | None = Lineup(ledger, index.analysis(ledger)).race()
    for may_add in (True, True, False):
        if not race or len(race.entrants) < 2:
            return
        yield [race]
        if not race.done:
            return
        ledger.race = race
        if ledger.setup.is_brief:
            return
        until_s = LAST_CALL * ledger.allowed_s
        earlier = {job.key for own in ledger.timings.values() for job in own}
        yield from ladder.refined(ledger, None, may_add, until_s, is_raced=True)
        whole = Lineup(ledger, index.analysis(ledger)).race()
        race = whole.after(race, due=whole.entrants.keys() - earlier)


class Lineup:
    """The methods of an analysis that can be timed in turns, by their timings' keys."""

    #: How much dearer than a match a rival may seem; whether advice names any rung.
    margin, is_advised = 1.0, True

    def __init__(self, ledger: Ledger, analysis: Analysis) -> None:
        self._ledger, self._analysis = ledger, analysis
        self.entrants: dict[str, Entrant] = {}
        self._runs = ledger.trained

    def race(self, also: Iterable[str] = ()) -> Race:
        """The race between each surrogate and the rungs that may be its match.

        Other quick rungs near a front take part too, so that a ladder has one clock.
        """
        heats = {heat for heat in self._heats() if len(heat) > 1}
        needed = {*also}.union(*heats)
        for one in self._analysis.ladders.values():
            near = set(one.rungs) - one.far_behind(ladder.EFFORT.drift)
            needed |= {key for name in near for key in self.if_quick(name)}
        entrants, ledger = {k: self.entrants[k] for k in sorted(needed)}, self._ledger
        return Race(ledger.setup, ledger.folder, entrants, tuple(sorted(heats)))

    def _heats(self) -> Iterator[Heat]:
        """For each reported ratio, a timing's key and those of its possible matches."""
        found = self._analysis
        for contest in ladder.contests(
            self._ledger, found, self.targets(), self.margin
        ):
            rungs = [contest.match, *contest.rivals]
            likely = [key for rung in rungs for key in self.of_rung(rung.name)]
            quick = [k for rung in contest.outsiders for k in self.if_quick(rung.name)]
            for key in (others := likely + quick):
                self.borrow(key, with_runner_up=contest.is_close and key in likely)
            # If one side is declared or slow, the rungs still compete with each other.
            for one in self.of_surrogate(contest.target) or others[:1]:
                yield one, *(other for other in others if other != one)
        tuned = found.ladders["tuned"]
        for case in CASES if self.is_advised and not found.models else ():
            names = (tuned.rungs[i] for i in tuned.front(case))
            yield from pairwise(key for name in names for key in self.of_rung(name))

    def targets(self) -> ladder.Targets:
        """What needs a match, and the best run of any configuration that may win."""
        found = self._analysis
        runs = sorted(found.surrogates("avg"), key=lambda run: -run.nrmse)
        best = {(run.name, run.swept): run for run in runs}
        own = (s for s in best.values() if s.name not in found.comparison.evidence)
        others = ladder.may_win(found, [("avg", s) for s in own], ladder.EFFORT.drift)
        return [*ladder.to_match(self._ledger, found), *others]

    def of_rung(self, name: str) -> list[str]:
        ledger, reference = self._ledger, self._ledger.setup.ladder.reference
        if name == reference.name:
            job, subject = ledger.generation, ledger.subject(reference)
            return self._entered(job.key, Entrant(subject, job.result().as_rung))
        is_rung = name in ledger.rungs
        return self._of(ledger.subject(ledger.rungs[name])) if is_rung else []

    def if_quick(self, name: str) -> list[str]:
        keys = self.of_rung(name)
        return [k for k in keys if STOPPING.is_quick(self.entrants[k].timing.call_s)]

    def borrow(self, key: str, with_runner_up: bool) -> None:
        """Have a roughly timed rung race at a similar one's batch size too."""
        subject, own, _ = self.entrants[key]
        if own.is_rough and (found := sizes.lender(self._ledger, own)):
            lent = found.batch_size, found.runner_up_size if with_runner_up else None
            other = next((n for n in lent if n != own.batch_size), None)
            timing = own.replace(runner_up_size=other or own.runner_up_size)
            self.entrants[key] = Entrant(subject, timing, has_borrowed=True)

    def of_surrogate(self, surrogate: Performance) -> list[str]:
        """Its network, and any solver that is part of its cost."""
        setup, keys = self._ledger.setup, []
        if surrogate.budget_s is None:  # an error to aim at
            return []
        for external in setup.externals:
            keys += self._of(external) if external.title == surrogate.name else []
        for seed in self._analysis.trained.seeds(surrogate):
            if run := self._runs.get(seed.training.checkpoint):
                keys += self._of(ModelSubject(run))
                solver = run.configuration.corrected
                keys += self.of_rung(solver.name) if solver else []
        if setup.task.given_frames > 1:
            keys += self.of_rung(setup.ladder.reference.name)
        return keys

    def _of(self, subject: Subject) -> list[str]:
        if not ((job := self._ledger.timing(subject)) and job.done):
            return []
        return self._entered(job.key, Entrant(subject, job.result().timing))

    def _entered(self, key: str, entrant: Entrant) -> list[str]:
        """A method whose call cannot be repeated, or takes long, is left out."""
        if not 0 < (entrant.timing.call_s or 0) <= STOPPING.longest_call_s:
            return []
        self.entrants.setdefault(key, entrant)
        return [key]
