"""What only a GPU takes: split products, cuDNN's convolutions and XLA's compiler."""

import csv
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import pytest

from benchmarks import accelerator, described_card, paper_costs
from jaxbreak import InputError, run_study
from jaxbreak.core.layout import FIELDS, FRAMES, START
from jaxbreak.models.disco.ode import Operator
from jaxbreak.solvers.hopeful import without_near_twins
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import probes, work
from jaxbreak.solvers.spectral.fidelity import SPLIT_PRODUCTS
from jaxbreak.solvers.spectral.rungs import SpectralLadder
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study import setup, spec
from jaxbreak.study.jobs.data import Calibrate
from jaxbreak.study.jobs.ladder import SearchLadder
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates import spec as model_spec
from jaxbreak.timing import clock, devices, throughput
from jaxbreak.timing.compiled import Compiled
from tests.study import tiny
from tests.study.test_fairness import Fixed

PLAIN = "n16_dt0.25_rk2_f1"


@pytest.fixture(scope="module")
def problem():
    return resolve("ks_1d", "small", {})


@pytest.fixture
def tensor_cores(monkeypatch):
    """The real ones, or else float32 in their place, which compiles only once."""
    if not devices.has_tensor_cores():
        monkeypatch.setattr(devices, "has_tensor_cores", lambda: True)
        for suffix in SPLIT_PRODUCTS:
            monkeypatch.setitem(SPLIT_PRODUCTS, suffix, "F32_F32_F32")


@pytest.mark.parametrize(("suffix", "algorithm"), SPLIT_PRODUCTS.items())
def test_a_split_rung_splits_every_product_and_has_a_key_of_its_own(
    problem, monkeypatch, suffix, algorithm
):
    plain, split = map(problem.ladder().rung, (PLAIN, f"{PLAIN}_{suffix}"))
    assert split.name == f"{PLAIN}_{suffix}" and split.work == plain.work
    assert problem.identity(split) != problem.identity(plain)
    monkeypatch.setattr(devices, "has_tensor_cores", lambda: False)
    with pytest.raises(InputError, match="split products need an NVIDIA GPU"):
        problem.method(split)

    monkeypatch.setattr(devices, "has_tensor_cores", lambda: True)
    solver, states = problem.method(split).function, np.ones((2, 1, 16), np.float32)
    with jax.default_matmul_precision("highest"):
        program = jax.make_jaxpr(lambda x: solver(x))(states).jaxpr
    products = [e for e in throughput.equations(program) if "dot" in e.primitive.name]
    assert {product.params["precision"].name for product in products} == {algorithm}


@pytest.mark.slow
def test_split_products_agree_with_float32(problem, tensor_cores):
    inputs = {START: problem.sampler()(seeds(0, "test", range(2)))}
    names = PLAIN, *(f"{PLAIN}_{suffix}" for suffix in SPLIT_PRODUCTS)
    plain, *splits = (
        problem.method(problem.ladder().rung(name))(inputs)[FIELDS] for name in names
    )
    for split in splits:  # one product in bfloat16 rounds its operands by 4e-3
        assert np.linalg.norm(split - plain) < 1e-3 * np.linalg.norm(plain)


@pytest.mark.slow
def test_a_study_scores_and_times_each_split_form_of_a_match(
    tmp_path, monkeypatch, tensor_cores
):
    monkeypatch.setattr(SpectralLadder, "search", lambda *_: None)  # the paper's serve
    options = {"grid": 12, "stored_grid": 8, "extent": 12, "frames": 2, "dt": 0.25}
    study = spec.Study(
        problems=[{"name": "ks_1d", "options": options}],
        models=[{"name": Fixed, "recipe": {"precision": "bfloat16"}}],
        budgets=0.1,
        data_shares=0.5,
        max_trajectories=20,
        test_trajectories=2,
        validation_trajectories=2,
        target_error=0.2,
    )
    assert not run_study(study, tmp_path, progress=False).failures
    rungs = tiny.comparison(tmp_path).rungs
    for suffix in SPLIT_PRODUCTS:
        own = [rung for rung in rungs if rung.name.endswith(suffix)]
        assert {rung.timing.precision for rung in own} == {suffix}


def test_a_match_races_its_split_forms_and_those_of_the_rungs_that_it_overtook(problem):
    names = ["n8_dt0.25_rk2_f1", "n12_dt0.25_rk2_f1", f"{PLAIN}_bf16x3", PLAIN]
    costs = dict(zip([*names, "n32_dt0.1_rk2_f1"], [1, 3, 2, 4, 9], strict=True))
    match = problem.ladder().rung(names[2])
    assert not problem.ladder().between(None, match, costs)
    raced = problem.ladder().on_device((), True).between(None, match, costs)
    expected = {f"{name}_{how}" for name in names[1::2] for how in SPLIT_PRODUCTS}
    assert {rung.name for rung in without_near_twins(raced, 1.1)} == expected


@pytest.mark.parametrize("has_tensor_cores", [True, False])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_solver_gets_the_tensor_cores_where_a_model_does(
    tmp_path, precision, has_tensor_cores
):
    model = {"name": "pod_mlp", "recipe": {"precision": precision}}
    study = spec.Study(problems="ks_1d", models=[model], budgets=1, scale="smoke")
    job = SearchLadder(*setup.resolve(study), RunFolder(tmp_path))
    found = job.record(screened=(), tuned=(), has_tensor_cores=has_tensor_cores)
    job.folder.write(job.key, found)
    assert job.ladder().may_split == (has_tensor_cores and precision != "float32")


@pytest.mark.slow
def test_a_plan_takes_its_work_from_the_record_of_the_search(tmp_path, monkeypatch):
    rates = work.USUAL._replace(step_product=0.005, frame_value=2)
    monkeypatch.setattr(probes, "measured_rates", lambda: rates)
    options = {"grid": 12, "stored_grid": 8, "extent": 12, "frames": 2, "dt": 0.25}
    study = spec.Study(
        problems=[{"name": "ks_1d", "options": options}], test_trajectories=2
    )
    where = *setup.resolve(study), RunFolder(tmp_path)
    for job in (Calibrate(*where), SearchLadder(*where)):
        job.folder.write(job.key, job.run())

    monkeypatch.setattr(probes, "measured_rates", lambda: 1 / 0)
    job = SearchLadder(*where)
    ladder, screened = job.ladder(), job.result().screened
    assert [ladder.rung(s.rung).work for s in screened] == [s.work for s in screened]
    assert job.setup.ladder.rung(screened[0].rung).work != screened[0].work


@pytest.mark.parametrize("periodic", [True, False])
def test_discos_operator_is_the_same_on_a_gpu(monkeypatch, periodic):
    random, operator = np.random.default_rng(0), Operator(2, 4, 1, periodic)
    x, *kernels = (
        random.standard_normal(shape, np.float32)
        for shape in [(2, 4, 6), *operator.shapes]
    )
    results = []
    for has_gpu in (False, True):
        monkeypatch.setattr(devices, "has_accelerator", lambda answer=has_gpu: answer)
        with jax.default_matmul_precision("highest"):
            results.append(jax.jit(lambda *both: operator(*both))(kernels, x))
    np.testing.assert_allclose(*results, atol=1e-3)


@pytest.mark.parametrize("model", ["ffno", "pod_mlp"])
def test_a_gpu_draws_the_same_weights_without_one_large_program(
    problem, monkeypatch, model
):
    own = models.resolve(model, "smoke", problem.layout, {}, {})
    monkeypatch.setattr(devices, "has_accelerator", lambda: False)
    usual = own.build(3)
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    monkeypatch.setattr(model_spec, "_compiled_parts", None)
    assert eqx.tree_equal(own.build(3), usual, typematch=True, rtol=1e-5, atol=1e-7)


def test_a_gpus_seeds_share_a_structure_and_so_their_programs(problem, monkeypatch):
    def network(in_channels, channels, key):
        mix = eqx.nn.Conv1d(in_channels, channels, 1, key=key)
        return eqx.nn.Sequential([mix, eqx.nn.Lambda(lambda x: 2 * x)])

    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    own = models.resolve(network, "smoke", problem.layout, {}, {})
    one, other = own.build(0), own.build(1)
    assert eqx.tree_equal(one.wrapper, other.wrapper)
    assert not eqx.tree_equal(one.weights, other.weights)


def test_a_gpu_does_not_pad_adaptive_work_to_its_usual_batch(monkeypatch):
    sizes = []

    def solve(batch):
        sizes.append(len(batch))
        return -batch

    class OnHost(Compiled):
        adaptive, values = True, 4
        __call__ = arguments = None

        @staticmethod
        def function(batch):
            return jax.pure_callback(solve, batch, batch)

    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    samples = np.ones((6, 4), np.float32)
    np.testing.assert_array_equal(OnHost().apply(samples), -samples)
    assert sum(sizes) == 8


def test_a_gpu_scores_and_times_by_one_program_and_keeps_its_padding(monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    fetched, get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: fetched.append(len(x)) or get(x))
    double = throughput.Vmapped(lambda x: 2 * x)
    samples = np.random.default_rng(0).random((5, 2**14), np.float32)
    with clock.compilations() as compiled:
        for some in (samples[:2], samples):
            np.testing.assert_array_equal(throughput.apply(double, some), 2 * some)
        throughput.cost(double, samples, is_rough=True)
    assert sum("_on_every_device" in name for name, _ in compiled) == 1
    assert fetched == [2, 5]


@pytest.mark.parametrize(("platforms", "is_unused"), [("", True), ("cpu", False)])
def test_a_gpu_is_missed_unless_the_cpu_was_asked_for(
    monkeypatch, platforms, is_unused
):
    monkeypatch.setattr(devices, "has_accelerator", lambda: False)
    monkeypatch.setattr(Path, "glob", lambda *_: [Path("/dev/nvidia0")])
    config = SimpleNamespace(values={"jax_platforms": platforms})
    monkeypatch.setattr(devices, "jax", SimpleNamespace(config=config))
    assert devices.has_unused_gpu() == is_unused


@pytest.mark.parametrize(("own", "used"), [(None, "false"), ("true", "true")])
def test_jax_leaves_a_gpus_memory_to_others_unless_told_otherwise(
    monkeypatch, own, used
):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.setattr(os, "environ", {name: own} if own else {})
    devices.use_all_cores()
    assert os.environ[name] == used


@pytest.mark.parametrize(("model", "predicted"), [("ffno", 5), ("eddyformer", 9)])
def test_a_model_is_timed_on_as_many_frames_as_its_authors_predict(model, predicted):
    _, inputs = paper_costs.rollout(model)
    assert inputs[FRAMES].shape[1] + predicted == 11  # frames 0 to 10


def test_a_cost_that_cannot_be_measured_loses_no_other(monkeypatch):
    monkeypatch.setattr(paper_costs, "reference_ms", lambda n: 1 / (n != "ks_2d"))
    lines = []
    with pytest.raises(ExceptionGroup):
        for line in paper_costs.references():
            lines.append(line)
    assert "ZeroDivisionError" in lines[2] and "ks_3d" in lines[-1]


@pytest.mark.slow
@pytest.mark.skipif(
    not described_card.has_compiler(), reason="run benchmarks.h100 --install"
)
def test_a_rung_and_a_model_compile_for_an_h100_and_only_once(tmp_path):
    out, cases = tmp_path / "h100.csv", ("bf16x3", "pod_mlp/tf32")
    for _ in range(2):
        command = sys.executable, "-m", "benchmarks.h100", "--out", out, *cases
        subprocess.run(command, cwd=accelerator.ROOT, check=True)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert [row["case"].split("/")[-1] for row in rows] == ["solve", "rollout", "step"]
    assert int(rows[0]["batch"]) == 2**20 // 64**2  # a GPU's, and not a CPU's
    assert float(rows[0]["memory_gb"]) > 256 * 50 * 64**2 * 4 / 1e9  # its frames
