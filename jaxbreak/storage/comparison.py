"""All the measurements of one problem, gathered from its records for analysis."""

from collections.abc import Iterable

from pydantic import Field

from jaxbreak.core.measurement import Errors, Floats, Measurement, Run, Timing
from jaxbreak.storage import records
from jaxbreak.storage.folder import StoredRun
from jaxbreak.storage.manifest import Entry, Evidence, Keys, ProblemSummary
from jaxbreak.storage.records import Calibration, Generation, Record, Screened

#: The purposes that time is spent on, besides what the budgets pay for.
CALIBRATION = "timing the reference, and test data"
LADDERS = "ladder search and timing"
TRAINING = (
    "runs that lost the sweep, validation, scoring, checkpoints and interruptions"
)
INVERSIONS = "scoring and timing inversions"
COMPILATION = "compilation"


class Comparison(ProblemSummary):
    """A problem's classical rungs and trained surrogates, on the same test set.

    Attributes:
        baselines: The free baselines, such as repeating the last given frame.
        reference: The rung that the others are scored against. Its error is zero.
        rungs: The other rungs of both ladders.
        paper: The names of the rungs that make up the `paper` ladder.
        screened: Every candidate that the ladder search tried.
        failed_rungs: The cause of each failure, by the rung's name.
        diverged_rungs: The training sample on which each of these `rungs` diverged.
            On a ladder its error is infinite, whatever it was on the test set.
        refined: The errors of a finer run of the reference.
        snapshot: A few frames of the first test trajectory.
        vorticity: The same frames of its vorticity, if the solver stores that.
        mesh: The points and triangles that snapshots lie on, if not on a grid.
        runs: The training runs of each model, by its label.
        untrained: For a model that was searched, each candidate's seconds per solve
            before training.
        search_s: What each search spent besides data, training and compilation.
        evidence: What each `auto` was asked and learned, by its label.
        seeds: How many runs each configuration should have.
        pace: The relative length of each round in which costs were timed in turns.
        repeats: Groups of timings of one computation at different moments.
        wall_s: The seconds that its jobs took, by purpose.
    """

    generation: Generation
    baselines: tuple[Measurement, ...]
    reference: Measurement
    rungs: tuple[Measurement, ...]
    paper: tuple[str, ...]
    screened: tuple[Screened, ...] = ()
    failed_rungs: dict[str, str] = Field(default_factory=dict)
    diverged_rungs: dict[str, int] = Field(default_factory=dict)
    refined: Errors | None = None
    snapshot: Floats
    vorticity: Floats | None = None
    mesh: tuple[Floats, Floats] | None = None
    runs: dict[str, tuple[Run, ...]]
    untrained: dict[str, dict[str, float]] = Field(default_factory=dict)
    search_s: dict[str, float] = Field(default_factory=dict)
    evidence: dict[str, Evidence] = Field(default_factory=dict)
    seeds: int = 1
    pace: tuple[float, ...] = ()
    repeats: tuple[tuple[float, ...], ...] = ()
    wall_s: dict[str, float] = Field(default_factory=dict)

    @property
    def searched(self) -> bool:
        """Whether the solver offered any setting besides the `paper` ladder's."""
        names = {rung.name for rung in self.rungs} | self.failed_rungs.keys()
        return bool(self.screened or names - set(self.paper))

    @property
    def given_s(self) -> float:
        """The reference's cost for the true frames that a surrogate is handed."""
        if self.layout.is_steady:
            return 0.0
        return self.reference.solve_s * (self.given_frames - 1) / self.layout.frames


def read(folder: StoredRun, entry: Entry) -> Comparison:
    """Gather one problem's records into a `Comparison`.

    Where a method was timed in turns, that timing replaces the one that it had alone.
    """
    generation = folder.read(entry.generation, Generation)
    calibration = folder.read(entry.calibration, Calibration)
    turns = records.Turns(timings={}, pace=())
    if entry.turns:
        turns = folder.read(entry.turns, records.Turns)
    alone = {entry.generation: generation.as_rung}

    def measured(name: str, keys: Keys) -> Measurement:
        score = folder.read(keys.score, records.Score)
        timing = score.timing
        if keys.cost:
            alone[keys.cost] = folder.read(keys.cost, records.Cost).timing
            timing = turns.timings.get(keys.cost, alone[keys.cost])
        return Measurement(
            name=name,
            test=score.test,
            validation=score.validation,
            timing=timing,
        )

    def run(model: str, keys: Keys) -> Run:
        fields = dict(measured(model, keys))
        if keys.declared:  # nothing is chosen for it, so it needs no validation
            training, fields["validation"] = keys.declared, fields["test"]
        else:
            assert keys.weights
            weights = folder.read(keys.weights, records.ModelRecord)
            training = weights.training
            fields["cross_validated"] = weights.cross_validated
        # Even where its outputs are finite. A hybrid diverges with the rung before it.
        if training.diverged or keys.solver in entry.diverged_rungs:
            fields |= {name: fields[name].infinite() for name in ("test", "validation")}
        snapshot = folder.read(keys.score, records.Score).snapshot
        if keys.solver:
            network, solver = fields["parts"] = fields["timing"], timings[keys.solver]
            fields["timing"] = network.plus(solver)
        fields |= {"choice": keys.choice, "is_trial": keys.is_trial}
        return Run(**fields, training=training, snapshot=snapshot)

    rungs = tuple(measured(name, keys) for name, keys in entry.rungs.items())
    reference_timing = turns.timings.get(entry.generation, generation.as_rung)
    timings = {rung.name: rung.timing for rung in rungs}
    timings[entry.reference] = reference_timing
    runs = {
        model: tuple(run(model, keys) for keys in listed)
        for model, listed in entry.runs.items()
    }
    return Comparison(
        **entry.model_dump(include=set(ProblemSummary.model_fields)),
        generation=generation,
        baselines=baselines(calibration),
        reference=reference(entry.reference, reference_timing, calibration),
        rungs=rungs,
        paper=entry.paper,
        screened=folder.read(entry.search, records.RungSearch).screened,
        failed_rungs=entry.failed_rungs,
        diverged_rungs=entry.diverged_rungs,
        refined=calibration.refined,
        snapshot=calibration.snapshot,
        vorticity=calibration.vorticity,
        mesh=calibration.mesh,
        runs=runs,
        untrained={
            model: {
                choice: folder.read(key, records.Cost).timing.seconds
                + search.added_s[choice]
                for choice, key in search.timed.items()
            }
            for model, search in entry.searches.items()
        },
        search_s={
            model: by_purpose(folder, {model: search.jobs})[model]
            for model, search in entry.searches.items()
        },
        evidence={m: s.evidence for m, s in entry.searches.items() if s.evidence},
        seeds=entry.seeds,
        pace=turns.pace,
        repeats=tuple(
            (alone[key].seconds, timing.seconds)
            for key, timing in turns.timings.items()
            if key in alone
        ),
        wall_s=_wall_s(folder, entry),
    )


def baselines(calibration: Calibration) -> tuple[Measurement, ...]:
    named = calibration.baselines.items()
    return tuple(Measurement(name=name, test=errors) for name, errors in named)


def reference(name: str, timing: Timing, calibration: Calibration) -> Measurement:
    norm = next(iter(calibration.baselines.values())).squared_norm
    exact = Errors(squared_error=0 * norm, squared_norm=norm)
    return Measurement(name=name, test=exact, timing=timing)


def by_purpose(
    folder: StoredRun, keys: dict[str, Iterable[str | None]]
) -> dict[str, float]:
    """The seconds that groups of jobs took. Compilation is counted on its own."""
    seconds = dict.fromkeys([*keys, COMPILATION], 0.0)
    for purpose, listed in keys.items():
        for key in set(filter(None, listed)):
            record = folder.read(key, Record)
            seconds[purpose] += record.wall_s - record.compile_s
            seconds[COMPILATION] += record.compile_s
    return seconds


def _wall_s(folder: StoredRun, entry: Entry) -> dict[str, float]:
    of_rungs = [key for one in entry.rungs.values() for key in (one.score, one.cost)]
    runs = [one for listed in entry.runs.values() for one in listed]
    of_runs = [key for one in runs for key in (one.score, one.cost, one.weights)]
    of_runs += [key for search in entry.searches.values() for key in search.jobs]
    groups: dict[str, Iterable[str | None]] = {
        CALIBRATION: [entry.generation, entry.calibration],
        LADDERS: [entry.search, entry.turns, *of_rungs, *entry.superseded],
        TRAINING: [*entry.preparation, *of_runs],
    }
    if entry.inverse:
        groups[INVERSIONS] = entry.inverse.jobs
    return by_purpose(folder, groups)
