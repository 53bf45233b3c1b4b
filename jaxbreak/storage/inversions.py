"""The records of a problem's inversions, gathered for analysis.

These values are stored in run folders, so a field that is added needs a default.
"""

from collections.abc import Collection, Iterator
from statistics import median
from typing import Any, ClassVar, NamedTuple

from jaxbreak.core.layout import Layout
from jaxbreak.core.measurement import Errors, Floats, Measurement, Run, Timing
from jaxbreak.core.task import PRIOR_MEAN
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.folder import StoredRun
from jaxbreak.storage.manifest import InverseEntry, InverseKeys
from jaxbreak.storage.records import Cost, Record, Turns


class FittedPrior(Record):
    """The record of an inverse problem's prior, made before any method is tried.

    Attributes:
        modes: The number of modes of the prior.
        test: The test errors of the prior's mean.
        validation: Its validation errors.
        true: A picture of the first test sample's unknown.
        mean: A picture of the prior's mean.
    """

    modes: int
    test: Errors
    validation: Errors
    true: Floats
    mean: Floats


class Recovered(Record):
    """The record of the inversions that use one method as their forward model.

    Attributes:
        test: The test errors after each number of iterations.
        validation: The validation errors after each number of iterations.
        gradients: The gradients of the first test samples' misfits, at a draw from the
            prior.
        slope_error: The median relative distance of their slopes from finite
            differences.
        picture: The first test sample's recovered unknown, after `pictured` iterations.
        adaptive: Whether its work depends on its inputs and weights.
    """

    test: dict[int, Errors]
    validation: dict[int, Errors]
    gradients: Floats
    slope_error: float
    picture: Floats
    pictured: int
    adaptive: bool
    timing: ClassVar[None] = None  # as in a `Score`: no inversion times itself


class Inversions(NamedTuple):
    """All that was measured of one inverse problem.

    Attributes:
        comparison: A comparison in which each method is a whole inversion.
        rungs: The record of each rung, by its name.
        runs: The record of each training run, by its checkpoint.
        stops: The rung and the iterations behind each name that `stopped` gave.
    """

    entry: InverseEntry
    posed: FittedPrior
    comparison: Comparison
    rungs: dict[str, Recovered]
    runs: dict[str, Recovered]
    stops: dict[str, tuple[str, int]]


def stopped(name: str, iterations: int) -> str:
    """The name, or the timing's key, of an inversion stopped after these iterations."""
    return f"{name}, {iterations} iterations"


def scaled(cost: Cost, factor: float) -> Timing:
    """An estimate for this many times the iterations. Each is one solve and adjoint."""
    timing = cost.timing
    samples = tuple(factor * seconds for seconds in timing.samples)
    return timing.replace(samples=samples, call_s=factor * (timing.call_s or 0))


def corrections(
    folder: StoredRun, methods: Collection[InverseKeys], turns: Turns
) -> dict[str, float]:
    """By the key of a method's few iterations, what their estimates are multiplied by.

    It is the median ratio of its inversions in turns to their estimates or, if it had
    none there, that of all methods.
    """
    ratios = {
        keys.cost: [
            raced.seconds / scaled(folder.read(keys.cost, Cost), n / keys.timed).seconds
            for n in keys.iterations
            if keys.timed and (raced := turns.timings.get(stopped(keys.cost, n)))
        ]
        for keys in methods
    }
    every = [ratio for own in ratios.values() for ratio in own]
    return {key: median(own or every or [1]) for key, own in ratios.items()}


def read(folder: StoredRun, entry: InverseEntry, forward: Comparison) -> Inversions:
    """Gather the records of one problem's inversions.

    A method appears once for each number of iterations that was chosen for it.
    Where it was not timed in turns, its cost is estimated from a few iterations.
    """
    posed, turns = folder.read(entry.posed, FittedPrior), Turns(timings={}, pace=())
    if entry.turns:
        turns = folder.read(entry.turns, Turns)
    rungs, runs = (
        {name: folder.read(keys.score, Recovered) for name, keys in listed.items()}
        for listed in (entry.rungs, entry.runs)
    )

    factors = corrections(folder, (entry.rungs | entry.runs).values(), turns)

    def fields(keys: InverseKeys, scored: Recovered, count: int) -> dict[str, Any]:
        if not (timing := turns.timings.get(stopped(keys.cost, count))):
            factor = factors[keys.cost] * count / keys.timed
            timing = scaled(folder.read(keys.cost, Cost), factor)
            timing = timing.replace(scaled_from=keys.cost)
        return {
            "test": scored.test[count],
            "validation": scored.validation[count],
            "timing": timing,
        }

    def inversions(run: Run) -> Iterator[Run]:
        training, checkpoint = run.training, run.training.checkpoint
        for count in entry.runs[checkpoint].iterations if checkpoint in runs else ():
            own = fields(entry.runs[checkpoint], runs[checkpoint], count)
            if training.diverged:
                own |= {name: own[name].infinite() for name in ("test", "validation")}
            form = training.form | {"iterations": count}
            configuration = stopped(training.configuration, count)
            changes = {"configuration": configuration, "form": form}
            own["training"] = training.model_copy(update=changes)
            yield run.model_copy(update=own)

    stops = {
        stopped(name, count): (name, count)
        for name, keys in entry.rungs.items()
        for count in keys.iterations
    }
    measured = {
        label: Measurement(name=label, **fields(entry.rungs[name], rungs[name], count))
        for label, (name, count) in stops.items()
    }
    reference = forward.reference.name
    in_paper = {reference, *forward.paper}
    changes: dict[str, Any] = {
        "facts": entry.facts,
        "layout": Layout(0, ("unknown",), posed.true.shape),
        "given_frames": 0,
        "error": "nrmse",
        "baselines": (Measurement(name=PRIOR_MEAN, test=posed.test),),
        "reference": measured.pop(
            stopped(reference, max(entry.rungs[reference].iterations))
        ),
        "rungs": tuple(measured.values()),
        "paper": tuple(label for label in measured if stops[label][0] in in_paper),
        "failed_rungs": forward.failed_rungs | entry.failed_rungs,
        "refined": None,
        "runs": {
            model: tuple(one for run in own for one in inversions(run))
            for model, own in forward.runs.items()
        },
        "pace": turns.pace,
    }
    changes["paper"] += tuple(in_paper & changes["failed_rungs"].keys())
    comparison = forward.model_copy(update=changes)
    return Inversions(entry, posed, comparison, rungs, runs, stops)
