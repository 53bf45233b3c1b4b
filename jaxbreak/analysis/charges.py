"""What N* leaves out: a model's search, a program's start-up, and all other work."""

from collections.abc import Iterable
from dataclasses import replace

from jaxbreak.analysis import allocation, performance
from jaxbreak.analysis.ladders import Ladder
from jaxbreak.analysis.performance import Performance
from jaxbreak.core.measurement import Run
from jaxbreak.core.metrics import Case
from jaxbreak.storage.comparison import TRAINING, Comparison


def n_star_with_search(
    comparison: Comparison, surrogate: Performance, ladder: Ladder, case: Case
) -> float:
    """N* if a surrogate also pays for every other run of its model."""
    search_s = allocation.really_spent_s(comparison.runs[surrogate.name])
    charged = replace(surrogate, upfront_s=search_s)
    return performance.compare(charged, ladder.performances(case)).n_star


def n_star_end_to_end(
    comparison: Comparison, surrogate: Performance, ladder: Ladder, case: Case
) -> float | None:
    """N* if a program also pays for its start-up, in the data and in the match."""
    reference = comparison.generation.solve
    if not reference.end_to_end:
        return None
    start_up_s = reference.end_to_end_s - reference.seconds
    needs_solver = comparison.given_frames > 1
    charged = replace(
        surrogate,
        upfront_s=surrogate.upfront_s + surrogate.n_train * start_up_s,
        solve_s=surrogate.solve_s + (start_up_s if needs_solver else 0),
    )
    rungs = [
        replace(rung, solve_s=timing.end_to_end_s) if timing else rung
        for rung, timing in zip(ladder.performances(case), ladder.timings, strict=True)
    ]
    return performance.compare(charged, rungs).n_star


def uncharged_s(comparison: Comparison, charged: Iterable[Run]) -> dict[str, float]:
    """The time that no budget is charged for, by purpose."""
    seconds = dict(comparison.wall_s)
    training_s = seconds.get(TRAINING, 0) - allocation.really_spent_s(charged)
    return seconds | {TRAINING: max(0.0, training_s)}
