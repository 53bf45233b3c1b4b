"""A folder may have any name, and one that is only read needs no right to write."""

import os
import shutil
import sys

import numpy as np
import pytest

import jaxbreak
from jaxbreak.storage.folder import RunFolder
from tests.study import tiny
from tests.study.test_format_2 import CHECKPOINTS, FIXTURE, ROLLOUTS

ODD = "run[1] [bold] 50%s #a $HOME {0} 'é' 流" + ('?*:"b"' * (sys.platform != "win32"))


def test_a_study_runs_and_is_read_in_a_folder_of_any_name(tmp_path):
    (home := tmp_path / ODD).mkdir()
    study, out = tiny.write(home), home / ODD
    report = jaxbreak.run_study(study, out)
    assert not report.failures
    assert report.page == out / "report.html"
    assert {job.state for job in jaxbreak.status(out).jobs} == {"done"}
    assert jaxbreak.advise(out, 10, 0)[0].method == "64"
    jaxbreak.generate(study, 3, home / f"{ODD}.zarr")
    data = jaxbreak.DataProblem(path=home / f"{ODD}.zarr", cost_s=1)
    assert data.available == 3
    assert [path.name for path in tmp_path.iterdir()] == [ODD]


def test_a_model_is_saved_and_loaded_there(tmp_path):
    out = shutil.copytree(FIXTURE / "run", tmp_path / ODD)
    jaxbreak.load_model(out, CHECKPOINTS["ks_1d"]).save(out / ODD)
    expected = ROLLOUTS["ks_1d"]
    found = jaxbreak.load_model(out / ODD).rollout(expected[:, :1])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_pattern_is_found_beside_a_study_file_there(tmp_path):
    (home := tmp_path / ODD).mkdir()
    for i, part in enumerate(np.split(np.load(FIXTURE / "fields.npy"), 2)):
        np.save(home / f"part_{i}.npy", part)
    (home / "study.toml").write_text(
        "test_trajectories = 2\nvalidation_trajectories = 2\n"
        '[[problems]]\nname = "data"\n'
        'options = { path = "part_*.npy", axes = "sample frame channel x", cost_s = 1 }'
    )
    assert "8 samples" in jaxbreak.dry_run(home / "study.toml")


def test_reading_a_run_opens_nothing_for_writing(tmp_path, monkeypatch):
    out = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    opened = os.open

    def only_reading(path, flags, *more, **keys):
        if flags & (os.O_WRONLY | os.O_RDWR) and str(out) in str(path):
            pytest.fail(f"{path} was opened for writing")
        return opened(path, flags, *more, **keys)

    with RunFolder(out).claim():
        monkeypatch.setattr(os, "open", only_reading)
        assert "under way" in jaxbreak.status(out).summary
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    assert "has ended" in jaxbreak.status(out).summary
    jaxbreak.advise(out, 10, 0.1)
    jaxbreak.load_model(out, CHECKPOINTS["ks_1d"])
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before
