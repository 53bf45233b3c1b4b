"""Results in words: a table's cell, a sentence on a model, and a problem's answer."""

import math
from collections.abc import Collection

from jaxbreak.analysis import performance
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core import task
from jaxbreak.report import notes, numbers
from jaxbreak.report.numbers import duration, error, ratio, solves

_TYPICAL_ERROR = 0.01


def n_star(result: Result) -> str:
    """N* with its interval; or "never", and by how much."""
    if math.isfinite(result.n_star):
        return "{} ({})".format(*_with_interval(result))
    details = [f"{_slowdown(result)} slower"] if result.rung_s else []
    if math.isfinite(result.n_star_low):
        details.append(f"perhaps from {solves(result.n_star_low)}")
    return f"never ({'; '.join(details)})" if details else "never"


def speed_up(result: Result, interval: bool = True) -> str:
    """The matched solver's cost over that of inference, with its interval."""
    if result.speed_up is None:
        return "–"
    if not interval or result.speed_up_low is None or not result.speed_up_high:
        return ratio(result.speed_up)
    ends = result.speed_up_low, result.speed_up_high
    return "{} ({})".format(*numbers.with_interval(ratio, result.speed_up, *ends))


def marked(text: str, flags: Collection[str], field: str) -> str:
    """A cell with the flags that void or bound it, for a table without their names.

    Args:
        field: What it shows: `nrmse`, `n_star` or `speed_up`.
    """
    if "trivial" in flags:
        return f"{text} (trivial)" if field == "nrmse" else "trivial"
    if "coarsest_rung" in flags and not text.startswith("never"):
        text = {"n_star": "≥", "speed_up": "≤"}.get(field, "") + text
    return text + "‡" * ("below_reference_error" in flags)


def verdict(analysis: Analysis, model: str) -> str:
    """Whether a model pays off. The advice rests on the tuned ladder."""
    paper, tuned = analysis.headline(model)
    opening = f"On {analysis.label}, {model} with {_configuration(analysis, tuned)}"
    if "diverged" in tuned.flags:
        return f"{opening} diverges, so it never pays off."
    opening += f" reaches an error of {error(tuned.nrmse)}"
    if "trivial" in tuned.flags:
        free = task.describe(tuned.rung, analysis.comparison.given_frames)
        return f"{opening}, no better than {free}, so it never pays off."
    if math.isfinite(tuned.n_star):
        against_tuned = f"pays off against {_solver(tuned)} after {_after(tuned)}"
    else:
        against_tuned = (
            f"never pays off, because inference costs {_slowdown(tuned)} "
            f"{_solver(tuned)} that is as accurate"
        )
        if math.isfinite(low := tuned.n_star_low):
            against_tuned += f" (within the noise, it might after {solves(low)} solves)"
    if math.isfinite(paper.n_star):
        against_paper = f"it breaks even after {_after(paper)}"
    else:
        against_paper = f"it never does ({_slowdown(paper)} the matched solver)"
    sentence = f"{opening} and {against_tuned}; on the paper's ladder {against_paper}."
    pays = min(paper.n_star, tuned.n_star) < math.inf
    cautions = notes.on_flags({model: {*paper.flags, *tuned.flags}}) if pays else []
    return " ".join([sentence, *cautions, *notes.on_ladder(analysis.comparison)])


def answer(analysis: Analysis) -> tuple[str, str]:
    """A verdict of a few words on a problem, and its reason.

    It rests on the tuned ladder and the average case, and weighs every configuration.
    """
    comparison = analysis.comparison
    if not analysis.models and any(comparison.untrained.values()):
        why = "The search has trained no surrogate that could be faster."
        return "use the classical solver.", f"{why} {_cost_to_beat(analysis)}"
    if not analysis.models:
        return "no model has been trained.", _cost_to_beat(analysis)
    front = [r for r in analysis.front if (r.ladder, r.case) == ("tuned", "avg")]
    if not front:
        return "use the classical solver.", "Every surrogate diverges."
    paying = [result for result in front if math.isfinite(result.n_star)]
    best = min(paying or front, key=lambda result: (result.nrmse, result.n_star))
    reached = error(best.nrmse)
    configuration = _configuration(analysis, best)
    if paying:
        bound = "at least " if "coarsest_rung" in best.flags else ""
        count, interval = _with_interval(best)
        short = (
            f"{best.model} pays off after {bound}{count} solves, at an "
            f"error of {reached}."
        )
        reason = (
            f"{_how_many_pay(analysis)}That is with {configuration}, against "
            f"{_solver(best)} that is as accurate (90% interval: {interval})."
        )
        cautions = notes.cautions(comparison, {best.model: best.flags})
        return short, " ".join([reason, *cautions])
    if "trivial" in best.flags or not best.rung_s:
        outcome = (
            f"is no better than {task.describe(best.rung, comparison.given_frames)}"
        )
    else:
        outcome = (
            f"costs {_slowdown(best)} as much per solve as {_solver(best)} that is as "
            "accurate"
        )
    might = any(math.isfinite(result.n_star_low) for result in front)
    reason = (
        f"No surrogate pays off.{' Within the noise, one might.' * might} The most "
        f"accurate, {best.model} with {configuration}, reaches an error of {reached} "
        f"and {outcome}."
    )
    return "use the classical solver.", " ".join([reason, *notes.on_ladder(comparison)])


def _cost_to_beat(analysis: Analysis) -> str:
    best = performance.choose(analysis.methods("avg"), 1, _TYPICAL_ERROR).best
    reference_s = analysis.comparison.reference.solve_s
    sentence = (
        f"At an error of {_TYPICAL_ERROR:g}, the cost to beat is "
        f"{duration(best.solve_s)} per solve ({best.name}); the reference takes "
        f"{duration(reference_s)}."
    )
    return " ".join([sentence, *notes.on_ladder(analysis.comparison)])


def _how_many_pay(analysis: Analysis) -> str:
    if len(analysis.models) == 1:
        return ""
    headlines = [analysis.headline(model)[1] for model in analysis.models]
    count = sum(math.isfinite(result.n_star) for result in headlines)
    return (
        f"{count} of {len(headlines)} models can pay off; of those, it is the most "
        "accurate. "
    )


def _configuration(analysis: Analysis, result: Result) -> str:
    """Its budget and, if `results.csv` has no row for it, what else sets it apart."""
    budget = f"a budget of {duration(result.budget_s)}"
    if result in analysis.results:
        is_choice = result.model in analysis.comparison.untrained
        return f"{budget} ({result.swept})" if is_choice else budget
    details = filter(None, [result.swept, numbers.trajectories(result.n_train)])
    pointer = "; see front.csv" if result in analysis.front else ""
    return f"{budget} ({', '.join(details)}{pointer})"


def _solver(result: Result) -> str:
    return "a listed rung" if "no_search" in result.flags else "a tuned solver"


def _after(result: Result) -> str:
    bound = "at least " if "coarsest_rung" in result.flags else ""
    count, interval = _with_interval(result)
    return f"{bound}{count} solves (90%: {interval})"


def _with_interval(result: Result) -> tuple[str, str]:
    ends = result.n_star_low, result.n_star_high
    return numbers.with_interval(solves, result.n_star, *ends)


def _slowdown(result: Result) -> str:
    """The cost of inference over that of the matched rung."""
    assert result.rung_s
    return ratio(result.inference_s / result.rung_s)
