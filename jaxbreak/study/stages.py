"""The stages of a study, in order.

Each is planned from the finished records of those before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxbreak.study.arena import Arena
from jaxbreak.study.jobs import Job
from jaxbreak.study.plan import Plan


@dataclass(frozen=True)
class Stage:
    name: str
    jobs: Callable[[Plan], Sequence[Job[Any]]]
    guess_s: Callable[[Arena], float]  # how long it takes, before it can be planned
    reportable: bool = False  # whether there is something to report once it is done


def swept_budgets(arena: Arena) -> list[float]:
    """The budget of each run of the sweep, at most: shares that buy the same data run
    once.
    """
    study = arena.study
    return (
        [*study.budgets]
        * len(arena.candidates)
        * len(study.data_shares)
        * len(study.seeds)
    )


def larger_budgets(arena: Arena) -> list[float]:
    return (
        [*arena.study.larger_budgets] * len(arena.study.models) * len(arena.study.seeds)
    )


STAGES = (
    Stage("Costing", Plan.costing, lambda arena: 0),
    Stage(
        "Test data",
        Plan.calibration,
        lambda a: 3 + (a.test_trajectories + 10) * a.problem.guess_s(),
    ),
    Stage("Ladder search", Plan.search, lambda a: 22 + 10 * a.problem.guess_s()),
    Stage(
        "Rungs",
        Plan.rungs,
        lambda a: 25 + 4 * a.test_trajectories * a.problem.guess_s(),
        reportable=True,
    ),
    Stage("Training data", lambda plan: plan.data(plan.sweep()), lambda a: 0),
    Stage(
        "Allocation sweep", Plan.sweep, lambda a: sum(swept_budgets(a)), reportable=True
    ),
    Stage(
        "More training data", lambda plan: plan.data(plan.extrapolation()), lambda a: 0
    ),
    Stage(
        "Larger budgets",
        Plan.extrapolation,
        lambda a: sum(larger_budgets(a)),
        reportable=True,
    ),
)
