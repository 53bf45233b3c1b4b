"""Run folders of format 1. The fixture stands for users' own, so never write it again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import jaxbreak
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.store import Store
from jaxbreak.study import migration, setup
from jaxbreak.timing import devices
from tests.study import tiny

FIXTURE = Path(__file__).parents[1] / "data" / "format-1"
STORED = pd.read_csv(FIXTURE / "results.csv")


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A copy of the fixture, on the machine that made it."""
    manifest = RunFolder(FIXTURE).manifest()
    monkeypatch.setattr(devices, "hardware", lambda: manifest.hardware)
    monkeypatch.setattr(devices, "versions", lambda: manifest.versions)
    return shutil.copytree(FIXTURE, tmp_path / "out")


def study(**changes):
    return jaxbreak.Study(**RunFolder(FIXTURE).manifest().study | changes)


def stored_files(folder):
    parts = ("records", "checkpoints", "trajectories")
    files = [path for part in parts for path in (folder / part).rglob("*")]
    return {
        path.relative_to(folder): path.read_bytes() for path in files if path.is_file()
    }


def test_it_gives_the_same_errors_and_costs(out):
    report = jaxbreak.write_report(out)
    for name, columns in (
        ("results.csv", 14),
        ("ladder.csv", 7),
    ):  # N*'s interval may improve
        old, new = (
            pd.read_csv(folder / name).iloc[:, :columns] for folder in (FIXTURE, out)
        )
        pd.testing.assert_frame_equal(new, old, check_exact=True)
    assert {job.state for job in jaxbreak.status(out).jobs} == {"done"}
    (advice,) = jaxbreak.advise(out, 1000, 0)
    assert advice.total_s == pytest.approx(
        1000 * report.ladder.query("nrmse_avg == 0").cost_s.min()
    )

    true = Store(next(out.glob("trajectories/*/test/fields"))).read(0, 2)
    predicted = jaxbreak.load_model(out, STORED.checkpoint[0]).rollout(true[:, :1])
    assert jaxbreak.nrmse(predicted, true).mean() == pytest.approx(
        STORED.nrmse[0], rel=1e-3
    )


def test_run_again_it_keeps_its_trajectories_and_weights_and_loses_nothing(out):
    before = stored_files(out)
    results = jaxbreak.run_study(study(), out, progress=False).results
    kept = ["spent_s", "n_train", "nrmse", "checkpoint"]
    pd.testing.assert_frame_equal(results[kept], STORED[kept])
    assert stored_files(out).items() >= before.items()
    assert [
        len(list((out / part).iterdir())) for part in ("checkpoints", "trajectories")
    ] == [1, 1]
    assert RunFolder(out).manifest().format == 2
    assert [old.format for old in RunFolder(out).earlier_manifests()] == [1]
    assert jaxbreak.load_model(out, STORED.checkpoint[0]).steps > 0

    migrated = tiny.records(out)
    jaxbreak.run_study(study(), out, progress=False)
    assert tiny.records(out) == migrated


@pytest.mark.slow
def test_a_run_that_ended_after_the_last_manifest_is_kept_too(out):
    manifest = json.loads((out / "manifest.json").read_bytes())
    manifest["entries"][0]["runs"]["ffno"] = []
    (out / "manifest.json").write_text(json.dumps(manifest))
    results = jaxbreak.run_study(
        study(test_trajectories=3), out, progress=False
    ).results
    assert set(results.checkpoint) == set(STORED.checkpoint)
    assert jaxbreak.load_model(out, STORED.checkpoint[0]).steps > 0


def test_the_agenda_of_a_later_study_lends_no_weights_to_an_earlier_one(out):
    folder = RunFolder(out)
    manifest = json.loads((out / "manifest.json").read_bytes())
    manifest["entries"][0]["runs"]["ffno"] = []
    (out / "manifest.json").write_text(json.dumps(manifest))
    folder.keep_manifest()
    manifest["study"]["data_seed"] = 1
    (out / "manifest.json").write_text(json.dumps(manifest))
    setups = setup.resolve(study())
    assert migration.carry_over(setups, RunFolder(FIXTURE).manifest(), folder) == 0


@pytest.mark.parametrize(
    "recipe", [{"loss": "mse"}, {"loss": "nrmse"}, {"unroll": 2}, {"augment": True}]
)
def test_old_weights_do_not_stand_for_a_recipe_that_format_1_lacked(out, recipe):
    folder, changed = RunFolder(out), study(models={"name": "ffno", "recipe": recipe})
    setups = setup.resolve(changed)
    assert migration.carry_over(setups, folder.manifest(), folder) == 0


@pytest.mark.slow
def test_another_recipe_gets_weights_of_its_own(out):
    models = {"name": "ffno", "recipe": {"learning_rate": 1e-3}}
    results = jaxbreak.run_study(study(models=models), out, progress=False).results
    assert not set(results.checkpoint) & set(STORED.checkpoint)
    assert len(list((out / "trajectories").iterdir())) == 1


def test_a_data_set_of_format_1_can_be_extended(out):
    (group,) = out.glob("trajectories/*/validation")
    jaxbreak.generate(
        study().problems, 5, group, scale="smoke", split="validation", progress=False
    )
    assert len(Store(group / "fields")) == 5
