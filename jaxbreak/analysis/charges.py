"""Costs that N* leaves out: model search, a program's start-up, and other overhead."""

from collections.abc import Iterable
from dataclasses import replace

from jaxbreak.analysis import allocation, performance
from jaxbreak.analysis.ladders import MeasuredLadder
from jaxbreak.analysis.performance import Performance
from jaxbreak.core.measurement import Run
from jaxbreak.core.metrics import Case
from jaxbreak.storage.comparison import TRAINING, Comparison


def n_star_with_search(
    comparison: Comparison, surrogate: Performance, ladder: MeasuredLadder, case: Case
) -> float:
    """N* if a surrogate also pays for every other run of its model, and its search."""
    search_s = allocation.really_spent_s(comparison.runs[surrogate.name])
    search_s += comparison.search_s.get(surrogate.name, 0)
    charged = replace(surrogate, upfront_s=search_s)
    return performance.compare(charged, ladder.performances(case)).n_star


def n_star_end_to_end(
    comparison: Comparison,
    surrogate: Performance,
    run: Run,
    ladder: MeasuredLadder,
    tuned: MeasuredLadder,
    case: Case,
) -> float | None:
    """N* if every run of an external solver also pays for its start-up.

    That includes the runs that make training data, and those inside a surrogate.

    Args:
        run: One of the surrogate's seeds.
    """
    reference = comparison.generation.as_rung
    if not reference.end_to_end:
        return None
    start_up_s = reference.end_to_end_s - reference.seconds
    needs_solver = comparison.given_frames > 1
    timings = dict(zip(tuned.rungs, tuned.timings, strict=True))
    source = timings.get(run.training.form.get("train_on", "")) or reference
    corrected_s = run.timing.end_to_end_s - run.timing.seconds
    each_s = source.end_to_end_s - source.seconds + corrected_s
    if start_up_s:  # data are made at throughput, also where costs are latencies
        busy = comparison.generation.solve
        each_s *= (busy.end_to_end_s - busy.seconds) / start_up_s
    charged = replace(
        surrogate,
        upfront_s=surrogate.upfront_s + surrogate.n_train * each_s,
        solve_s=surrogate.solve_s + corrected_s + (start_up_s if needs_solver else 0),
    )
    rungs = [
        replace(rung, solve_s=timing.end_to_end_s) if timing else rung
        for rung, timing in zip(ladder.performances(case), ladder.timings, strict=True)
    ]
    return performance.compare(charged, rungs).n_star


def uncharged_s(comparison: Comparison, charged: Iterable[Run]) -> dict[str, float]:
    """The time that no budget is charged for, by purpose."""
    seconds = dict(comparison.wall_s)
    trained_here = [run for run in charged if not run.training.external]
    training_s = seconds.get(TRAINING, 0) - allocation.really_spent_s(trained_here)
    return seconds | {TRAINING: max(0.0, training_s)}
