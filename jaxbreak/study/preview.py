"""A dry run: what a study would do, without running any of its jobs."""

from collections.abc import Sequence
from statistics import fmean

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.plugins import name_of
from jaxbreak.core.scoring import POOLED
from jaxbreak.report.caveats import LEAST_TRAINING_S, MORE_TRAINING
from jaxbreak.report.numbers import counted, duration, size
from jaxbreak.study import needs
from jaxbreak.study.jobs.ladder import search_duration_s
from jaxbreak.study.setup import Configuration, Setup
from jaxbreak.study.spec import AUTO
from jaxbreak.timing import devices
from jaxbreak.training.loop import division

# The jobs of a problem's costing, data, search and turns, and of some twenty tuned
# rungs.
_OTHER_JOBS = 45
_RUNTIME_BYTES = 1e9  # Python, JAX and its compiler


def preview(setups: Sequence[Setup]) -> str:
    study = setups[0].study
    lines = [f"{study.title} ({study.scale} scale)"]
    for setup in setups:
        with within(setup.label):
            setup.try_out()
        rows = _description(setup).items()
        lines += ["", setup.label, *(f"  {name:<16} {value}" for name, value in rows)]
    if budgets := [budget for setup in setups for budget in _budgets(setup)]:
        total_s = sum(budgets)
        longer = "" if duration(total_s).endswith(" s") else f" ({duration(total_s)})"
        lines += [
            "",
            f"Total budget: {total_s:,.0f} s{longer} in {len(budgets)} training runs.",
            "That is an upper estimate, since runs share their data. Test data, "
            "ladders and compilation come on top.",
        ]
    return "\n".join([*lines, "", *_resources(setups)])


def _description(setup: Setup) -> dict[str, str]:
    study, count = setup.study, len(setup.ladder.candidates())
    tests, validation = study.held_out
    search = f"a search among {count:,} candidates"
    rows = setup.problem.facts() | {
        "trajectories": f"{tests:,} test, {validation:,} validation",
        "paper ladder": f"{counted(len(setup.ladder.paper), 'rung')} and the reference",
        "tuned ladder": search if count else "no search: give `ranges` or `tuned`",
    }
    if setup.problem.available and not count:
        rows["tuned ladder"] = "the same"
    options = {c.model: c.spec.options for c in setup.configurations}
    for model in study.models:
        known = options.get(model.shown, model.options) | model.form.given
        fixed = {k: v for k, v in known.items() if k not in model.sweep}
        settings = [f"{name} in {list(values)}" for name, values in model.sweep.items()]
        settings += [f"{name} = {value}" for name, value in fixed.items()]
        if model.name == AUTO:
            minutes = model.search.minutes
            settings = [
                f"a search of {minutes:g} min for an error of {study.target_error:g}"
            ]
        elif model.is_searched:
            settings.append("its rung chosen among three")
        rows[f"model {model.shown}"] = ", ".join(settings) or "as defined"
    for external in setup.external_models:
        budget_s = external.training().budget_s
        rows[f"model {external.title}"] = f"trained elsewhere, for {duration(budget_s)}"
    if available := setup.problem.available:
        rows["trajectories"] += f", {available:,} train"
    if setup.task.error != POOLED:
        rows["error"] = name_of(setup.task.error)
    if setup.inverse:
        rows |= setup.inverse.facts()
    if study.budgets:
        shares = ", ".join(f"{100 * share:g}%" for share in study.data_shares)
        rows["swept budgets"] = f"{_seconds(study.budgets)}, each with {shares} on data"
        if available and (budgets := _swept(setup)):
            rows["real training"] = f"{duration(_training_s(setup, budgets))} in all"
            if _training_s(setup, budgets) < LEAST_TRAINING_S * len(budgets):
                rows["real training"] += f"; {MORE_TRAINING}"
    if larger := study.larger_budgets:
        rows["larger budgets"] = f"{_seconds(larger)}, with data from the power law"
    return rows


def _resources(setups: Sequence[Setup]) -> list[str]:
    hardware, memory = devices.hardware(), devices.memory()
    jobs = sum(map(_jobs, setups))
    seconds = sum(map(_duration_s, setups))
    data = needs.shared_bytes(
        (setup.rung_key(setup.ladder.reference), _data_bytes(setup)) for setup in setups
    )
    checkpoints = sum(map(_checkpoint_bytes, setups))
    models = [one for setup in setups for one in setup.configurations]
    on_device = max((_step_bytes(one, hardware.devices) for one in models), default=0)
    on_device = max(on_device, *map(needs.solver_bytes, setups))
    on_host = max(map(_host_bytes, setups))
    if hardware.platform == "cpu":
        on_host += hardware.devices * on_device
    rows = {
        "jobs": f"about {jobs:,}",
        "device-hours": f"about {hardware.devices * seconds / 3600:,.1f}",
        "disk": (
            f"about {size(data + checkpoints)}: {size(data)} of trajectories, "
            f"{size(checkpoints)} of checkpoints"
        ),
        "peak memory": f"about {size(on_host)} of {size(memory.host)} on the host; "
        f"a solve or a training step, {size(on_device)} of {size(memory.device)} on "
        "each device",
    }
    lines = [f"Estimates for {hardware}, from a guess at the solver's speed:"]
    lines += [f"  {name:<16} {value}" for name, value in rows.items()]
    try:
        for setup in setups:
            needs.check_memory(setup, memory, hardware.devices)
    except InputError as error:
        lines.append(f"It would be refused here. {error}")
    return lines


def _budgets(setup: Setup) -> list[float]:
    study = setup.study
    models = sum(model.name != AUTO for model in study.models)
    models -= len(setup.external_models)
    # A learned solver also tries two rungs that it does not keep.
    trials = 2 * sum(m.is_searched and m.name != AUTO for m in study.models)
    others = trials * sorted(study.budgets)[:1] + models * [*study.larger_budgets]
    return _swept(setup) + len(study.seeds) * others


def _swept(setup: Setup) -> list[float]:
    """The budget of each run of the sweep, if no two shares buy the same data."""
    study = setup.study
    searched = sum(m.is_searched and m.name != AUTO for m in study.models)
    repeats = (len(setup.configurations) + searched) * len(study.data_shares)
    return repeats * len(study.seeds) * [*study.budgets]


def _training_s(setup: Setup, budgets: list[float]) -> float:
    """The time that these runs take. Existing data are charged, but take no time."""
    existing = setup.problem.existing("train")
    if not existing:
        return sum(budgets)
    whole_s, shares = len(existing) * existing.price_s, setup.study.data_shares
    return sum(b - fmean(min(share * b, whole_s) for share in shares) for b in budgets)


def _duration_s(setup: Setup) -> float:
    """A guess at a problem's time: a second a job, and its solves and budgets."""
    study, solve_s = setup.study, setup.problem.guess_s()
    solves = 20 + 6 * study.test_trajectories
    if setup.inverse:
        solves += 10 * sum(study.held_out) * setup.inverse.counts[-1]
    minutes = sum(model.search.minutes for model in study.models if model.name == AUTO)
    spent_s = _training_s(setup, _budgets(setup)) + 60 * minutes
    return _jobs(setup) + search_duration_s(setup, solve_s) + solves * solve_s + spent_s


def _jobs(setup: Setup) -> int:
    """An estimate of a problem's number of jobs.

    A run is trained and scored, and a rung or a configuration adds two jobs as well.
    """
    pairs = len(_budgets(setup)) + len(setup.configurations) + len(setup.ladder.paper)
    return 2 * pairs + _OTHER_JOBS


def _n_train(setup: Setup) -> int:
    study, guess_s = setup.study, setup.problem.guess_s()
    largest = max((*study.budgets, *study.larger_budgets), default=0)
    data_s = max(study.data_shares) * largest
    return round(min(setup.most_trajectories, data_s / max(guess_s, 1e-9)))


def _data_bytes(setup: Setup) -> int:
    if setup.problem.existing("test"):
        return 0
    return (sum(setup.study.held_out) + _n_train(setup)) * setup.task.sample_bytes


def _checkpoint_bytes(setup: Setup) -> float:
    parameters = fmean([one.parameters for one in setup.configurations] or [0])
    return 4 * parameters * len(_budgets(setup))


def _step_bytes(configuration: Configuration, count: int) -> int:
    spec = configuration.spec
    samples = division(
        spec.recipe, spec.values(), count, has_statistics=False
    ).micro_batch
    return needs.training_bytes(configuration) + samples * spec.activation_bytes()


def _host_bytes(setup: Setup) -> float:
    """An estimate of the host's peak memory, with the largest training set it holds."""
    held = min(
        _n_train(setup) * setup.problem.layout.nbytes, 1e9 * setup.study.data_memory_gb
    )
    return (
        _RUNTIME_BYTES + held + needs.scoring_bytes(setup, devices.hardware().devices)
    )


def _seconds(budgets: Sequence[float]) -> str:
    return ", ".join(f"{budget:.12g}" for budget in budgets) + " s"
