"""Whether learning pays off: a sentence on each model, and an answer for a problem."""

import math

from jaxbreak.analysis import performance
from jaxbreak.analysis.results import Analysis, Result, foremost
from jaxbreak.core import task
from jaxbreak.core.measurement import Run
from jaxbreak.report import caveats, cells, numbers, rungs
from jaxbreak.report.numbers import duration, error, solves

_TYPICAL_ERROR = 0.01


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
        against_tuned = f"{pays(tuned)} against {_solver(tuned)} after {_after(tuned)}"
    else:
        against_tuned = f"never pays off, because it is {_slower(tuned)}"
        if math.isfinite(low := tuned.n_star_low):
            against_tuned += f" (within the noise, it might after {solves(low)} solves)"
    if math.isfinite(paper.n_star):
        probably = "probably " * math.isinf(paper.n_star_high)
        against_paper = f"it {probably}breaks even after {_after(paper)}"
    else:
        against_paper = f"it never does ({cells.slowdown(paper)} slower)"
    sentence = f"{opening} and {against_tuned}; on the paper's ladder {against_paper}."
    cautions = caveats.on_flags({model: {*paper.flags, *tuned.flags}})
    return " ".join([sentence, *cautions, *caveats.on_ladder(analysis.comparison)])


def brief(result: Result) -> str:
    """A verdict in a few words, to follow a model's name."""
    if "diverged" in result.flags:
        return "diverges"
    reached = f"at an error of {error(result.nrmse)}"
    if "trivial" in result.flags:
        return f"is no better than a free baseline, {reached}"
    if math.isinf(result.n_star):
        return f"is {cells.slowdown(result)} slower than the solver, {reached}"
    bound = "at least " if result.is_lower_bound else ""
    count, _ = cells.n_star_and_interval(result)
    return f"{pays(result)} after {bound}{count} solves, {reached}"


def pays(result: Result) -> str:
    """The verb for a finite N*, which is no surer than its interval."""
    return "probably pays off" if math.isinf(result.n_star_high) else "pays off"


def answer(analysis: Analysis) -> tuple[str, str]:
    """A verdict of a few words on a problem, and its reason.

    It rests on the tuned ladder and the average case, and weighs every configuration.
    """
    if not analysis.models and any(analysis.comparison.untrained.values()):
        why = "The search has trained no surrogate that could be faster."
        return "use the classical solver.", f"{why} {_cost_to_beat(analysis)}"
    if not analysis.models:
        return "no model has been trained.", _cost_to_beat(analysis)
    if (best := winner(analysis)) is None:
        return "use the classical solver.", _why_none_pays(analysis)
    _, interval = cells.n_star_and_interval(best)
    bound = "at most " if best.is_lower_bound else ""
    sentences = [
        f"With a budget of {duration(best.budget_s)} for data and training, it is "
        f"{bound}{cells.speed_up(best, interval=False)} faster than {_solver(best)} "
        "that is as accurate."
    ]
    if interval:
        sentences.append(f"The 90% interval of the number of solves is {interval}.")
    if best not in analysis.results:
        sentences.append(f"It is the run with {settings(best)}; see verdicts.csv.")
    flags = {best.model: set(best.flags)}
    if sooner := _far_sooner(analysis, best):
        budget = duration(sooner.budget_s)
        sentences.append(f"With {budget}, {name(analysis, sooner)} {brief(sooner)}.")
        flags.setdefault(sooner.model, set()).update(sooner.flags)
    if (count := len(analysis.models)) > 1:
        sentences.append(f"{len(_paying(analysis))} of {count} models can pay off.")
    sentences += caveats.cautions(analysis.comparison, flags)
    return f"{name(analysis, best)} {brief(best)}.", " ".join(sentences)


def winner(analysis: Analysis) -> Result | None:
    """The configuration that a problem's verdict names, if any pays off."""
    if not (paying := _paying(analysis)):
        return None
    return paying[foremost([(result.nrmse, result.n_star) for result in paying])]


def _paying(analysis: Analysis) -> list[Result]:
    headlines = [analysis.headline(model)[1] for model in analysis.models]
    return [result for result in headlines if math.isfinite(result.n_star)]


def chosen_kind(run: Run) -> str:
    """The model that a search chose, if it had several to choose from."""
    first = run.choice.partition(",")[0]
    return "" if "=" in first else first


def _far_sooner(analysis: Analysis, best: Result) -> Result | None:
    """Find a configuration with at most twice the error and a third of the N*."""
    rivals = [
        result
        for result in _front(analysis)
        if result.nrmse <= 2 * best.nrmse and result.n_star <= best.n_star / 3
    ]
    return min(rivals, key=lambda result: result.n_star, default=None)


def _front(analysis: Analysis) -> list[Result]:
    return [r for r in analysis.front if (r.ladder, r.case) == ("tuned", "avg")]


def _why_none_pays(analysis: Analysis) -> str:
    comparison = analysis.comparison
    if not (front := _front(analysis)):
        return "Every surrogate diverges."
    best = min(front, key=lambda result: result.nrmse)
    if "trivial" in best.flags or not best.rung_s:
        outcome = f"no better than {task.describe(best.rung, comparison.given_frames)}"
    else:
        outcome = _slower(best)
    sentences = ["No surrogate pays off."]
    if any(math.isfinite(result.n_star_low) for result in front):
        sentences.append("Within the noise, one might.")
    sentences.append(
        f"The most accurate, {name(analysis, best)} with a budget of "
        f"{duration(best.budget_s)}, reaches an error of {error(best.nrmse)} and is "
        f"{outcome}."
    )
    useful = [result for result in front if "trivial" not in result.flags]
    nearest = max(useful, key=lambda result: result.speed_up or 0, default=best)
    if nearest.model != best.model:
        sentences.append(
            f"The nearest to paying off, {nearest.model}, {brief(nearest)}."
        )
    sentences += caveats.on_flags({best.model: set(best.flags) - {"trivial"}})
    return " ".join([*sentences, *caveats.on_ladder(comparison)])


def _cost_to_beat(analysis: Analysis) -> str:
    best = performance.choose(analysis.methods("avg"), 1, _TYPICAL_ERROR).best
    reference_s = analysis.comparison.reference.solve_s
    sentence = (
        f"At an error of {_TYPICAL_ERROR:g}, the cost to beat is "
        f"{duration(best.solve_s)} per solve ({best.name}); the reference takes "
        f"{duration(reference_s)}."
    )
    key = rungs.key(analysis.comparison, best.name)
    return " ".join([sentence, *key, *caveats.on_ladder(analysis.comparison)])


def name(analysis: Analysis, result: Result) -> str:
    """A model's label or, if that stands for a search, the kind that it chose."""
    runs = analysis.comparison.runs[result.model]
    run = next(run for run in runs if run.training.checkpoint == result.checkpoint)
    kind = chosen_kind(run)
    return kind or result.model


def _configuration(analysis: Analysis, result: Result) -> str:
    """Describe a configuration by its budget, and by more if that is ambiguous."""
    budget = f"a budget of {duration(result.budget_s)}"
    if result in analysis.results:
        is_choice = result.model in analysis.comparison.untrained
        return f"{budget} ({result.swept})" if is_choice else budget
    return f"{budget} ({settings(result)}; see verdicts.csv)"


def settings(result: Result) -> str:
    """What tells a configuration from the others of its model and budget."""
    return ", ".join(filter(None, [result.swept, numbers.trajectories(result.n_train)]))


def _solver(result: Result) -> str:
    return "a listed rung" if "no_search" in result.flags else "a tuned solver"


def _slower(result: Result) -> str:
    return f"{cells.slowdown(result)} slower than {_solver(result)} that is as accurate"


def _after(result: Result) -> str:
    bound = "at least " if result.is_lower_bound else ""
    count, interval = cells.n_star_and_interval(result)
    remarks = [interval and f"90%: {interval}", "from one seed" * result.has_one_seed]
    return numbers.bracketed(f"{bound}{count} solves", ", ".join(filter(None, remarks)))
