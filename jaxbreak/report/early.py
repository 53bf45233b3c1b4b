"""What can be said of a problem while its study is still under way."""

import math

from jaxbreak.analysis import performance
from jaxbreak.analysis.results import Analysis
from jaxbreak.report import numbers, verdicts

_DRIFT = 4  # of a ratio, since each timing on its own may be off by a factor of two


def outlook(analysis: Analysis) -> list[str]:
    """After the sweep, before the ladder is refined and costs are timed in turns.

    Refinement only makes the solver cheaper. So a model that loses by more than
    timings drift has lost at these budgets, and any other race is still open.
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
                "a solver that is as accurate"
            )
        else:
            said = "may pay off; the solver's side is refined next"
        budget = numbers.duration(max(one.budget_s or 0 for one in trained))
        lines.append(f"{analysis.label}: with up to {budget}, {model} {said}.")
    return lines


def conclusion(analysis: Analysis) -> list[str]:
    """Of a finished problem, in the words that the report will use."""
    return [verdicts.verdict(analysis, model) for model in analysis.models]
