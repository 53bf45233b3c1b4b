"""Whole studies, on an own problem and own models that take seconds."""

import shutil
import sys

import jax
import numpy as np
import pytest
import xarray

import jaxbreak
from jaxbreak import InputError
from jaxbreak.analysis import allocation
from jaxbreak.study.jobs.training import Train
from jaxbreak.timing import devices
from tests.study import tiny
from tests.study.tiny import PROBLEM

pytestmark = pytest.mark.slow

MODEL = """
import equinox as eqx, jax, jax.numpy as jnp
from helper import START

class Gain(eqx.Module):
    gain: jax.Array

    def __init__(self, key, spread=0.01):
        self.gain = START + spread * jax.random.normal(key)

    def __call__(self, history):
        return self.gain * history[-1]
"""
STUDY = """
problems = "decay:problem"
budgets = [0.1, 0.2]
larger_budgets = [0.4]
data_shares = [0.000001, 0.5]
max_trajectories = 50
seeds = [0, 1]
given_frames = 2
test_trajectories = 3

[[models]]
name = "first:Gain"
label = "first"
sweep = { learning_rate = [1e-9, 0.05] }

[[models]]
name = "second:Gain"
label = "second"
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("a study é")
    files = {
        "decay.py": PROBLEM,
        "first.py": MODEL,
        "helper.py": "START = 0.0\n",
        "study.toml": STUDY,
    }
    for name, text in (
        files | {"second.py": MODEL.replace("from helper import START", "START = 0.0")}
    ).items():
        (home / name).write_text(text)
    return home, jaxbreak.run_study(home / "study.toml", home / "out", progress=False)


@pytest.fixture
def home(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def rerun(home):
    """The kinds of job that ran again, and for training jobs their model."""
    records = home / "out" / "records"
    before = {path: path.stat().st_mtime_ns for path in records.iterdir()}
    jaxbreak.run_study(home / "study.toml", home / "out", progress=False)
    new = {
        path.stem
        for path in records.iterdir()
        if path.stat().st_mtime_ns != before.get(path)
    }
    entry = tiny.entry(home / "out")
    owners = {k.weights: model for model, runs in entry.runs.items() for k in runs}
    return {owners.get(key, key.partition("-")[0]) for key in new}


def test_the_sweep_chooses_and_the_larger_budget_follows_it(finished):
    home, report = finished
    assert len(report.results) == 2 * 3 * 2 * 2
    assert set(report.results.seeds) == {2}
    assert set(report.results.query("model == 'first'").swept) == {"learning_rate=0.05"}

    comparison = tiny.comparison(home / "out")
    swept = [run for run in comparison.runs["first"] if run.training.data_share]
    larger = [run for run in comparison.runs["first"] if not run.training.data_share]
    assert (len(swept), len(larger)) == (2 * 2 * 2 * 2, 2)
    groups = allocation.configurations(swept)
    errors = [
        allocation.mean_error([r.validation for r in g], "avg", 2) for g in groups
    ]
    optima = allocation.optima([g[0].training.budget_s for g in groups], errors)
    n_trains = [groups[i][0].training.n_train for i in optima.values()]
    wanted = allocation.power_law(list(optima), n_trains, 0.4)
    assert larger[0].training.n_train == min(50, round(wanted))


def test_stored_trajectories_are_charged_as_if_generated(finished):
    comparison = tiny.comparison(finished[0] / "out")
    assert comparison.generation.seconds > comparison.generation.solve.seconds
    assert all(
        run.training.data_s == run.training.n_train * comparison.generation.seconds
        for runs in comparison.runs.values()
        for run in runs
    )


def test_rung_errors_are_the_hand_computed_ones_on_the_frames_after_those_given(
    finished,
):
    def decay(steps):
        return (1 - 0.3 / steps) ** (steps * np.arange(2, 4))

    errors = finished[1].ladder.query("ladder == 'tuned'").set_index("rung").nrmse_avg
    for steps in (1, 2, 64):
        expected = np.linalg.norm(decay(steps) - decay(64)) / np.linalg.norm(decay(64))
        assert errors[str(steps)] == pytest.approx(expected, abs=1e-5)


def test_a_loaded_checkpoint_repeats_its_score(finished, monkeypatch):
    home, report = finished
    monkeypatch.chdir(home)
    name = report.results.query("model == 'second'").checkpoint.iloc[-1]
    with pytest.raises(InputError, match="pass it too, as model='second:Gain'"):
        jaxbreak.load_model("out", name)
    entry = tiny.entry(home / "out")
    true = xarray.open_zarr(
        home / "out" / entry.trajectories / "test", consolidated=False
    ).fields.values
    predicted = jaxbreak.load_model("out", name, "second:Gain").rollout(true[:, :2])
    runs = tiny.comparison(home / "out").runs["second"]
    (run,) = [run for run in runs if run.training.checkpoint == name]
    np.testing.assert_allclose(
        ((predicted - true) ** 2).sum((2, 3)),
        run.test.squared_error,
        rtol=1e-3,
    )


def test_a_rerun_does_nothing_even_if_the_folder_moved_and_a_label_changed(home):
    (home / "study.toml").write_text(
        STUDY.replace('label = "first"', 'label = "renamed"')
    )
    assert rerun(home) == set()


@pytest.mark.parametrize(
    ("file", "model"), [("second.py", "second"), ("helper.py", "first")]
)
def test_editing_a_models_source_reruns_its_jobs_and_no_others(home, file, model):
    fewer = STUDY.replace("[0.1, 0.2]", "0.1").replace("[0.4]", "[]")
    (home / "study.toml").write_text(fewer.replace("[0, 1]", "[0]"))
    (home / file).write_text(
        (home / file).read_text().replace("START = 0.0", "START = 0.125")
    )
    assert rerun(home) - {"data"} == {"step", model, "score", "cost", "turns"}


def test_runs_are_reused_and_regrouped_when_a_sweep_becomes_one_value(home):
    (home / "study.toml").write_text(
        STUDY.replace(
            "sweep = { learning_rate = [1e-9, 0.05] }", "recipe.learning_rate = 0.05"
        )
    )
    # Without the other runs, other rungs may be close to a match and take their turns.
    assert rerun(home) <= {"turns"}
    results = jaxbreak.write_report(home / "out").results
    assert (set(results.seeds), set(results.swept)) == ({2}, {""})
    assert len(list((home / "out" / "manifests").iterdir())) == 1


def test_a_global_changed_in_a_notebook_changes_the_solver_that_runs(tmp_path):
    notebook = {"__name__": "__main__"}
    exec(
        PROBLEM.replace("0.3", "RATE").replace("def solve", "RATE = 0.3\ndef solve"),
        notebook,
    )
    for notebook["RATE"] in (0.3, 0.5):
        jaxbreak.generate(
            notebook["problem"],
            1,
            out := tmp_path / str(notebook["RATE"]),
            rung="1",
            progress=False,
        )
        fields = xarray.open_zarr(out, consolidated=False).fields.values
        np.testing.assert_allclose(
            fields[0, 1], (1 - notebook["RATE"]) * fields[0, 0], rtol=1e-6
        )


def test_double_precision_is_refused_and_not_recorded_as_single():
    with jax.enable_x64(True), pytest.raises(InputError, match="jax_enable_x64"):
        jaxbreak.dry_run(jaxbreak.Study(problems="ks_1d"))


def test_an_interrupted_study_reports_what_it_has_and_then_continues(home, monkeypatch):
    entry = tiny.entry(home / "out")
    (home / "out" / "records" / f"{entry.runs['second'][-1].weights}.json").unlink()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Train, "run", lambda _: sys.exit())
        rerun(home)
    assert "unfinished" in str(jaxbreak.write_report(home / "out"))
    assert rerun(home) == {"second", "score"}


def test_records_from_other_hardware_are_not_reused(home, monkeypatch):
    other = devices.hardware().model_copy(update={"device": "another machine"})
    monkeypatch.setattr(devices, "hardware", lambda: other)
    with pytest.raises(InputError, match="never combined"):
        rerun(home)


def test_a_budget_too_small_for_a_trajectory_and_a_step_is_refused_before_the_ladder(
    home,
):
    (home / "study.toml").write_text(STUDY.replace("[0.1, 0.2]", "[1e-9, 0.2]"))
    with pytest.raises(
        InputError,
        match=r"study\.toml: budgets: 1e-09 s cannot pay for one trajectory.*or more",
    ):
        jaxbreak.run_study(home / "study.toml", home / "new", progress=False)
    assert {
        path.name.partition("-")[0] for path in (home / "new" / "records").iterdir()
    } == {"generation", "price", "step"}


def test_a_folder_of_other_files_is_not_written_to(home):
    with pytest.raises(InputError, match="not a run folder"):
        jaxbreak.run_study(home / "study.toml", home, progress=False)
    assert not (home / "manifest.json").exists()


def test_data_sets_extend_and_share_initial_states_across_rungs(home):
    def generate(name, n, **settings):
        jaxbreak.generate(
            home / "study.toml", n, home / name, progress=False, **settings
        )
        return xarray.open_zarr(home / name, consolidated=False).load()

    few, more, coarse = (
        generate("fine", 2),
        generate("fine", 5),
        generate("coarse", 5, rung="1"),
    )
    np.testing.assert_array_equal(few.fields, more.fields[:2])
    np.testing.assert_array_equal(coarse.fields[:, 0], more.fields[:, 0])
    np.testing.assert_allclose(coarse.fields[:, 1], 0.7 * more.fields[:, 0], rtol=1e-6)
    assert coarse.attrs["rung"] == "1"
    assert coarse.attrs["c_gen_s"] > 0
    assert not np.isin(
        generate("test", 5, split="test").fields[:, 0, 0, 0], more.fields[:, 0, 0, 0]
    ).any()
    with pytest.raises(InputError, match="another problem, rung or split"):
        generate("fine", 9, rung="1")
    with pytest.raises(InputError, match="unknown rung"):
        generate("other", 9, rung="7")


def test_a_reference_that_diverges_is_an_error_and_is_not_stored(home):
    (home / "decay.py").write_text(PROBLEM.replace("return u *", "return jnp.nan *"))
    with pytest.raises(InputError, match="diverged at 64 on train trajectory 0"):
        jaxbreak.generate(home / "study.toml", 3, home / "data", progress=False)
    assert xarray.open_zarr(home / "data", consolidated=False).sizes["trajectory"] == 0
