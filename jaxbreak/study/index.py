"""The manifest's index of a problem's finished jobs. It follows from the records."""

from typing import Any

from jaxbreak.analysis.iterations import AS_GOOD
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.plugins import name_of
from jaxbreak.storage import comparison, inversions
from jaxbreak.storage.manifest import Entry, InverseEntry, InverseKeys, Keys
from jaxbreak.study.jobs.data import Generate
from jaxbreak.study.jobs.job import Job
from jaxbreak.study.jobs.measure import Subject
from jaxbreak.study.jobs.training import ModelSubject
from jaxbreak.study.plan.ledger import Ledger


def analysis(ledger: Ledger) -> Analysis:
    return Analysis(comparison.read(ledger.folder, entry(ledger)))


def of_inversions(ledger: Ledger) -> Analysis:
    forward = analysis(ledger).comparison
    measured = inversions.read(ledger.folder, _inverse(ledger), forward)
    return Analysis(measured.comparison, AS_GOOD)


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
    races = ledger.race.series if ledger.race else []
    superseded: list[Job[Any]] = [*ledger.screenings, *races[:-1]]
    superseded += [job for timings in ledger.timings.values() for job in timings[:-1]]
    is_inverted = ledger.inverted and ledger.inverted.is_finished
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
        inverse=_inverse(ledger) if is_inverted else None,
    )


def _inverse(ledger: Ledger) -> InverseEntry:
    own = ledger.inverted
    assert own
    keys, failed, trained = {}, {}, ledger.trained
    jobs: list[Job[Any] | None] = [own.prior, *(own.race.series if own.race else ())]
    for name, subject in own.through.items():
        jobs += [score := ledger.score(subject), timing := ledger.timing(subject)]
        if timing and timing.done:
            counts, few = tuple(sorted(own.iterations[name])), subject.iterations
            keys[name] = InverseKeys(
                score=score.key, cost=timing.key, iterations=counts, timed=few
            )
        elif failure := ledger.folder.failure((timing or score).key):
            failed[name] = failure.cause
    return InverseEntry(
        facts=own.prior.problem.facts(),
        noise=own.prior.problem.settings.noise,
        posed=own.prior.key,
        rungs={name: one for name, one in keys.items() if name not in trained},
        runs={name: one for name, one in keys.items() if name in trained},
        failed_rungs={name: why for name, why in failed.items() if name not in trained},
        turns=own.race.key if own.race else None,
        jobs=tuple(job.key for job in jobs if job and job.done),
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
