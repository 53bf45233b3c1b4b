"""The short answer for a problem, whatever the number of models and budgets."""

import math

from jaxbreak.analysis import advice
from jaxbreak.report import numbers, words
from jaxbreak.report.scored import Scored

_TYPICAL_ERROR = 0.01


def answer(s: Scored) -> tuple[str, str]:
    """A verdict of a few words, and its reason.

    It rests on the tuned ladder and the average case, at any budget.
    """
    results = [r for r in s.results if (r.ladder, r.case) == ("tuned", "avg")]
    if not results:
        return "no model has been trained.", _classical(s)
    paying = [r for r in results if math.isfinite(r.n_star)]
    best = min(paying or results, key=lambda r: (r.nrmse, r.n_star))
    if math.isinf(best.nrmse):
        return "use the classical solver.", "Every surrogate diverges."
    error, budget = numbers.error(best.nrmse), numbers.duration(best.budget_s)
    if paying:
        count, models = len({r.model for r in paying}), len(s.race.runs)
        among = (
            (
                f"{count} of {models} models can pay off; of those, it is the most "
                "accurate. "
            )
            if models > 1
            else ""
        )
        bound = "at least " if "coarsest_rung" in best.flags else ""
        interval = (
            f"90% interval: {numbers.solves(best.n_star_low)} to "
            f"{numbers.solves(best.n_star_high)}"
        )
        reason = (
            f"{among}That is with a budget of {budget}, against a tuned solver that "
            f"is as accurate ({interval})."
        )
        return (
            (
                f"{best.model} pays off after {bound}{numbers.solves(best.n_star)} "
                f"solves, at an error of {error}."
            ),
            " ".join([reason, *words.cautions(s.race, [best])]),
        )
    if best.rung_s:
        reason = (
            f"costs {words.dearer(best)} as much per solve as a tuned solver that is "
            "as accurate"
        )
    else:
        reason = "is no better than repeating frame 0"
    doubt = (
        " Within the noise, one might."
        if any(math.isfinite(r.n_star_low) for r in results)
        else ""
    )
    return (
        "use the classical solver.",
        f"No surrogate pays off.{doubt} The most accurate, {best.model} with a budget "
        f"of {budget}, reaches an error of {error} and {reason}.",
    )


def _classical(s: Scored) -> str:
    best = advice.choose(advice.methods(s.race, [], "avg"), 1, _TYPICAL_ERROR).best
    return (
        f"At an error of {_TYPICAL_ERROR:g}, the cost to beat is "
        f"{numbers.duration(best.solve_s)} per solve ({best.name}); the reference "
        f"takes {numbers.duration(s.race.generation.solve.seconds)}."
    )
