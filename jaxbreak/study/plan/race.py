"""Which costs are compared in turns, and against which."""

from collections.abc import Iterator
from itertools import pairwise

from jaxbreak.analysis.performance import Performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.metrics import CASES
from jaxbreak.study import index
from jaxbreak.study.jobs.measure import Entrant, Race, Subject
from jaxbreak.study.jobs.training import ModelSubject
from jaxbreak.study.plan import ladder
from jaxbreak.study.plan.ledger import Ledger, Rounds
from jaxbreak.timing.turns import STOPPING

#: The share of a search's time after which only a close contest gets further rungs.
LAST_CALL = 0.92


def raced(ledger: Ledger) -> Rounds[None]:
    """Time in turns, and once more if that shows another rung to be someone's match."""
    race = _race(ledger)
    for is_last in (False, True):
        if len(race.entrants) < 2:
            return
        yield [race]
        if not race.done:
            return
        ledger.race = race
        if ledger.is_brief:
            return
        until_s = LAST_CALL * ledger.allowed_s
        yield from ladder.refined(ledger, None, not is_last, until_s, is_raced=True)
        matches = _race(ledger, with_rivals=False).pairs
        if {key for pair in matches for key in pair} <= race.entrants.keys():
            return
        race = _race(ledger)


def _race(ledger: Ledger, with_rivals: bool = True) -> Race:
    """The race between each surrogate and the rungs that may be its match.

    Other quick rungs near a front take part too, so that a ladder has one clock.
    """
    analysis = index.analysis(ledger)
    lineup = _Lineup(ledger, analysis)
    pairs = {
        (one, other)
        for ones, others in _compared(ledger, analysis, lineup, with_rivals)
        for one in ones
        for other in others
        if one != other
    }
    needed = {key for pair in pairs for key in pair}
    near = {
        name
        for one in analysis.ladders.values()
        for name in set(one.rungs) - one.far_behind(ladder.EFFORT.drift)
    }
    needed |= {
        key
        for name in near
        for key in lineup.of_rung(name)
        if (lineup.entrants[key].timing.call_s or 0) <= STOPPING.bystander_s
    }
    entrants = {key: lineup.entrants[key] for key in sorted(needed)}
    return Race(ledger.setup, ledger.folder, entrants, tuple(sorted(pairs)))


def _compared(
    ledger: Ledger, analysis: Analysis, lineup: "_Lineup", with_rivals: bool
) -> Iterator[tuple[list[str], list[str]]]:
    """The keys of the timings on two sides whose ratio is reported, or decides one."""
    for target, match, rivals in ladder.contests(ledger, analysis):
        rungs = [match, *rivals] if with_rivals else [match]
        others = [key for rung in rungs for key in lineup.of_rung(rung.name)]
        # If one side is declared or slow, the rungs still compete with each other.
        yield lineup.of_surrogate(target) or others[:1], others
    if not analysis.models:  # advice may name any rung on the front
        tuned = analysis.ladders["tuned"]
        for case in CASES:
            front = [lineup.of_rung(tuned.rungs[i]) for i in tuned.front(case)]
            yield from pairwise(filter(None, front))


class _Lineup:
    """The methods that can be timed in turns, by the keys of their timings alone."""

    def __init__(self, ledger: Ledger, analysis: Analysis) -> None:
        self._ledger, self._analysis = ledger, analysis
        self.entrants: dict[str, Entrant] = {}
        self._runs = ledger.trained

    def of_rung(self, name: str) -> list[str]:
        ledger, reference = self._ledger, self._ledger.setup.ladder.reference
        if name == reference.name:
            job, subject = ledger.generation, ledger.subject(reference)
            return self._entered(job.key, Entrant(subject, job.result().as_rung))
        is_rung = name in ledger.rungs
        return self._of(ledger.subject(ledger.rungs[name])) if is_rung else []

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
