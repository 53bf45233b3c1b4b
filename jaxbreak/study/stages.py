"""The stages of a study, in order. Each is planned from the records before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.ladder import search_duration_s
from jaxbreak.study.plan import Plan
from jaxbreak.study.setup import Setup
from jaxbreak.study.spec import AUTO


@dataclass(frozen=True)
class Stage:
    """Jobs that can run side by side, in one round or several.

    Attributes:
        guess_s: Guesses how long it takes, from the cost of a solve by the reference.
        reportable: Whether there is something to report once it is done.
        has_outlook: Whether an early verdict follows it.
    """

    name: str
    jobs: Callable[[Plan], Sequence[Job[Any]]]
    guess_s: Callable[[Setup, float], float] = lambda setup, solve_s: 0
    reportable: bool = False
    has_outlook: bool = False


def swept_budgets(setup: Setup) -> list[float]:
    """The budget of each run of the sweep, if no two shares buy the same data."""
    study = setup.study
    searched = sum(m.is_searched and m.name != AUTO for m in study.models)
    repeats = (len(setup.configurations) + searched) * len(study.data_shares)
    repeats *= len(study.seeds)
    return repeats * [*study.budgets]


def larger_budgets(setup: Setup) -> list[float]:
    study = setup.study
    models = sum(model.name != AUTO for model in study.models)
    models -= len(setup.external_models)
    return models * len(study.seeds) * [*study.larger_budgets]


def training_s(setup: Setup, budgets: list[float]) -> float:
    """The time that these runs take. Existing data are charged, but take no time."""
    existing = setup.problem.existing("train")
    if not existing:
        return sum(budgets)
    whole_s, shares = len(existing) * existing.price_s, setup.study.data_shares
    return sum(b - fmean(min(share * b, whole_s) for share in shares) for b in budgets)


def search_s(setup: Setup) -> float:
    searched = [model for model in setup.study.models if model.is_searched]
    return sum(50 * m.search.minutes if m.name == AUTO else 25 for m in searched)


def inversions_s(setup: Setup, solve_s: float) -> float:
    if not setup.inverse:
        return 0
    samples = setup.study.test_trajectories + setup.study.validation_trajectories
    return 100 + 10 * samples * setup.inverse.counts[-1] * solve_s


def _solving(
    seconds: float, solves: float, test_sets: float
) -> Callable[[Setup, float], float]:
    """A stage's `guess_s`: fixed seconds, plus reference solves and whole test sets."""

    def guess_s(setup: Setup, solve_s: float) -> float:
        count = solves + test_sets * setup.study.test_trajectories
        return seconds + count * solve_s

    return guess_s


STAGES = (
    Stage("Costing", Plan.costing),
    Stage("Test data", Plan.calibration, _solving(3, solves=20, test_sets=1)),
    Stage("Ladder search", Plan.search, search_duration_s),
    Stage("Rungs", Plan.rungs, _solving(25, solves=0, test_sets=4), reportable=True),
    Stage(
        "Surrogate search",
        Plan.searches,
        lambda setup, _: search_s(setup),
        reportable=True,
    ),
    Stage("Training data", lambda plan: plan.data(plan.swept())),
    Stage(
        "Allocation sweep",
        lambda plan: plan.training(plan.swept()),
        lambda setup, _: training_s(setup, swept_budgets(setup)),
        reportable=True,
        has_outlook=True,
    ),
    Stage("More training data", lambda plan: plan.data(plan.extrapolated())),
    Stage(
        "Larger budgets",
        lambda plan: plan.training(plan.extrapolated()),
        lambda setup, _: training_s(setup, larger_budgets(setup)),
        reportable=True,
    ),
    Stage("Refinement", Plan.refinement, _solving(12, solves=0, test_sets=1)),
    Stage("Timing in turns", Plan.turns, lambda setup, _: 15, reportable=True),
    Stage("Inversions", Plan.inversions, inversions_s, reportable=True),
)
