"""Hand-made measurements, an injected clock, and a process of Python."""

import importlib
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from jaxbreak.core.layout import Layout
from jaxbreak.core.measurement import (
    Errors,
    Hardware,
    Measurement,
    Run,
    Timing,
    Training,
)
from jaxbreak.core.task import PERSISTENCE
from jaxbreak.storage import records
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Entry, Keys, Manifest, ProblemSummary, Searched

HARDWARE = Hardware(device="test", platform="cpu", devices=2, cores=2)
FRAMES = 4


def python(*arguments, cwd=None, status=0, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
    )
    out = done.stdout.decode(errors="replace")
    err = done.stderr.decode(errors="replace")
    assert done.returncode == status, err
    assert "Traceback" not in err
    assert "Warning" not in err
    return out, err


class FakeClock:
    def __init__(self):
        self.time = 0.0

    def __call__(self):
        return self.time


def timing(*samples, **more):
    return Timing(**{"samples": samples, "hardware": HARDWARE, "versions": {}} | more)


def errors(nrmse):
    """Trajectories with these errors, the same in every frame but frame 0."""
    squared = np.zeros((np.size(nrmse), 1 + FRAMES))
    squared[:, 1:] = np.square(np.atleast_1d(nrmse))[:, None]
    return Errors(squared_error=squared, squared_norm=np.ones_like(squared))


def run(test, inference=1.0, *, validation=None, snapshot=None, **training):
    """A surrogate that spent all of its budget, a fifth of it on data.

    Args:
        inference: Seconds, or a timing.
        training: Fields of `Training`.
    """
    budget_s = training.setdefault("budget_s", 100.0)
    data_share = training.setdefault("data_share", 0.2)
    seed = training.setdefault("seed", 0)
    configuration = training.setdefault("configuration", "net")
    defaults = {
        "n_train": 2,
        "options": {},
        "recipe": {},
        "data_s": 0.2 * budget_s,
        "train_s": 0.8 * budget_s,
        "steps": 1,
        "parameters": 1,
        "checkpoint": f"checkpoints/{configuration}-{budget_s}-{data_share}-{seed}",
    }
    return Run(
        name="net",
        test=errors(test),
        validation=errors(test if validation is None else validation),
        timing=_timing(inference),
        training=Training(**defaults | training),
        snapshot=np.zeros((3, 4)) if snapshot is None else snapshot,
    )


def comparison(
    runs,
    paper,
    tuned=None,
    *,
    reference=10.0,
    baselines=None,
    refined=1e-4,
    model="net",
    **more,
):
    """One problem's measurements. Without `tuned`, nothing was searched.

    Args:
        runs: Those of `model`, or a mapping from models to theirs.
        paper: Each rung's errors and its seconds or timing, by name; `tuned` likewise.
        reference: Its seconds or timing.
        baselines: The error of each, by name.
        more: Fields of `Comparison`.
    """
    rungs = [
        Measurement(name=name, test=errors(error), timing=_timing(cost))
        for name, (error, cost) in (paper | (tuned or {})).items()
    ]
    count = len(rungs[0].test.squared_error)
    free = [
        Measurement(name=name, test=errors([error] * count))
        for name, error in (baselines or {PERSISTENCE: 0.9}).items()
    ]
    if not isinstance(runs, dict):
        runs = {model: runs} if runs else {}
    exact, reference = errors([0.0] * count), _timing(reference)
    fields = {
        "problem": "pde",
        "variant": "main",
        "facts": {"equation": "u_t = 0"},
        "layout": Layout(FRAMES, ("u",), (4,)),
        "given_frames": 1,
        "generation": records.Generation(solve=reference, draw=None),
        "baselines": free,
        "reference": Measurement(name="reference", test=exact, timing=reference),
        "rungs": rungs,
        "paper": tuple(paper),
        "refined": errors(refined),
        "snapshot": np.arange(12.0).reshape(3, 4),
        "runs": runs,
    }
    return Comparison(**fields | more)


def write_folder(path, *comparisons, title="A study"):
    """Store comparisons as a finished study would."""
    folder, numbers = RunFolder(path), itertools.count()

    def write(record):
        key = f"record-{next(numbers)}"
        folder.write(key, record)
        return key

    manifest = Manifest(
        title=title,
        axis="problem",
        scale="small",
        study={},
        hardware=HARDWARE,
        versions={},
        entries=[_entry(one, write).model_dump(mode="json") for one in comparisons],
        finished=True,
    )
    folder.write_manifest(manifest)
    return folder


def _timing(cost):
    return cost if isinstance(cost, Timing) else timing(cost)


def _entry(comparison, write):
    def keys(measurement, snapshot=None, weights=None):
        score = records.Score(
            test=measurement.test, validation=measurement.validation, snapshot=snapshot
        )
        cost = records.Cost(timing=measurement.timing)
        return Keys(score=write(score), cost=write(cost), weights=weights)

    def run_keys(model, run):
        weights = records.ModelRecord(
            training=run.training, model=model, layout=comparison.layout
        )
        own = keys(run, run.snapshot, write(weights))
        return own.replace(choice=run.choice, is_trial=run.is_trial)

    calibration = records.Calibration(
        baselines={one.name: one.test for one in comparison.baselines},
        refined=comparison.refined,
        snapshot=comparison.snapshot,
        vorticity=comparison.vorticity,
    )
    return Entry(
        **comparison.model_dump(include=set(ProblemSummary.model_fields)),
        trajectories="",
        generation=write(comparison.generation),
        calibration=write(calibration),
        search=write(records.RungSearch(screened=comparison.screened, tuned=())),
        reference=comparison.reference.name,
        paper=comparison.paper,
        rungs={rung.name: keys(rung) for rung in comparison.rungs},
        failed_rungs=comparison.failed_rungs,
        diverged_rungs=comparison.diverged_rungs,
        runs={
            model: [run_keys(model, run) for run in runs]
            for model, runs in comparison.runs.items()
        },
        searches={
            model: Searched(timed={}, added_s={}, jobs=(), evidence=asked)
            for model, asked in comparison.evidence.items()
        },
        seeds=comparison.seeds,
        turns=write(records.Turns(timings={}, pace=comparison.pace)),
    )


def peer(name):
    """A library that the tests compare with. CI has them all."""
    if os.environ.get("JAXBREAK_REQUIRE_PEERS"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason='pip install ".[peers]"')
