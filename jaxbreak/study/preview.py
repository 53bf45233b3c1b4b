"""A dry run: what a study would do, without computing anything."""

from collections.abc import Sequence

from jaxbreak.report.numbers import duration
from jaxbreak.study.arena import Arena
from jaxbreak.study.plan import larger_runs, swept_runs


def preview(arenas: Sequence[Arena]) -> str:
    study = arenas[0].study
    lines = [f"{study.title} ({study.scale} scale)"]
    runs, total_s = 0, 0.0
    for arena in arenas:
        problem, study = arena.problem, arena.study
        models = {c.model: c.blueprint.options for c in arena.candidates}
        rows = problem.facts() | {
            "trajectories": f"{arena.test_trajectories:,} test, {study.validation_trajectories:,} validation",
            "paper ladder": f"{len(problem.paper_rungs())} rungs and the reference",
            "tuned ladder": f"a search among {sum(map(len, problem.families())):,} candidates",
        }
        for model in study.models:
            settings = [f"{k} in {list(v)}" for k, v in model.sweep.items()]
            settings += [f"{k} = {v}" for k, v in models[model.shown].items() if k not in model.sweep]
            rows[f"model {model.shown}"] = ", ".join(settings) or "as defined"
        if study.models:
            shares = ", ".join(f"{100 * share:g}%" for share in study.data_shares)
            rows["swept budgets"] = f"{_seconds(study.budgets)}, each with {shares} on data"
        if study.larger_budgets:
            rows["larger budgets"] = f"{_seconds(study.larger_budgets)}, with data from the power law"
        lines += ["", arena.label, *(f"  {name:<16} {value}" for name, value in rows.items())]
        runs += swept_runs(arena) * len(study.budgets) + larger_runs(arena) * len(study.larger_budgets)
        total_s += swept_runs(arena) * sum(study.budgets) + larger_runs(arena) * sum(study.larger_budgets)

    if study.models:
        lines += [
            "",
            f"Total budget: {total_s:,.0f} s ({duration(total_s)}) in {runs} training runs.",
            "That is an upper estimate, since runs share their data. Test data, ladders and compilation come on top.",
        ]
    return "\n".join(lines)


def _seconds(budgets: Sequence[float]) -> str:
    return ", ".join(f"{budget:.12g}" for budget in budgets) + " s"
