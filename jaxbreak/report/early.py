"""What can be said of a problem while its study is still under way."""

import math

from jaxbreak.analysis import performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.report import numbers, search, verdicts

_DRIFT = 4  # a ratio of two timings may be off by this factor, as each may be by 2


def outlook(analysis: Analysis) -> list[str]:
    """A provisional verdict on each model, once its training sweep has finished.

    The ladder is not yet refined, nor are costs timed in turns. Refinement only makes
    the solver cheaper. So a model that loses by more than timings drift has lost at
    these budgets, and any other may still pay off.
    """
    rungs, lines = analysis.ladders["tuned"].performances("avg"), []
    for model in analysis.models:
        trained = analysis.trained.of(model, "avg")
        matches = [(one, performance.compare(one, rungs).rung) for one in trained]
        slower = [
            one.solve_s / rung.solve_s
            for one, rung in matches
            if rung and not rung.is_baseline
        ]
        is_noisy = any(run.timing.noisy for run in analysis.comparison.runs[model])
        doubt = _DRIFT**2 if is_noisy else _DRIFT
        if all(math.isinf(one.nrmse) for one in trained):
            said = "diverges"
        elif not slower:
            said = "is no better than a free baseline"
        elif min(slower) > doubt:
            said = (
                f"never pays off: it is about {numbers.ratio(min(slower))} slower than "
                "a solver that is as accurate, even before that is refined"
            )
        else:
            said = "may pay off, but the solver's side is yet to be refined"
        budget = numbers.duration(max(one.budget_s or 0 for one in trained))
        lines.append(f"{analysis.label}: with up to {budget}, {model} {said}.")
    return lines


def conclusion(analysis: Analysis) -> list[str]:
    """The verdicts on a finished problem, in the words that the report will use.

    A search's nearest miss may pay off at too large an error, so its outcome is given.
    """
    searches = search.answers(analysis)
    others = [m for m in analysis.models if m not in analysis.comparison.evidence]
    return [
        *(f"{analysis.label}: {one.verdict}" for one in searches),
        *(verdicts.verdict(analysis, model) for model in others),
    ]
