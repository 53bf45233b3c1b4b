"""The flags that qualify a result, and when each is raised."""

import math
from collections.abc import Mapping, Sequence

from jaxbreak.analysis import performance
from jaxbreak.analysis.ladders import Ladder, reference_error
from jaxbreak.analysis.performance import Performance
from jaxbreak.core.measurement import Run
from jaxbreak.core.metrics import Case
from jaxbreak.storage.comparison import Comparison

_WIDE_GAP = 3  # whole numbers of steps leave gaps of two, which no search can close

FLAGS = {
    "diverged": "the surrogate's error is infinite, for at least one seed",
    "trivial": (
        "the surrogate is no better than a free baseline, so neither its N* nor its "
        "speed-up means anything"
    ),
    "coarsest_rung": (
        "the matched rung is the cheapest that was measured, and a cheaper one would "
        "make the surrogate look worse"
    ),
    "wide_gap": (
        "the next rung below the match is over three times faster, so a setting "
        "between them may be as accurate, and N* may be too small"
    ),
    "below_reference_error": (
        "the error is smaller than the reference's distance from a finer run of itself"
    ),
    "noisy": "a timing or training behind this N* scattered, or had to share its cores",
    "from_scratch": "a foundation model that was trained from random weights",
    "no_search": "the solver offered no settings to search, so N* may be too small",
    "failed_rung": "a rung of this ladder failed, so N* may be too small",
    "missing_seeds": "the runs of some seeds failed, and the others may flatter it",
    "declared": "a cost behind this N* was declared, and adds nothing to its interval",
    "external": "the model ran outside jaxbreak, so it did not share XLA's compilation",
}


def of_seeds(comparison: Comparison, seeds: Sequence[Run]) -> set[str]:
    """The flags of a trained configuration that do not depend on the ladder."""
    timings = [comparison.generation.solve, *(run.timing for run in seeds)]
    noisy_budget = any(r.training.noisy_data or r.training.is_crowded for r in seeds)
    external = seeds[0].training.external
    starts = [run.training.pretraining for run in seeds]
    return _raised(
        noisy=noisy_budget or any(timing.noisy for timing in timings),
        from_scratch=any(start and not start.checkpoint for start in starts),
        missing_seeds=not external and len(seeds) < comparison.seeds,
        declared=bool(external) or any(timing.declared for timing in timings),
        external=external in ("call", "file"),
    )


def of_match(
    comparison: Comparison,
    surrogate: Performance,
    ladders: Mapping[str, Ladder],
    name: str,
    case: Case,
) -> set[str]:
    """The flags that follow from comparing a configuration with the named ladder."""
    ladder = ladders[name]
    outcome = performance.compare(surrogate, ladder.performances(case))
    failed = comparison.failed_rungs.keys()
    was_refined = name == "tuned" and comparison.searched
    gap = ladder.gap_below(outcome.rung, case) if outcome.rung else None
    return _raised(
        diverged="diverged" in outcome.flags,
        trivial=performance.is_trivial(surrogate, ladders["tuned"].performances(case)),
        coarsest_rung="coarsest_rung" in outcome.flags and not ladder.searched_below,
        wide_gap=was_refined
        and math.isfinite(outcome.n_star)
        and (gap or 1) > _WIDE_GAP,
        below_reference_error=surrogate.nrmse
        < (reference_error(comparison, case) or 0),
        noisy=bool(outcome.rung and ladder.is_noisy(outcome.rung.name)),
        no_search=name == "tuned" and not comparison.searched,
        failed_rung=bool(failed if name == "tuned" else failed & set(comparison.paper)),
    )


def _raised(**conditions: bool) -> set[str]:
    return {flag for flag, holds in conditions.items() if holds}
