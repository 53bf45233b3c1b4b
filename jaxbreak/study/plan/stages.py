"""The plan of one problem, from the first timing to the last race."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any

from jaxbreak.study.jobs.inversion import FitPrior
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.training import prices
from jaxbreak.study.plan import inversions, ladder, race, search
from jaxbreak.study.plan.ledger import Ledger
from jaxbreak.study.plan.sweep import Sweep


class Stage(Enum):
    COSTING = "Costing"
    TEST_DATA = "Test data"
    LADDER_SEARCH = "Ladder search"
    RUNGS = "Rungs"
    SWEEP = "Allocation sweep"
    SURROGATE_SEARCH = "Surrogate search"
    LARGER_BUDGETS = "Larger budgets"
    REFINEMENT = "Refinement"
    RACE = "Timing in turns"
    INVERSIONS = "Inversions"


def rounds(ledger: Ledger) -> Iterator[tuple[Stage, Sequence[Job[Any]]]]:
    """Every round of one problem. What would build on a failed job is left out."""
    for stage, own in _stages(ledger):
        for jobs in filter(None, own):
            yield stage, jobs
            for job in jobs if stage not in (Stage.SWEEP, Stage.LARGER_BUDGETS) else ():
                if job.key not in ledger.spent and job.done:
                    record = job.result()
                    is_own = record.variant == ledger.setup.variant
                    ledger.spent[job.key] = is_own * (record.wall_s + record.planning_s)


def job_of(ledger: Ledger, key: str) -> Job[Any] | None:
    """The job with this key, if the records lead the plan to it."""
    for _, jobs in rounds(ledger):
        if found := next((job for job in jobs if job.key == key), None):
            return found
        if not all(job.ended for job in jobs):
            break
    return None


def _stages(ledger: Ledger) -> Iterator[tuple[Stage, Iterable[Sequence[Job[Any]]]]]:
    """Each stage with its rounds, which may depend on all that have ended before."""
    setup, folder = ledger.setup, ledger.folder
    sweep = Sweep(setup, folder, ledger.chosen)
    ledger.preparation += sweep.steps()
    yield Stage.COSTING, [[*sweep.steps(), ledger.generation]]
    if not ledger.generation.done:
        return
    yield Stage.TEST_DATA, [[ledger.calibration]]
    if not ledger.calibration.done:
        return
    priors = [FitPrior(setup, folder, setup.inverse)] if setup.inverse else []
    yield Stage.LADDER_SEARCH, [priors]
    yield Stage.LADDER_SEARCH, ladder.searched(ledger, setup.study.target_error)
    if not ledger.search:
        return
    yield Stage.RUNGS, ladder.first_rungs(ledger)
    yield Stage.RUNGS, ledger.measure(setup.externals)
    priced = [job for c in setup.configurations for job in prices(setup, folder, c)]
    yield Stage.RUNGS, [priced]
    yield Stage.SWEEP, sweep.trained(ledger, sweep.swept())
    yield Stage.SURROGATE_SEARCH, search.searched(ledger)
    yield Stage.SURROGATE_SEARCH, sweep.trained(ledger, sweep.swept())
    yield Stage.LARGER_BUDGETS, sweep.trained(ledger, sweep.extrapolated())
    ledger.is_trained = True
    last_call_s = race.LAST_CALL * ledger.allowed_s
    yield Stage.REFINEMENT, ladder.refined(ledger, until_s=last_call_s)
    yield Stage.RACE, race.raced(ledger)
    for prior in (prior for prior in priors if prior.done):
        yield Stage.INVERSIONS, inversions.raced(ledger, prior)
