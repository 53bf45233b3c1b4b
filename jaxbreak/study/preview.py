"""A dry run: what a study would do, without computing anything."""

from collections.abc import Sequence
from statistics import fmean

from jaxbreak.core.errors import InputError
from jaxbreak.report.numbers import duration, size
from jaxbreak.study import needs
from jaxbreak.study.arena import Arena, Candidate
from jaxbreak.study.stages import STAGES, larger_budgets, swept_budgets
from jaxbreak.timing import devices
from jaxbreak.training.loop import division

# A problem's costing, test data, search and training data, and some ten rungs of its
# tuned ladder.
_OTHER_JOBS = 15
_RUNTIME_BYTES = 1e9  # Python, JAX and its compiler


def preview(arenas: Sequence[Arena]) -> str:
    study = arenas[0].study
    lines = [f"{study.title} ({study.scale} scale)"]
    for arena in arenas:
        problem, study = arena.problem, arena.study
        models = {c.model: c.blueprint.options for c in arena.candidates}
        rows = problem.facts() | {
            "trajectories": (
                f"{arena.test_trajectories:,} test, {study.validation_trajectories:,} "
                "validation"
            ),
            "paper ladder": f"{len(problem.paper_rungs())} rungs and the reference",
            "tuned ladder": (
                f"a search among {sum(map(len, problem.families())):,} candidates"
            ),
        }
        for model in study.models:
            settings = [f"{k} in {list(v)}" for k, v in model.sweep.items()]
            settings += [
                f"{k} = {v}"
                for k, v in models[model.shown].items()
                if k not in model.sweep
            ]
            rows[f"model {model.shown}"] = ", ".join(settings) or "as defined"
        if study.models:
            shares = ", ".join(f"{100 * share:g}%" for share in study.data_shares)
            rows["swept budgets"] = (
                f"{_seconds(study.budgets)}, each with {shares} on data"
            )
        if study.larger_budgets:
            rows["larger budgets"] = (
                f"{_seconds(study.larger_budgets)}, with data from the power law"
            )
        lines += [
            "",
            arena.label,
            *(f"  {name:<16} {value}" for name, value in rows.items()),
        ]

    if budgets := [budget for arena in arenas for budget in _budgets(arena)]:
        lines += [
            "",
            (
                f"Total budget: {sum(budgets):,.0f} s ({duration(sum(budgets))}) in "
                f"{len(budgets)} training runs."
            ),
            (
                "That is an upper estimate, since runs share their data. Test data, "
                "ladders and compilation come on top."
            ),
        ]
    return "\n".join([*lines, "", *_resources(arenas)])


def _resources(arenas: Sequence[Arena]) -> list[str]:
    hardware, memory = devices.hardware(), devices.memory()
    jobs = sum(
        len(_budgets(a))
        + len(a.candidates)
        + len(a.problem.paper_rungs())
        + _OTHER_JOBS
        for a in arenas
    )
    seconds = sum(stage.guess_s(arena) for arena in arenas for stage in STAGES)
    data = sum(
        {
            arena.key: _trajectories(arena) * arena.problem.layout.nbytes
            for arena in arenas
        }.values()
    )
    checkpoints = sum(map(_checkpoint_bytes, arenas))
    on_device = max(
        (_step_bytes(c, hardware.devices) for a in arenas for c in a.candidates),
        default=0,
    )
    on_host = max(map(_host_bytes, arenas)) + (
        hardware.devices * on_device if hardware.platform == "cpu" else 0
    )
    rows = {
        "jobs": f"about {jobs:,}",
        "device-hours": f"about {hardware.devices * seconds / 3600:,.1f}",
        "disk": (
            f"about {size(data + checkpoints)}: {size(data)} of trajectories, "
            f"{size(checkpoints)} of checkpoints"
        ),
        "peak memory": f"about {size(on_host)} of {size(memory.host)} on the host; "
        f"a training step, {size(on_device)} of {size(memory.device)} on each device",
    }
    lines = [f"Estimates for {hardware}, from a guess at the solver's speed:"]
    lines += [f"  {name:<16} {value}" for name, value in rows.items()]
    try:
        for arena in arenas:
            needs.check_memory(arena, memory, hardware.devices)
    except InputError as error:
        lines.append(f"It would be refused here. {error}")
    return lines


def _budgets(arena: Arena) -> list[float]:
    return swept_budgets(arena) + larger_budgets(arena)


def _n_train(arena: Arena) -> int:
    study, guess_s = arena.study, arena.problem.guess_s()
    data_s = max(study.data_shares) * max(
        (*study.budgets, *study.larger_budgets), default=0
    )
    return round(min(study.max_trajectories, data_s / max(guess_s, 1e-9)))


def _trajectories(arena: Arena) -> int:
    return arena.test_trajectories + (
        arena.study.validation_trajectories + _n_train(arena)
    ) * bool(arena.candidates)


def _checkpoint_bytes(arena: Arena) -> float:
    return (
        4
        * len(_budgets(arena))
        * fmean([candidate.parameters for candidate in arena.candidates] or [0])
    )


def _step_bytes(candidate: Candidate, count: int) -> int:
    blueprint = candidate.blueprint
    samples = division(
        blueprint.recipe, blueprint.layout, count, has_statistics=False
    ).micro_batch
    return needs.training_bytes(candidate) + samples * blueprint.activation_bytes()


def _host_bytes(arena: Arena) -> float:
    """Of the runs whose data are held in memory, the largest may take all of the
    allowance.
    """
    held = min(
        _n_train(arena) * arena.problem.layout.nbytes, 1e9 * arena.study.data_memory_gb
    )
    return (
        _RUNTIME_BYTES + held + needs.scoring_bytes(arena, devices.hardware().devices)
    )


def _seconds(budgets: Sequence[float]) -> str:
    return ", ".join(f"{budget:.12g}" for budget in budgets) + " s"
