"""What release 0.1.0 stored. The fixture stands for users' own: never write it again."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxbreak
from jaxbreak.storage.folder import RunFolder
from jaxbreak.timing import devices
from tests.study.test_migration import stored_files

FIXTURE = Path(__file__).parents[1] / "data" / "format-2"
STORED = pd.read_csv(FIXTURE / "run/results.csv")
CHECKPOINTS = dict(zip(STORED.problem, STORED.checkpoint, strict=True))
ROLLOUTS = dict(np.load(FIXTURE / "rollouts.npz"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A copy of the fixture, on the machine that made it."""
    manifest = RunFolder(FIXTURE / "run").manifest()
    monkeypatch.setattr(devices, "hardware", lambda: manifest.hardware)
    monkeypatch.setattr(devices, "versions", lambda: manifest.versions)
    return shutil.copytree(FIXTURE, tmp_path / "home")


def test_it_gives_the_same_errors_and_costs(home):
    """The channels of two problems differ 100-fold, and were scored together."""
    jaxbreak.write_report(home / "run")
    # N*'s interval may improve.
    for name, columns in ("results.csv", 14), ("ladder.csv", 7):
        old, new = (pd.read_csv(one / "run" / name) for one in (FIXTURE, home))
        pd.testing.assert_frame_equal(new.iloc[:, :columns], old.iloc[:, :columns])
    assert {job.state for job in jaxbreak.status(home / "run").jobs} == {"done"}
    advice = jaxbreak.advise(home / "run", 1e6, 0.1)[-1]
    row = STORED.query("problem == 'data' and case == 'avg'").iloc[0]
    assert (advice.method, advice.nrmse) == ("Gain", pytest.approx(row.nrmse))
    assert advice.total_s == pytest.approx(row.spent_s + 1e6 * row.inference_s)


@pytest.mark.parametrize(
    ("folder", "problem"),
    [
        ("saved-ffno", "ks_1d"),
        ("saved-own", "problem"),
        *(("run", p) for p in ROLLOUTS),
    ],
)
def test_its_models_predict_what_they_did(home, folder, problem):
    network = None if problem == "ks_1d" else runpy.run_path(home / "own.py")["Gain"]
    checkpoint = CHECKPOINTS[problem] if folder == "run" else None
    model = jaxbreak.load_model(home / folder, checkpoint, network)
    expected = ROLLOUTS[problem]
    np.testing.assert_allclose(model.rollout(expected[:, :1]), expected, 1e-5, 1e-5)


@pytest.mark.slow
def test_run_again_it_keeps_its_trajectories_and_weights(home):
    before = stored_files(home / "run")
    report = jaxbreak.run_study(home / "study.toml", home / "run", progress=False)
    kept = ["problem", "spent_s", "n_train", "checkpoint"]
    pd.testing.assert_frame_equal(report.results[kept], STORED[kept])
    np.testing.assert_allclose(report.results.nrmse, STORED.nrmse, rtol=1e-3)
    after = stored_files(home / "run")
    assert after.items() >= before.items()
    assert {path.parts[0] for path in after.keys() - before.keys()} <= {"records"}
