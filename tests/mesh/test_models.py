"""Models on meshes: what they see, what they pay, and what padding must not change."""

import time
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import jaxbreak
from jaxbreak import InputError
from jaxbreak.core import mesh, ragged
from jaxbreak.core.layout import FIELDS, POINTS, PRESENT, START
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.identity import digest
from jaxbreak.study.jobs.training import Train
from jaxbreak.study.setup import resolve
from jaxbreak.surrogates import registry
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.mesh.method import of_surrogate
from jaxbreak.surrogates.mesh.samples import NodeSamples
from jaxbreak.surrogates.surrogate import SurrogateMethod
from tests.helpers import errors, run, timing
from tests.mesh import rings
from tests.study.untrained import untrained


class Pooling(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, in_channels, channels, key):
        self.layer = eqx.nn.Linear(in_channels, channels, key=key)

    def __call__(self, x, mask):
        return jax.vmap(self.layer)(x - x.mean(axis=0, where=mask[:, None]))


class Unmasked(Pooling):
    def __call__(self, x):
        return super().__call__(x, jnp.ones(len(x), bool))


class FlaxPooling(linen.Module):
    @linen.compact
    def __call__(self, x, mask):
        return linen.Dense(1)(x - x.mean(axis=1, keepdims=True, where=mask[..., None]))


def method_and_inputs(model, seeds):
    problem = rings.problem()
    spec = registry.resolve(model, "smoke", problem.layout, {}, {}, problem=problem)
    spec.check()
    mesher = problem.mesher(problem.ladder().reference)
    inputs = {START: seeds} | problem.sampler().inputs(seeds)
    return of_surrogate(SurrogateMethod(spec.build(0)), mesher), inputs


def answers(model, seeds):
    method, inputs = method_and_inputs(model, seeds)
    return method(inputs)[FIELDS]


def runs(folder):
    return {
        (one.variant, model): own[0]
        for one in formats.comparisons(RunFolder(folder))
        for model, own in one.runs.items()
    }


def error(run):
    return np.sqrt(run.test.squared_error / run.test.squared_norm).mean()


@pytest.mark.parametrize("model", [Pooling, FlaxPooling])
def test_padding_changes_no_result(model):
    together = answers(model, np.arange(6))
    smallest = ragged.lengths(together).argmin()
    assert together[smallest].shape[-1] < 0.9 * ragged.lengths(together).max()
    (alone,) = answers(model, smallest[None])
    np.testing.assert_allclose(together[smallest], alone, atol=1e-5)


def test_a_solve_pays_for_a_usual_mesh_and_its_tail_for_the_largest(monkeypatch):
    def a_second_a_node(_, batch, is_rough=False):
        return timing(float(batch[POINTS].shape[-1]))

    for name in ("time", "latency"):
        monkeypatch.setattr(SurrogateMethod, name, a_second_a_node)
    method, _ = method_and_inputs(Pooling, np.arange(1))
    inputs = mesh.batch(mesh.checked(*rings.ring(0.3, n, 1)) for n in (8, 8, 32))
    inputs["radius"], method.mesher = np.full(3, 0.3), None
    latency = method.latency(inputs)
    assert (method.time(inputs).seconds, latency.seconds, latency.p99_s) == (32, 16, 64)


def test_errors_that_are_kept_with_weights_serve_only_their_own_question(tmp_path):
    def trainings(**keys):
        problem = rings.problem(mesh=rings.morphed, quantities={"peak": rings.peak})
        setups = resolve(rings.study(problem, ["gp", "coordinate_mlp"], **keys))
        return [
            [Train(one, folder, own, 1, 0.5, 8, 0) for own in one.configurations]
            for one in setups
        ]

    folder = RunFolder(tmp_path)
    (gp, network), (_, for_peak) = trainings()
    assert gp.key != trainings(error="vrmse")[0][0].key  # it is cross-validated
    assert network.key == for_peak.key
    kept = {"on_training_data": errors([0.1]), "scoring": digest(network.setup.scoring)}
    folder.write(
        network.key, network.weights(run(0.1).training).model_copy(update=kept)
    )
    assert network.errors_on_training_data()
    assert for_peak.errors_on_training_data() is None


def test_a_network_that_lets_padding_in_is_refused():
    with pytest.raises(InputError, match="the argument `mask`"):
        answers(Unmasked, np.arange(6))


def test_training_draws_all_nodes_alike_and_gives_padding_no_weight():
    numbers = ragged.of(np.arange(n, dtype=np.float32)[None] for n in (5, 21))
    weights = ragged.of(np.ones(n, np.float32) for n in (5, 21))
    samples = NodeSamples({POINTS: numbers, PRESENT: weights}, 8)
    drawn = samples.request(dict.fromkeys([POINTS, PRESENT], np.tile([0, 1], 4000)))()
    assert drawn[POINTS][0, 0][drawn[PRESENT][0] > 0].tolist() == [0, 1, 2, 3, 4]
    counts = np.bincount(drawn[POINTS][1::2].astype(int).ravel())
    np.testing.assert_allclose(counts, 4000 * 8 / 21, rtol=0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("fno", "needs a grid; coordinate_mlp"),
        ("gp", "same cells in every sample"),
        ({"name": "coordinate_mlp", "mesh": 5}, "mesh: unknown rung '5'"),
        ({"name": "coordinate_mlp", "grid": 8}, "a coarser `mesh`"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        jaxbreak.dry_run(rings.study(rings.problem(), model))


def test_a_point_network_is_refused_on_a_grid():
    with pytest.raises(InputError, match="is for a MeshProblem"):
        jaxbreak.dry_run(rings.study("ks_1d", "coordinate_mlp"))


@pytest.mark.slow
def test_each_kind_of_model_learns_and_pays_for_the_mesh_that_it_uses(tmp_path):
    def slow(case, n):
        time.sleep(n / 4000)
        return rings.morphed(case, n)

    def exact(batch):
        assert batch["cells"].shape[1:] == (2 * 12 * 4, 3)
        return np.stack([*map(rings.field, batch["radius"], batch["points"])]) * 65 / 64

    quantities = {"peak": rings.peak, "least": lambda mesh, u: u.min()}
    models = [
        "coordinate_mlp",
        "gp",
        jaxbreak.ExternalModel(predict=exact, budget_s=1, mesh=4),
    ]
    study = rings.study(rings.problem(mesh=slow, quantities=quantities), models)
    assert not jaxbreak.run_study(study, tmp_path, progress=False).failures
    found = runs(tmp_path)
    errors = {key: error(run) for key, run in found.items()}
    assert max(errors[variant, "gp"] for variant in ("main", "peak", "least")) < 2e-3
    assert errors["main", "coordinate_mlp"] < 0.1
    assert errors["peak", "exact"] < 1e-6 < errors["main", "exact"] < 0.05
    for model, least_s in {"coordinate_mlp": 2e-3, "gp": 2e-3, "exact": 1e-3}.items():
        assert (
            found["main", model].solve_s > found["main", model].timing.mesh_s > least_s
        )
    assert found["peak", "gp"].timing.mesh_s == 0
    both = [found[v, "coordinate_mlp"].training.checkpoint for v in ("main", "peak")]
    assert both[0] == both[1]

    case, points = {"radius": 0.33}, rings.ring(0.33, 7, 5)[0]
    problem = rings.problem(mesh=rings.morphed)
    network, vector, number = (
        jaxbreak.load_model(tmp_path, found[key].training.checkpoint, problem=problem)
        for key in [("main", "coordinate_mlp"), ("main", "gp"), ("peak", "gp")]
    )
    true = rings.solver(case, rings.morphed(case, 8), 8)
    np.testing.assert_allclose(vector.solve(case), true, rtol=2e-3)
    assert number.solve(case) == pytest.approx(true.max(), rel=2e-3)
    assert np.abs(network.solve(case) / true - 1).mean() < 0.1
    assert (
        np.abs(network.solve(case, points) / rings.field(0.33, points) - 1).mean() < 0.1
    )
    with pytest.raises(InputError, match="only on the 216 nodes"):
        vector.solve(case, points)

    again = jaxbreak.ExternalModel(predict=network, budget_s=1, name="again")
    jaxbreak.run_study(rings.study(problem, again, budgets=()), tmp_path / "again")
    raced = runs(tmp_path / "again")["main", "again"]
    assert error(raced) == pytest.approx(errors["main", "coordinate_mlp"], rel=1e-4)


def test_a_loaded_model_answers_on_the_mesh_that_it_makes():
    problem, case = rings.problem(), {"radius": 0.3}
    model = untrained(Pooling, problem.layout, Form(mesh="4"), problem)
    model = replace(model, _problem=lambda: problem)
    np.testing.assert_array_equal(model.mesh(case).points, rings.remeshed(case, 4)[0])
    np.testing.assert_array_equal(
        model.solve(case), model.solve(case, model.mesh(case))
    )
    with pytest.raises(InputError, match="mesh: KeyError: 'radius'"):
        model.solve({})
    with pytest.raises(InputError, match="its points have shape"):
        model.solve(case, [])


def test_a_trained_point_network_takes_any_mesh_and_exports(tmp_path):
    problem = rings.problem()
    model = untrained(Pooling, problem.layout, problem=problem)
    points = rings.ring(0.3, 11, 8)[0]
    values = model.solve({"radius": 0.3}, (points, None))
    batch = {"radius": np.array([0.3]), "points": points[None]}
    np.testing.assert_allclose(model(batch)[0, 0], values, atol=1e-5)
    slope = jax.grad(lambda p: model(batch | {"points": p})[0, 0, 0])(points[None])
    assert slope.shape == (1, 99, 2) and slope.all()
    with pytest.raises(InputError, match=r"points should have shape \(1, 2, 2\)"):
        model(batch | {"points": points.T[None]})

    model.export(tmp_path / "model.stablehlo")
    exported = jax.export.deserialize(
        bytearray((tmp_path / "model.stablehlo").read_bytes())
    )
    slots = np.arange(exported.in_avals[0].shape[1])
    arrays = points[slots % 99], slots < 99, 0.3
    found = exported.call(*(np.float32(x)[None] for x in arrays))
    np.testing.assert_allclose(found[0, 0, :99], values, atol=1e-5)

    padded = np.float32(np.where(slots[:, None] < 99, arrays[0], np.nan))[None]
    unmarked = np.ones(padded.shape[:2], "f4"), np.float32([0.3])
    for found in model(batch | {"points": padded}), exported.call(padded, *unmarked):
        np.testing.assert_allclose(found[0, 0, :99], values, atol=1e-5)
