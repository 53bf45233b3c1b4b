"""Run folders of format 1, in which one record held a run's training, score and cost.

They are read as they are. `study.migration` carries their work over to a new run.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic import Field

from jaxbreak.core import metrics
from jaxbreak.core.measurement import Errors, Floats, Measurement, Run, Timing, Training
from jaxbreak.core.task import PERSISTENCE, ZERO
from jaxbreak.storage import comparison, records
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.folder import StoredRun
from jaxbreak.storage.manifest import Manifest, ProblemSummary


class Entry(ProblemSummary):
    trajectories: str
    generation: str
    step_times: tuple[str, ...]
    data: tuple[str, ...] = ()
    calibration: str
    search: str
    rungs: tuple[str, ...]
    runs: dict[str, tuple[str, ...]]


class RunRecord(records.Record, Training):
    configuration: str = Field(alias="candidate")
    validation: Errors
    test: Errors
    inference: Timing
    snapshot: Floats

    @property
    def training(self) -> Training:
        return Training(**{name: getattr(self, name) for name in Training.model_fields})


class _Calibration(records.Record):
    reference: str
    persistence: Errors
    refined: Errors | None
    snapshot: Floats
    vorticity: Floats | None = None


class _Search(records.RungSearch):
    paper: tuple[str, ...]


class _Rung(records.Record):
    name: str
    errors: Errors
    timing: Timing


def read(folder: StoredRun, entry: Entry) -> Comparison:
    generation = folder.read(entry.generation, records.Generation)
    old = folder.read(entry.calibration, _Calibration)
    search = folder.read(entry.search, _Search)
    calibration = records.Calibration(
        baselines=_baselines(old.persistence, entry.given_frames),
        refined=old.refined,
        snapshot=old.snapshot,
    )
    rungs = [folder.read(key, _Rung) for key in entry.rungs]
    missing = {*search.paper, *search.tuned} - {rung.name for rung in rungs}
    runs = {
        model: tuple(_run(model, folder.read(key, RunRecord)) for key in keys)
        for model, keys in entry.runs.items()
    }
    of_runs = [key for keys in entry.runs.values() for key in keys]
    groups: dict[str, Iterable[str | None]] = {
        comparison.CALIBRATION: [
            entry.generation,
            entry.calibration,
            *entry.step_times,
        ],
        comparison.LADDERS: [entry.search, *entry.rungs],
        comparison.TRAINING: [*entry.data, *of_runs],
    }
    return Comparison(
        **entry.model_dump(include=set(ProblemSummary.model_fields)),
        generation=generation,
        baselines=comparison.baselines(calibration),
        reference=comparison.reference(old.reference, generation.solve, calibration),
        rungs=tuple(
            Measurement(name=rung.name, test=rung.errors, timing=rung.timing)
            for rung in rungs
        ),
        paper=search.paper,
        screened=search.screened,
        failed_rungs=dict.fromkeys(sorted(missing), "its job failed"),
        refined=old.refined,
        snapshot=old.snapshot,
        vorticity=old.vorticity,
        runs=runs,
        seeds=len(folder.manifest().study.get("seeds", [0])),
        repeats=_repeats(run for listed in runs.values() for run in listed),
        wall_s=comparison.by_purpose(folder, groups),
    )


def weights(
    folder: StoredRun, manifest: Manifest, key: str
) -> records.ModelRecord | None:
    """The trained surrogate of a run's record, if `manifest` lists it."""
    for entry in map(Entry.model_validate, manifest.entries):
        for declared, keys in zip(
            manifest.study["models"], entry.runs.values(), strict=True
        ):
            if key in keys:
                training = folder.read(key, RunRecord).training
                return records.ModelRecord(
                    training=training, model=declared["name"], layout=entry.layout
                )
    return None


def _run(model: str, record: RunRecord) -> Run:
    return Run(
        name=model,
        test=record.test,
        validation=record.validation,
        timing=record.inference,
        snapshot=record.snapshot,
        training=record.training,
    )


def _baselines(persistence: Errors, given_frames: int) -> dict[str, Errors]:
    """The free baselines of a format-1 record.

    Predicting zero was not measured then, but its error is 1. It is included where it
    beats persistence in the worst case.
    """
    if metrics.overall(persistence, "worst", given_frames) <= 1:
        return {PERSISTENCE: persistence}
    norm = persistence.squared_norm
    zero = Errors(squared_error=norm, squared_norm=norm)
    return {PERSISTENCE: persistence, ZERO: zero}


def _repeats(runs: Iterable[Run]) -> tuple[tuple[float, ...], ...]:
    """Groups of timings of one network, which a sweep repeated minutes apart."""
    networks: dict[Any, list[float]] = defaultdict(list)
    for run in runs:
        training = run.training
        network = run.name, repr(training.options), training.recipe.get("history")
        networks[network].append(run.solve_s)
    return tuple(tuple(seconds) for seconds in networks.values() if len(seconds) > 1)
