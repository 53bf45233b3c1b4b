"""Hand-made records, an injected clock, and a process of Python."""

import os
import subprocess
import sys

import numpy as np

from jaxbreak.core.layout import Layout
from jaxbreak.storage import records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.manifest import Entry, Manifest

HARDWARE = records.Hardware(device="test", platform="cpu", devices=2, cores=2)
FRAMES = 4


def python(*arguments, cwd=None, status=0, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
    )
    out, err = (
        done.stdout.decode(errors="replace"),
        done.stderr.decode(errors="replace"),
    )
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
    return records.Timing(
        **{"samples": samples, "hardware": HARDWARE, "versions": {}} | more
    )


def errors(nrmse):
    """Records of trajectories with these errors, the same in every frame."""
    squared = np.square(np.atleast_1d(nrmse))[:, None] * np.r_[
        0.0, np.ones(FRAMES)
    ].clip(1e-300)
    return records.Errors(squared_error=squared, squared_norm=np.ones_like(squared))


def run(
    test,
    inference_s=1.0,
    *,
    validation=None,
    budget_s=100.0,
    data_share=0.2,
    n_train=2,
    seed=0,
    **more,
):
    fields = {
        "candidate": "net",
        "options": {},
        "recipe": {},
        "data_s": 0.2 * budget_s,
        "train_s": 0.8 * budget_s,
        "steps": 1,
        "parameters": 1,
        "validation": errors(test if validation is None else validation),
        "test": errors(test),
        "inference": timing(inference_s),
        "snapshot": np.zeros((3, 4)),
        "checkpoint": f"checkpoints/{budget_s}-{data_share}-{seed}",
    }
    return records.Run(
        budget_s=budget_s,
        data_share=data_share,
        n_train=n_train,
        seed=seed,
        **fields | more,
    )


def race(
    runs,
    paper,
    tuned=None,
    *,
    reference_s=10.0,
    trivial=0.9,
    refined=1e-4,
    model="net",
    **more,
):
    """`paper` and `tuned` map a rung's name to its errors and its cost, or its
    timing.
    """
    rungs = paper | (tuned or {})
    count = len(np.atleast_1d(next(iter(rungs.values()))[0]))
    fields = {
        "problem": "pde",
        "variant": "main",
        "facts": {"equation": "u_t = 0"},
        "layout": Layout(FRAMES, ("u",), (4,)),
        "given_frames": 1,
        "generation": records.Generation(solve=timing(reference_s), draw=None),
        "step_times": (),
        "calibration": records.Calibration(
            reference="reference",
            persistence=errors([trivial] * count),
            refined=errors(refined),
            snapshot=np.arange(12.0).reshape(3, 4),
        ),
        "search": records.Search(
            screened=(), paper=tuple(paper), tuned=tuple(tuned or {})
        ),
        "rungs": tuple(
            records.MeasuredRung(
                name=name,
                errors=errors(error),
                timing=timing(cost) if np.isscalar(cost) else cost,
            )
            for name, (error, cost) in rungs.items()
        ),
        "runs": {model: tuple(runs)} if runs else {},
    }
    return records.Race(**fields | more)


def write_folder(path, *races, title="A study"):
    """Store races as a finished study would."""
    folder = RunFolder(path)
    count = iter(range(10**6))

    def key(record):
        folder.write(name := f"record-{next(count)}", record)
        return name

    entries = [
        Entry(
            **r.model_dump(include=set(records.Course.model_fields)),
            trajectories="",
            generation=key(r.generation),
            step_times=(),
            calibration=key(r.calibration),
            search=key(r.search),
            rungs=tuple(map(key, r.rungs)),
            runs={model: tuple(map(key, runs)) for model, runs in r.runs.items()},
        )
        for r in races
    ]
    about = {
        "title": title,
        "axis": "problem",
        "scale": "small",
        "study": {},
        "hardware": HARDWARE,
        "versions": {},
    }
    folder.write_manifest(Manifest(**about, entries=tuple(entries), finished=True))
    return folder
