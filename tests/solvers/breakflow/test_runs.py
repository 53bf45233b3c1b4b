"""Real Gmsh and real PyFR."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import jaxbreak
from benchmarks import paper_costs
from jaxbreak.solvers.breakflow import presets, toolchain, worker
from jaxbreak.solvers.programs.program import Program
from jaxbreak.solvers.registry import resolve
from tests.helpers import python

pytestmark = pytest.mark.usefixtures("tools")
SEED = {"start": np.array([1], np.uint64)}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where workers make their folders."""
    (path := tmp_path / "données de l'été").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


def workers(scratch):
    """The living processes that work in `scratch`, with their helpers."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (
                b"TMPDIR=" + os.fsencode(scratch) + b"/"
                in (process / "environ").read_bytes()
            ):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def test_a_data_set_holds_the_flow_its_geometry_and_its_timings(tmp_path, scratch):
    options = {"reynolds": "40-90", "meshes": tmp_path / "mes maillés"}
    out = tmp_path / "écoulement 1"
    jaxbreak.generate(
        {"name": "breakflow", "options": options}, 2, out, scale="smoke", progress=False
    )
    data = xarray.open_zarr(out, consolidated=False).load()
    assert data.fields.shape == (2, 9, 3, 64, 64)
    assert ((data.reynolds > 40) & (data.reynolds <= 90)).all()
    assert (
        (data.cost_s > 0)
        & (data.cost_s <= data.stepping_s)
        & (data.stepping_s < data.total_s)
    ).all()
    assert "pyfr" in data.attrs["versions"]
    assert sorted(file.name for file in options["meshes"].iterdir()) == [
        "0-h1.msh",
        "3-h1.msh",
    ]
    assert not list(scratch.iterdir())

    # The flow starts as the uniform stream, is 0 in the obstacles, and the first of
    # them is where the mask says.
    u, v, p = data.fields.transpose("channel", ...)
    np.testing.assert_allclose(u[:, 0], data.inflow * data.mask, atol=1e-5)
    assert not data.fields.where(~data.mask, 0).any()
    x, y = np.rint(
        (data.obstacles[0, 0, :2].values + np.array([0, 25])) * 63 / 50
    ).astype(int)
    assert not data.mask[0, x, y]

    # Pressure builds up ahead of the obstacles, and the stored vorticity agrees with
    # differences of the velocity.
    assert p[0, -1, 5:12].mean() > p[0, -1, 32:40].mean()
    differenced = np.gradient(v[0, -1].values, axis=0) - np.gradient(
        u[0, -1].values, axis=1
    )
    assert (
        np.corrcoef(
            differenced[34:].ravel(), data.vorticity[0, -1, 34:].values.ravel()
        )[0, 1]
        > 0.7
    )


@pytest.mark.slow
def test_a_blow_up_is_rerun_and_charged_at_the_reference_but_is_divergence_on_a_rung(
    monkeypatch,
):
    smoke = presets.PRESETS["smoke"]
    unstable = replace(smoke, scheme=replace(smoke.scheme, steps=2, pseudo_dt=1.3))
    monkeypatch.setitem(presets.PRESETS, "smoke", unstable)
    attempts = []
    monkeypatch.setattr(
        "jaxbreak.solvers.breakflow.launch.SolvedCase",
        lambda *v: attempts.append(o := worker.SolvedCase(*v)) or o,
    )
    monkeypatch.setattr("jaxbreak.timing.devices.cores", lambda: 1)
    problem = resolve("breakflow", "smoke", {"coarsenings": [1.1]})

    outputs = problem.method(problem.ladder().reference)(SEED)
    fields = outputs["fields"]
    assert np.isfinite(fields).all()
    assert outputs["attempts"] == len(attempts) > 1
    assert outputs["cost_s"] == pytest.approx(
        sum(attempt.stepping_s for attempt in attempts)
    )

    attempts.clear()
    assert np.isinf(
        jaxbreak.nrmse(
            problem.method(problem.ladder().paper[0])(SEED)["fields"], fields
        )
    )
    assert len(attempts) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "message"),
    [(signal.SIGKILL, "was killed by SIGKILL"), (signal.SIGSTOP, "no frame for 2 s")],
)
def test_a_killed_or_hung_solver_is_an_error_and_leaves_nothing(scratch, sent, message):
    problem = resolve(
        "breakflow", "small", {"patience_s": 2 if sent == signal.SIGSTOP else 600}
    )
    with ThreadPoolExecutor() as pool:
        solving = pool.submit(problem.method(problem.ladder().reference), SEED)
        for pid in eventually(lambda: workers(scratch))[
            : 1 if sent == signal.SIGKILL else None
        ]:
            os.kill(pid, sent)
        with pytest.raises(jaxbreak.InputError, match=f"seed 1: PyFR: .*{message}"):
            solving.result()
    eventually(lambda: not workers(scratch), 10)
    assert not list(scratch.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_stopping_the_command_stops_the_solver_and_stores_nothing(
    tmp_path, scratch, sent, status
):
    # A background job ignores Ctrl-C, and its children would inherit that.
    main = (
        "import signal, jaxbreak.cli; signal.signal(signal.SIGINT, "
        "signal.default_int_handler); jaxbreak.cli.app()"
    )
    command = [
        sys.executable,
        "-c",
        main,
        "generate",
        "breakflow",
        "-n",
        "2",
        "--out",
        tmp_path / "data",
    ]
    with subprocess.Popen(
        command, env=os.environ | {"TMPDIR": str(scratch)}
    ) as process:
        eventually(lambda: list(scratch.glob("*/mesh.pyfrm")))
        process.send_signal(sent)
    assert process.returncode == status
    eventually(lambda: not workers(scratch), 10)
    assert not list(scratch.glob("*/mesh.pyfrm"))
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.parametrize("beta", [0, 1])
def test_the_stand_in_multiplies_matrices(beta):
    random = np.random.default_rng(0)
    a, b, c = (
        random.standard_normal(shape, np.float32)
        for shape in [(7, 5), (5, 48), (7, 64)]
    )
    expected = c.copy()
    expected[:, :32] = 2 * a @ b[:, :32] + beta * c[:, :32]
    library = ctypes.CDLL(toolchain.stand_in())
    library.libxsmm_fsspmdm_create.restype = ctypes.c_void_p
    scalars = (ctypes.byref(ctypes.c_float(value)) for value in (2, beta))
    handle = ctypes.c_void_p(
        library.libxsmm_fsspmdm_create(
            1, 7, 32, 5, 5, 48, 64, *scalars, a.ctypes, 0, None
        )
    )
    a[:] = np.nan
    library.libxsmm_fsspmdm_execute(handle, b.ctypes, c.ctypes)
    library.libxsmm_fsspmdm_destroy(handle)
    np.testing.assert_allclose(c, expected, atol=1e-5)


def test_a_libxsmm_that_loads_is_used_and_recorded(monkeypatch):
    monkeypatch.setenv("PYFR_XSMM_LIBRARY_PATH", str(toolchain.stand_in()))
    tools = toolchain.toolchain.__wrapped__("openmp")
    assert tools.versions["pyfr"] == "3.1 on OpenMP with libxsmm"
    assert "PYFR_XSMM_LIBRARY_PATH" not in tools.environment


@pytest.mark.slow
def test_doctor_passes_and_names_the_remedy_for_what_is_missing(tmp_path):
    out, _ = python("-m", "jaxbreak", "doctor")
    assert "ok    BreakFlow: backend: PyFR 3.1" in out
    (tmp_path / "gmsh.py").write_text(
        "raise OSError('libGLU.so.1: cannot open shared object file')"
    )
    out, _ = python(
        "-m",
        "jaxbreak",
        "doctor",
        status=1,
        PATH=str(tmp_path),
        PYTHONPATH=str(tmp_path),
    )
    assert re.search(r"FAIL .*libGLU.so.1.*\n.*apt-get install .*libglu1-mesa", out)
    assert re.search(r"FAIL .*compiler.*\n.*apt-get install gcc", out)


@pytest.mark.slow
def test_the_experiment_reaches_an_n_star_and_resumes(tmp_path):
    command = (
        "-m",
        "jaxbreak.experiments.breakflow_reynolds",
        "--scale",
        "smoke",
        "--out",
        tmp_path / "run é",
    )
    out, _ = python(*command)
    assert "breakflow (re_90_160) ffno" in " ".join(out.split())
    paper = (
        pd.read_csv(tmp_path / "run é/results.csv")
        .query("ladder == 'paper' and case == 'avg'")
        .iloc[0]
    )
    assert paper.n_star == pytest.approx(
        jaxbreak.breakeven(paper.spent_s, paper.inference_s, paper.rung_s)
    )
    assert paper.n_star_end_to_end > 0
    assert (tmp_path / "run é/figures/vorticity.png").exists()
    again, err = python(*command)
    assert (again, " left)" in err) == (out, False)

    # The surrogate is 0 inside obstacles, so it is scored in the fluid alone.
    test = xarray.open_zarr(
        next(tmp_path.glob("*/trajectories/*/test")), consolidated=False
    ).load()
    predicted = jaxbreak.load_model(tmp_path / "run é", paper.checkpoint).rollout(
        test.fields[:, :1], test.mask.values[:, None]
    )
    assert not np.where(test.mask.values[:, None, None], 0, predicted).any()
    assert jaxbreak.nrmse(predicted, test.fields).mean() == pytest.approx(
        paper.nrmse, rel=1e-4
    )


@pytest.mark.slow
def test_the_cost_beside_the_papers_counts_every_frame_but_one_start(monkeypatch):
    timings, measure = [], Program.time
    monkeypatch.setattr(
        Program, "time", lambda *args: timings.append(measure(*args)) or timings[0]
    )
    cost_s = paper_costs.breakflow_ms("smoke") / 1e3
    start_up_s = np.mean(timings[0].end_to_end) - timings[0].seconds
    assert start_up_s > 0
    assert cost_s == pytest.approx(8 * timings[0].seconds + start_up_s)
