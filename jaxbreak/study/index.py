"""The manifest's index of a problem's finished jobs. It follows from the records."""

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.plugins import name_of
from jaxbreak.storage import comparison
from jaxbreak.storage.manifest import Entry, Keys
from jaxbreak.study.jobs.data import Generate
from jaxbreak.study.jobs.measure import Subject
from jaxbreak.study.jobs.training import ModelSubject
from jaxbreak.study.plan.ledger import Ledger


def analysis(ledger: Ledger) -> Analysis:
    return Analysis(comparison.read(ledger.folder, entry(ledger)))


def entry(ledger: Ledger) -> Entry:
    """The index of a problem whose ladder has been searched."""
    assert ledger.search
    setup, measured, failed, diverged = ledger.setup, {}, {}, {}
    for name, rung in ledger.rungs.items():
        subject, data = ledger.subject(rung), ledger.cut_short.get(name)
        last = data or ledger.timing(subject) or ledger.score(subject)
        if last.done and (keys := _keys(ledger, subject)):
            measured[name] = keys
            sample = Generate(setup, ledger.folder, 1, rung).diverged_on()
            if sample is not None and (data or ledger.is_trained):
                diverged[name] = sample
        elif failure := ledger.folder.failure(last.key):
            failed[name] = failure.cause
    superseded = [job for timings in ledger.timings.values() for job in timings[:-1]]
    return Entry(
        problem=setup.entry.shown,
        variant=setup.entry.variant,
        facts=_facts(ledger),
        layout=setup.task.layout,
        given_frames=setup.task.given_frames,
        error=name_of(setup.task.error),
        cost=setup.study.cost,
        interval=setup.problem.frame_interval(),
        trajectories=ledger.folder.trajectories(setup.data_key),
        generation=ledger.generation.key,
        calibration=ledger.calibration.key,
        search=ledger.search.key,
        reference=setup.ladder.reference.name,
        paper=tuple(rung.name for rung in setup.ladder.paper),
        rungs=measured,
        failed_rungs=failed,
        diverged_rungs=diverged,
        runs=_runs(ledger, {setup.ladder.reference.name, *measured}),
        searches=ledger.searches,
        seeds=len(setup.study.seeds),
        turns=ledger.race.key if ledger.race else None,
        preparation=tuple({job.key: job for job in ledger.preparation if job.done}),
        superseded=tuple(job.key for job in superseded if job.done),
        identities=setup.computations(),
        inverse=ledger.inverse,
    )


def _runs(ledger: Ledger, rungs: set[str]) -> dict[str, tuple[Keys, ...]]:
    """The finished runs of each model. A hybrid counts only if its rung does."""
    runs: dict[str, list[Keys]] = {one.shown: [] for one in ledger.setup.study.models}
    for run in (run for run in ledger.runs.values() if run.done):
        one = run.configuration
        solver = one.corrected.name if one.corrected else None
        chosen = [other.key for other in ledger.chosen if other.model == one.model]
        if solver in (None, *rungs) and (keys := _keys(ledger, ModelSubject(run))):
            is_trial = bool(chosen) and one.key not in chosen
            runs[one.model].append(
                keys.replace(
                    weights=run.key, solver=solver, choice=one.choice, is_trial=is_trial
                )
            )
    for external in ledger.setup.externals:
        if keys := _keys(ledger, external):
            runs[external.title].append(keys.replace(declared=external.training()))
    return {model: tuple(keys) for model, keys in runs.items()}


def _keys(ledger: Ledger, subject: Subject) -> Keys | None:
    """The keys of a method's records, or None unless it is scored and timed."""
    score, timing = ledger.score(subject), ledger.timing(subject)
    if not score.done or not (timing.done if timing else score.result().timing):
        return None
    return Keys(score=score.key, cost=timing.key if timing else None)


def _facts(ledger: Ledger) -> dict[str, str]:
    facts = ledger.setup.problem.facts()
    if cause := ledger.calibration.result().refined_failure:
        unknown = f"the finer run failed, so the reference's error is unknown ({cause})"
        facts["caveat"] = "; ".join(filter(None, [facts.get("caveat"), unknown]))
    return facts
