"""The commands and the worked examples, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import jaxbreak
from jaxbreak.cli import doctor
from jaxbreak.experiments import robustness
from jaxbreak.study import spec
from jaxbreak.timing import throughput
from tests.helpers import peer, python
from tests.study.local_slurm import until

ROOT = Path(__file__).parents[1]


def test_help_and_equation_1_do_not_import_jax():
    code = (
        "import sys, jaxbreak, jaxbreak.cli, jaxbreak.experiments.ks_dimension; "
        "jaxbreak.breakeven(1, 1, 2)"
    )
    assert python("-c", f"{code}; print('jax' in sys.modules)")[0].strip() == "False"
    assert (
        "--dry-run"
        in python("-m", "jaxbreak.experiments.ks_dimension", "--help", TERM="dumb")[0]
    )


@pytest.mark.slow
def test_importing_the_whole_api_changes_no_jax_setting():
    code = "import jax; before = dict(jax.config.values); from jaxbreak import *"
    assert (
        python("-c", f"{code}; print(before.items() <= jax.config.values.items())")[
            0
        ].strip()
        == "True"
    )


@pytest.mark.slow
def test_the_paper_scale_dry_run_prints_its_plan_and_writes_nothing(tmp_path):
    arguments = (
        "-m",
        "jaxbreak.experiments.ks_dimension",
        "--scale",
        "paper",
        "--dry-run",
    )
    out, _ = python(*arguments, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    trials = 2 * 1000  # of the learned solver's other rungs
    assert f"Total budget: {3 * (2 * (4 * 15_000 + 112_000) + trials):,} s" in out
    assert re.findall(r"dt +([\d.]+)", out) == ["0.002", "0.1", "0.001"]
    assert not list(tmp_path.iterdir())


def test_a_mistake_exits_with_status_2_and_one_message(tmp_path):
    (tmp_path / "study.toml").write_text('problem = "ks_1d"')
    out, err = python("-m", "jaxbreak", "run", "study.toml", cwd=tmp_path, status=2)
    assert (out, err.splitlines()[-1]) == (
        "",
        "error: study.toml: unknown key 'problem'; did you mean 'problems'?",
    )


def test_the_version_is_the_one_to_cite():
    cited = re.search(
        r"^version: (.*)", (ROOT / "CITATION.cff").read_text(), re.MULTILINE
    )[1]
    assert python("-m", "jaxbreak", "--version")[0].split() == ["jaxbreak", cited]


def test_list_names_what_a_study_can_name():
    out, _ = python("-m", "jaxbreak", "list")
    assert all(
        name in out
        for name in ["gray_scott", "ffno", "scaling_landscape", "reaction.AllenCahn"]
    )


@pytest.mark.slow
def test_ladder_generate_and_report(tmp_path):
    out, _ = python(
        "-m",
        "jaxbreak",
        "ladder",
        "ks_1d",
        "--scale",
        "smoke",
        "--test-trajectories",
        3,
        cwd=tmp_path,
    )
    rung = (
        pd.read_csv(tmp_path / "runs/ladder-ks_1d-smoke/ladder.csv")
        .query("ladder == 'paper'")
        .rung.iloc[0]
    )
    assert rung in out
    assert (
        python("-m", "jaxbreak", "report", "runs/ladder-ks_1d-smoke", cwd=tmp_path)[0]
        == out
    )
    python(
        "-m",
        "jaxbreak",
        "generate",
        "ks_1d",
        "-n3",
        "--out=data",
        "--scale=smoke",
        "--rung",
        rung,
        cwd=tmp_path,
    )
    assert rung in (tmp_path / "data/zarr.json").read_text()


@pytest.mark.slow
def test_the_main_job_runs_from_a_wheel_outside_the_checkout_and_a_rerun_reuses_it(
    tmp_path,
):
    python("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        site := tmp_path / "site",
        wheel,
    )
    where = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert (
        str(site)
        in python("-c", "import jaxbreak; print(jaxbreak.__file__)", **where)[0]
    )

    out, err = python(
        "-m", "jaxbreak.experiments.ks_dimension", "--scale", "smoke", **where
    )
    assert re.findall(r"^(ks_\dd) +ffno .* pays off", out, re.MULTILINE) == [
        "ks_1d",
        "ks_2d",
        "ks_3d",
    ]
    assert len(out.splitlines()) <= 24
    assert " left)" in err
    results = pd.read_csv(tmp_path / "runs/ks_dimension-smoke/results.csv")
    assert results.groupby("problem").budget_s.apply(tuple).nunique() == 1
    assert "Σᵢ ∂ᵢ⁴u" in (tmp_path / "runs/ks_dimension-smoke/report.html").read_text(
        encoding="utf-8"
    )

    again, err = python(
        "-m", "jaxbreak.experiments.ks_dimension", "--scale", "smoke", **where
    )
    assert again == out
    assert " left)" not in err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "problems"), [("gs_rollout", 4), ("scaling_landscape", 1)]
)
def test_the_other_experiments_run(tmp_path, name, problems):
    python("-m", f"jaxbreak.experiments.{name}", "--scale", "smoke", "--out", tmp_path)
    assert pd.read_csv(tmp_path / "results.csv").variant.nunique() == problems


@pytest.mark.slow
def test_the_model_comparison_selects_and_says_what_it_left_out(tmp_path):
    command = (
        "-m",
        "jaxbreak.experiments.model_comparison",
        "--scale",
        "smoke",
        "--out",
        tmp_path,
    )
    assert "did you mean 'dpot'" in python(*command, "--model", "DPOT", status=2)[1]
    assert (
        "Left out: navier_stokes, gray_scott, breakflow, ffno, "
        in python(*command, "--model", "dpot")[0]
    )
    assert set(pd.read_csv(tmp_path / "results.csv").model) == {"dpot"}


@pytest.mark.slow
def test_the_throughput_experiment_counts_every_trip_of_a_rollout(tmp_path):
    python(
        "-m", "jaxbreak.experiments.throughput", "--scale", "smoke", "--out", tmp_path
    )
    training, inference, solver = pd.read_csv(tmp_path / "throughput.csv").flop
    # A step is about three passes over a batch of 4, and a trajectory one pass for each
    # of 4 frames.
    assert 2 < training / inference < 4
    # 8 steps of 2 stages, each with 5 real transforms of 32² points.
    assert 1 < solver / (8 * 2 * 5 * 2.5 * 1024 * 10) < 2.5


@pytest.mark.slow
def test_the_robustness_experiment_plans():
    assert "Total budget: 192,000 s" in jaxbreak.dry_run(robustness.study("paper"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/*.toml")), ids=lambda path: path.stem
)
def test_the_worked_examples_run(tmp_path, monkeypatch, path):
    monkeypatch.chdir(ROOT)
    study = spec.read(path)
    (problem,) = study.problems
    smaller_search = {
        "ffno_allen_cahn": {
            "fidelities": [{"cells": n, "tolerance": 1e-6} for n in (256, 32)],
            "ranges": {"cells": [16, 24], "tolerance": [0.001]},
        },
        "fno_viscosity": {"grid": 16, "stored_grid": 16, "dt": 0.025},
        "pod_plate": {"ranges": {"fidelity": [4, 8]}},
        "resnet_kdv": {"grid": 32, "dt": 0.025},
    }
    if "allen_cahn" in path.stem:  # Diffrax takes seconds to compile at each batch size
        monkeypatch.setattr(throughput, "_sizes", lambda *_: ([1], 1))
    options = problem.options | smaller_search.get(path.stem, {})
    study = study.replace(
        problems=problem.replace(options=options),
        budgets=[1],
        larger_budgets=[],
        data_shares=[0.2],
        test_trajectories=4,
    )
    results = jaxbreak.run_study(study, tmp_path, progress=False).results
    assert set(results.model) == {model.shown for model in study.models}
    assert results.nrmse.notna().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run"), [("data_file", "data_file/study"), ("pytorch_darcy",) * 2]
)
def test_the_worked_examples_in_python_learn(tmp_path, name, run):
    if "pytorch" in name:
        peer("neuralop")
    source = (ROOT / "experiments" / f"{name}.py").read_text()
    # Ten seconds of one core's work, however many other tests share that core.
    source = source.replace("SECONDS = 30", "SECONDS = 10")
    source = re.sub(
        r'(generate|Study)\(.*"darcy".*(?=\))', r'\g<0>, scale="smoke"', source
    )
    (tmp_path / "example.py").write_text(source.replace("perf_counter", "process_time"))
    python("example.py", cwd=tmp_path, OMP_NUM_THREADS="1")
    results = pd.read_csv(tmp_path / "runs" / run / "results.csv")
    assert results.query("case == 'avg'").nrmse.max() < 0.3


def test_asking_for_all_cores_too_late_warns_and_goes_on():
    code = (
        "import warnings, jax.numpy as jnp, jaxbreak; jnp.ones(1); "
        "warnings.showwarning = lambda message, *_: print(message); jaxbreak.use_all_cores()"
    )
    assert "already started" in python("-c", code, JAX_NUM_CPU_DEVICES="-1")[0]


@pytest.mark.slow
def test_sigterm_stops_a_running_program(tmp_path):
    (tmp_path / "own.py").write_text(
        "import jaxbreak\n"
        "command = ['sh', '-c', 'echo $$ > pid~; mv pid~ pid; exec sleep 600', '{seed}{out}{fidelity}']\n"
        "problem = jaxbreak.CommandProblem(command=command, fidelities=[1], frames=1, grid=[3])"
    )
    command = [sys.executable, "-m", "jaxbreak", "ladder", "own:problem"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        until((tmp_path / "pid").exists)
        process.terminate()
    assert process.returncode == 143
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_an_installation_without_breakflow_is_healthy(monkeypatch):
    monkeypatch.setattr(doctor.util, "find_spec", lambda _: None)
    found = list(doctor.installation())
    assert found[-1].need == "BreakFlow" and found[-1].remedy is None
