"""The flags that qualify a result, and when each is raised."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from jaxbreak.analysis import performance
from jaxbreak.analysis.ladders import MeasuredLadder, reference_error
from jaxbreak.analysis.performance import Performance
from jaxbreak.core.measurement import Run
from jaxbreak.core.metrics import Case
from jaxbreak.storage.comparison import Comparison

_WIDE_GAP = 3  # whole numbers of steps leave gaps of two, which no search can close


class Effect(Enum):
    """What a flag does to N*."""

    VOID = "N* means nothing"
    LOWER_BOUND = "N* is a lower bound"
    TOO_SMALL = "N* may be too small"
    TOO_LARGE = "N* may be too large"
    UNCERTAIN = "N* is less certain than its interval"


@dataclass(frozen=True)
class Flag:
    """A reason to trust a result less.

    Attributes:
        caution: A sentence with a place for the methods that have the flag. There is
            none where the verdict itself, or a sentence on the ladder, says it.
    """

    meaning: str
    effect: Effect
    caution: str = ""

    def __str__(self) -> str:
        return f"{self.meaning}, so {self.effect.value}"


FORWARD = {
    "diverged": Flag(
        "the surrogate's error is infinite for at least one seed", Effect.VOID
    ),
    "trivial": Flag(
        "the surrogate is no better than a free baseline",
        Effect.VOID,
        "A free baseline is as accurate as {}, so speed is of no use.",
    ),
    "coarsest_rung": Flag(
        "the matched rung is the cheapest that was measured", Effect.LOWER_BOUND
    ),
    "wide_gap": Flag(
        "the next rung below the match is over three times faster, and a setting "
        "between them may be as accurate",
        Effect.TOO_SMALL,
        "The ladder has a wide gap below the match of {}, so N* may be too small; "
        "offer your own solver more settings there, or give `find` more minutes.",
    ),
    "below_reference_error": Flag(
        "the error is smaller than the reference's distance from a finer run of itself",
        Effect.UNCERTAIN,
        "The error of {} is below the reference's own.",
    ),
    "noisy": Flag(
        "a timing or training behind this result scattered, or had to share its cores",
        Effect.UNCERTAIN,
        "Timings were noisy for {}, so the costs are uncertain.",
    ),
    "from_scratch": Flag(
        "a foundation model was trained from random weights",
        Effect.TOO_LARGE,
        "Training began from random weights, not pretrained ones, for {}.",
    ),
    "no_search": Flag("the solver offered no settings to search", Effect.TOO_SMALL),
    "failed_rung": Flag("a rung of this ladder failed", Effect.TOO_SMALL),
    "missing_seeds": Flag(
        "the runs of some seeds failed, and the others may flatter the model",
        Effect.TOO_SMALL,
        "The runs of some seeds failed for {}.",
    ),
    "declared": Flag(
        "a cost or a budget was declared, not measured",
        Effect.UNCERTAIN,
        "Some costs behind the results of {} were declared, not measured.",
    ),
    "external": Flag(
        "the model ran outside jaxbreak, without XLA's compilation",
        Effect.TOO_LARGE,
        "The code of {} ran outside jaxbreak, without XLA's compilation.",
    ),
}
#: The further flags of a race between inversions.
INVERSE = {
    "no_match": Flag(
        "no rung's inversion is within 2% of the surrogate's error, and the match is "
        "the cheapest within 2% of the most accurate one",
        Effect.TOO_LARGE,
        "No rung's inversion is as accurate as that of {}.",
    ),
    "no_race": Flag(
        "no inversion through a rung of this ladder is finite", Effect.VOID
    ),
    "iteration_limit": Flag(
        "the surrogate, its match or a cheaper inversion took all of `iterations`",
        Effect.UNCERTAIN,
        "The race of {} reached the limit of `iterations`; more may change N*.",
    ),
    "wrong_gradient": Flag(
        "the gradient of the surrogate or of the reference is over 25% off its own "
        "finite differences",
        Effect.UNCERTAIN,
        "The gradient of {} or of the reference is far from its finite differences.",
    ),
}
FLAGS = FORWARD | INVERSE


def have(raised: Collection[str], effect: Effect) -> bool:
    """Whether any of these flags has an effect."""
    return any(FLAGS[flag].effect is effect for flag in raised)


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
    ladders: Mapping[str, MeasuredLadder],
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
