"""An exported model gives the model's answers, without jaxbreak and without Python."""

import json
import subprocess
from pathlib import Path

import diffrax
import iree._runtime_libs
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbreak
from jaxbreak import cli
from jaxbreak.core.layout import PRESENT, Input, Layout
from jaxbreak.report.winner import of_verdict
from jaxbreak.solvers import registry
from jaxbreak.solvers.deliver import as_delivered
from jaxbreak.surrogates.form import Form
from jaxbreak.trained import formats
from tests import helpers
from tests.helpers import python
from tests.mesh import rings
from tests.study import tiny
from tests.study.test_format_2 import CHECKPOINTS, FIXTURE, ROLLOUTS
from tests.study.untrained import untrained
from tests.training.waves import waves

ALONE = """
import sys, jax, numpy as np
model = jax.export.deserialize(bytearray(open("model.stablehlo", "rb").read()))
np.savez("out.npz", *(model.call(np.load("given.npy")[:n]) for n in (1, 20)))
assert not {"jaxbreak", "equinox", "flax"} & sys.modules.keys()
"""


def run(path, *inputs):
    return np.asarray(formats.FORMATS[path.suffix].load(path.read_bytes())(*inputs))


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def model():
    keys = {"grid": 12, "stride": 2, "boundary": "periodic", "validation": 9 * waves(2)}
    return jaxbreak.train("fno", 9 * waves(16), 0.2, scale="smoke", **keys)


@pytest.mark.slow
def test_it_runs_without_jaxbreak_at_any_batch_size(model, tmp_path):
    np.save(tmp_path / "given.npy", given := 9 * waves(20, seed=1)[:, :1])
    model.export(tmp_path / "model.stablehlo", frames=7)
    python("-c", ALONE, cwd=tmp_path)
    one, many = np.load(tmp_path / "out.npz").values()
    assert_close(many, model.rollout(given, frames=7))
    assert_close(one, many[:1])
    described = json.loads((tmp_path / "model.stablehlo.json").read_text())
    assert described["inputs"] == [{"name": "frames", "shape": ["batch", 1, 1, 16]}]
    assert described["validation_error"] == model.curve.validation.iloc[-1]


@pytest.mark.slow
def test_it_runs_outside_python(model, tmp_path):
    program = Path(iree._runtime_libs.__file__).with_name("iree-run-module")
    assert not program.read_bytes().startswith(b"#!")
    np.save(tmp_path / "in.npy", given := 9 * waves(5, seed=1)[:, :1])
    model.export(tmp_path / "model.vmfb")
    options = "--module=model.vmfb --function=main --input=@in.npy --output=@out.npy"
    subprocess.run([program, *options.split()], cwd=tmp_path, env={}, check=True)
    assert_close(np.load(tmp_path / "out.npy"), model.rollout(given))


def test_an_export_that_differs_is_not_kept(model, tmp_path, monkeypatch):
    right = formats.FORMATS[".stablehlo"]
    wrong = right._replace(load=lambda file: lambda x: 1.001 * right.load(file)(x))
    monkeypatch.setitem(formats.FORMATS, ".stablehlo", wrong)
    with pytest.raises(jaxbreak.InputError, match=r"differs from the model by 0\.001"):
        model.export(tmp_path / "model.stablehlo")
    with pytest.raises(jaxbreak.InputError, match="ONNX"):
        model.export(tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("frames", [0, 2])
def test_inputs_come_in_the_order_that_is_described(frames, tmp_path):
    inputs = (Input("nu", (), False), Input("depth", (8,), True))
    layout = Layout(frames, ("u",), (8,), inputs=inputs, static=(PRESENT,))
    model, random = untrained("ffno", layout), np.random.default_rng(0)
    model.export(path := tmp_path / "model.vmfb", step=bool(frames))
    listed = json.loads((tmp_path / "model.vmfb.json").read_text())["inputs"]
    batch = {x["name"]: random.random((3, *x["shape"][1:]), "f4") for x in listed}
    batch[PRESENT] = np.float32(batch[PRESENT] > 0.3)
    batch["depth"][batch[PRESENT] == 0] = np.nan
    expected = model(batch)[:, 1] if frames else model(batch)
    assert_close(run(path, *batch.values()), expected)
    for name, rows in [("nu", [0]), ("depth", [0, 1, 2, 0])]:
        with pytest.raises(Exception, match="has another batch size"):
            run(path, *(batch | {name: batch[name][rows]}).values())


def decay(step):
    return jaxbreak.FunctionProblem(
        initial=lambda key, _: jax.random.normal(key, (1, 8)),
        solver=lambda u, _: jnp.stack([u, u / 2, u / 4]),
        step=step,
        fidelities=[2, 1],
    )


def test_problems_know_the_time_between_their_frames():
    options = {"horizon": 6, "frames": 4}
    assert registry.resolve("ks_1d", "smoke", options).frame_interval() == 1.5
    own = decay(None).replace(interval=0.25)
    assert as_delivered(own.replace(deliver="last")).frame_interval() == 0.5


@pytest.mark.slow
def test_an_export_states_the_interval_which_retrains_nothing(tmp_path):
    keys = {"budgets": 0.2, "data_shares": 0.5, "max_trajectories": 8}
    keys |= {"test_trajectories": 2, "validation_trajectories": 2, "scale": "smoke"}
    stored = []
    for interval in (None, 0.25):
        problem = decay(None).replace(interval=interval)
        study = jaxbreak.Study(problems=problem, models="ffno", **keys)
        results = jaxbreak.run_study(study, tmp_path / "run", progress=False).results
        stored.append(tiny.records(tmp_path / "run").keys())
    assert stored[0] == stored[1]
    model = jaxbreak.load_model(tmp_path / "run", results.checkpoint.iloc[0])
    model.export(tmp_path / "model.stablehlo")
    described = json.loads((tmp_path / "model.stablehlo.json").read_text())
    assert described["time"]["interval"] == 0.25


def test_verdicts_that_name_one_checkpoint_leave_no_choice(tmp_path):
    def variants(*checkpoints):
        for i, checkpoint in enumerate(checkpoints):
            one = helpers.run(0.02, 0.5)
            training = one.training.model_copy(update={"checkpoint": checkpoint})
            runs = [one.model_copy(update={"training": training})]
            yield helpers.comparison(runs, {"fine": (0.01, 6.0)}, variant=f"v{i}")

    helpers.write_folder(tmp_path / "same", *variants("a", "a"))
    assert of_verdict(tmp_path / "same")[1] == "a"
    helpers.write_folder(tmp_path / "other", *variants("a", "b"))
    with pytest.raises(jaxbreak.InputError, match="several verdicts"):
        of_verdict(tmp_path / "other")


def test_a_folder_without_models_says_how_to_train_one(tmp_path):
    helpers.write_folder(tmp_path, helpers.comparison([], {"fine": (0.01, 6.0)}))
    with pytest.raises(jaxbreak.InputError, match=r"no model was trained.*`models`"):
        of_verdict(tmp_path)


def test_a_model_that_calls_python_is_refused(tmp_path):
    problem = decay(
        lambda u, _: jax.pure_callback(np.copy, u, u, vmap_method="sequential") / 2
    )
    hybrid = untrained("ffno", problem.layout, Form(rung=1), problem)
    with pytest.raises(jaxbreak.InputError, match="the operation pure_callback"):
        hybrid.export(tmp_path / "model.stablehlo")


@pytest.mark.slow
def test_a_hybrid_with_diffrax_inside(tmp_path):
    def step(u, _):
        term = diffrax.ODETerm(lambda t, u, _: -np.log(2) * u)
        steps = diffrax.PIDController(1e-4, 1e-4)
        solver = diffrax.Tsit5()
        return diffrax.diffeqsolve(
            term, solver, 0, 1, 0.1, u, stepsize_controller=steps
        ).ys[0]

    hybrid = untrained("ffno", decay(step).layout, Form(rung=1), decay(step))
    hybrid.export(path := tmp_path / "model.stablehlo")
    given = waves(3)[:, :1, :, :8]
    assert_close(run(path, given), hybrid.rollout(given))


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_ffts_become_products(kind):
    x = np.random.default_rng(0).random((2, 5, 6), "f4")
    x = x if kind == "rfft" else x + 1j * x[::-1]
    transform = getattr(jnp.fft, f"{kind}2")
    products = jax.jit(lambda x: formats.rewritten(formats._without_fft, transform, x))
    assert "stablehlo.fft" not in products.lower(x).as_text()
    assert_close(products(x), getattr(np.fft, f"{kind}2")(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dpot", "disco", "learned_solver"])
def test_the_built_in_models_export(name, tmp_path):
    problem = registry.resolve("navier_stokes", "smoke", {})
    form = Form(rung="n12_dt0.1_rk2_f1" if name == "learned_solver" else None)
    model = untrained(name, problem.layout, form, problem)
    for suffix in formats.FORMATS:
        model.export(tmp_path / f"model{suffix}")
        described = json.loads((tmp_path / f"model{suffix}.json").read_text())
        assert described["difference_from_model"] < 1e-5


def test_the_command_exports_a_checkpoint_with_its_measured_error(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(cli.common, "start_jax", lambda: None)
    out, checkpoint = tmp_path / "model.stablehlo", CHECKPOINTS["ks_1d"]
    command = ["export", str(FIXTURE / "run"), "--out", str(out)]
    unchosen = CliRunner().invoke(cli.app, command)
    assert unchosen.exit_code == 2
    assert "own:Gain" in unchosen.stderr  # the only model that pays off
    done = CliRunner().invoke(cli.app, [*command, "--checkpoint", checkpoint])
    assert done.exit_code == 0, done.output
    assert_close(run(out, ROLLOUTS["ks_1d"][:, :1]), ROLLOUTS["ks_1d"])
    described = json.loads((tmp_path / "model.stablehlo.json").read_text())
    study = described["study"]
    assert described["validation_error"] is None  # the curve's, of a few samples
    results = pd.read_csv(FIXTURE / "run/results.csv").query("problem == 'ks_1d'")
    assert study["error_avg"] == pytest.approx(results.nrmse.iloc[0])
    assert "to T = " in study["facts"]["frames"]

    jaxbreak.load_model(FIXTURE / "run", checkpoint).save(tmp_path / "saved")
    assert (
        not CliRunner()
        .invoke(cli.app, ["export", str(tmp_path / "saved"), "--out", str(out)])
        .exit_code
    )
    assert json.loads((tmp_path / "model.stablehlo.json").read_text())["study"] == study


@pytest.mark.slow
def test_a_point_network_takes_meshes_up_to_the_size_that_is_asked_for(tmp_path):
    problem = rings.problem()
    model = untrained("coordinate_mlp", problem.layout, problem=problem)
    model.export(path := tmp_path / "model.vmfb", nodes=500)
    points, slots = rings.ring(0.3, 11, 8)[0], np.arange(500)
    arrays = (np.float32(x)[None] for x in (points[slots % 99], slots < 99, 0.3))
    expected = model.solve({"radius": 0.3}, (points, None))
    assert_close(run(path, *arrays)[0, 0, :99], expected)
