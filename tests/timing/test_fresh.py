"""No cache in a user's code answers a timed call."""

import functools
import time

import jax
import numpy as np
import pytest

import jaxbreak
from jaxbreak.core.dataset import COST
from jaxbreak.core.errors import blame
from jaxbreak.core.layout import START
from jaxbreak.core.method import Call
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.workers import PythonSolver, Workers
from jaxbreak.solvers.source import Source
from jaxbreak.timing import clock, throughput
from jaxbreak.timing.called import Called
from jaxbreak.timing.fresh import Fresh, Variants
from tests.helpers import FakeClock

RANDOM = np.random.default_rng(0)


def test_variants_are_new_and_keep_what_the_samples_share():
    samples = {
        "matrix": np.tile(RANDOM.random((3, 3), np.float32), (6, 1, 1)),
        "material": np.float32([0.3, 0.7] * 3),
        "mask": np.tile(RANDOM.random((2, 40)) > 0.5, (3, 1)).astype(np.float32),
        "load": RANDOM.random((6, 5), np.float32),
    }
    samples["load"][:, 0] = 0.25
    new = Variants(samples).take(60)
    for name in ("matrix", "material", "mask"):
        np.testing.assert_array_equal(new[name], np.concatenate([samples[name]] * 10))
    loads = new["load"]
    assert len(np.unique([*loads, *samples["load"]], axis=0)) == 66
    assert loads.dtype == np.float32 and (loads[:, 0] == 0.25).all()
    assert (samples["load"].min(0) <= loads).all()
    assert (loads <= samples["load"].max(0)).all()


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_mask_of_each_samples_own_is_new_too_and_stays_a_mask(dtype):
    radii = np.hypot(*np.ogrid[-16:16, -16:16])
    masks = (radii > np.arange(7, 13)[:, None, None]).astype(dtype)
    new = Variants({"mask": masks, "load": RANDOM.random(6)}).take(30)["mask"]
    assert len({x.tobytes() for x in (*new, *masks)}) == 36
    assert new.dtype == dtype and np.isin(new, [0, 1]).all()
    assert (new != np.tile(masks, (5, 1, 1))).sum(axis=(1, 2)).max() <= 8


@pytest.mark.parametrize("values", [[1.0, 2.0, 3.0], [0.5], [0.5, 0.5]])
def test_labels_or_a_lone_sample_are_moved_if_nothing_else_can_be(values):
    assert len({*Variants(np.array(values)).take(20), *values}) == 20 + len({*values})


def test_making_new_inputs_is_off_the_clock():
    now = FakeClock()

    def taking(seconds):
        return lambda *_: setattr(now, "time", now.time + seconds)

    call = Fresh(taking(1e-4), make=taking(1.0))
    assert clock.once(call, 1e-4, now) == pytest.approx(1e-4)
    assert now.time < 2


class Model(Called):
    def __init__(self, function):
        self._function = function

    def arguments(self, inputs):
        return inputs

    def function(self, batch):
        with blame("predict"):
            return self._function(batch["x"])

    def __call__(self, inputs):
        return np.concatenate([result for _, result in self.apply(inputs)])


def test_a_called_model_is_never_timed_on_a_sample_that_it_has_met():
    seen = []
    model = Model(lambda x: seen.extend(map(bytes, x)) or x)
    model(inputs := {"x": RANDOM.random((2, 2**12))})
    seen[:] = set(seen)
    model.time(inputs)
    for _ in range(2):
        model.repeatable(inputs, 4).run()
    assert len(set(seen)) == len(seen) > 20


def test_a_called_models_batches_count_its_results():
    sizes = []
    model = Model(lambda x: sizes.append(len(x)) or np.zeros((len(x), 2**20), "f2"))
    model.time({"x": RANDOM.random(2)})
    assert max(sizes) <= 4


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory.")])
def test_a_called_model_that_runs_out_of_memory_gets_smaller_batches(error):
    def doubled(x):
        if len(x) > 3:
            raise error
        return 2 * x

    model, inputs = Model(doubled), {"x": RANDOM.random(9)}
    np.testing.assert_array_equal(model(inputs), 2 * inputs["x"])
    assert model.time(inputs).batch_size <= 3


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_compiled_batch_counts_its_results(adaptive):
    def field(x):
        return x[:, None] * jax.numpy.ones(2**21)

    with pytest.raises(MemoryError):
        throughput.call(field, np.ones(2, np.float32), 128, 1, adaptive)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_callback_never_meets_a_sample_twice(adaptive):
    seen = []

    def on_host(x):
        seen.append(np.asarray(x).tobytes())
        return x

    def solve(x):
        return jax.pure_callback(on_host, x, x, vmap_method="sequential")

    inputs = RANDOM.random((4, 64), np.float32)
    call = throughput.call(throughput.Vmapped(solve), inputs, 2, 64, adaptive)
    for _ in range(3):
        jax.block_until_ready(call.run())
    assert len(set(seen)) == len(seen) == 3 * call.samples


def test_a_slow_callback_solves_each_input_and_no_batch_of_thousands():
    seen = []

    def on_host(x):
        seen.append(x)
        time.sleep(0.002)
        return x

    problem = jaxbreak.SteadyProblem(
        inputs=lambda key, n: {"k": jax.random.uniform(key, (2,))},
        solver=lambda case, n: jax.pure_callback(
            on_host, case["k"], case["k"], vmap_method="sequential"
        ),
        fidelities=[2],
    )
    method = problem.method(problem.ladder().reference)
    assert method.adaptive  # the callback may be an adaptive solver
    inputs = {START: problem.sampler()(np.arange(4, dtype=np.uint64))}
    method.apply(method.arguments(inputs))
    assert len(seen) < 100 and method.at_once < 100


def test_a_size_is_not_tried_on_the_off_chance_if_its_call_would_be_long():
    tried, devices = [], jax.local_device_count()

    def call_at(size):
        tried.append(size)
        return Call(lambda: time.sleep(0.002 * min(size, 16) ** 1.5), size * devices)

    sizes = [1, 4, 16, 4096]
    assert throughput.at_best_size(call_at, 1, sizes, also=sizes).batch_size < 4096
    assert sorted(tried) == [1, 4, 16]


def factorising(processes):
    """Every rung needs a factorisation of 2 ms for each new `k`, and shares it."""

    @functools.cache
    def factors(k):
        time.sleep(0.002)
        return np.full(4, 1 / k)

    return jaxbreak.SteadyProblem(
        inputs=lambda seed, n: {"k": np.random.default_rng(seed).uniform(1, 2)},
        solver=lambda case, n: factors(float(case["k"])) * (1 + 1 / n),
        fidelities=[100, 10],
        jit=False,
        processes=processes,
    )


@pytest.mark.parametrize("processes", [1, 2])
def test_a_python_solver_pays_for_what_another_rung_left_in_its_cache(processes):
    problem, inputs = factorising(processes), {START: np.arange(4)}
    reference, coarse = problem.ladder().reference, problem.ladder().paper[0]
    for rung in (reference, coarse):
        problem.method(rung)(inputs)
    assert min(problem.method(coarse).time(inputs).samples) >= 0.002 / processes


def test_training_data_that_a_cache_answers_cost_their_price(tmp_path):
    problem = factorising(1)
    source = Source(problem, problem.ladder().reference, 0, "key", price_s=0.002)
    assert source.fill(tmp_path, "train", 3).read(COST).min() >= 0.002


def test_a_solver_on_data_factorises_a_shared_matrix_once_and_others_always():
    matrices, loads = [], []

    def solve(case):
        matrices.append(case["matrix"].tobytes())
        loads.append(case["load"].tobytes())
        return case["load"]

    def start(seed):
        return {"matrix": np.eye(3) / 7, "load": np.random.default_rng(seed).random(3)}

    pair = in_worker.Solver(lambda case: case, solve)
    solver = PythonSolver("a", pair, Workers(1, []), start, lambda _, x: x)
    solver(inputs := {START: np.arange(3)})
    solver.time(inputs)
    assert len(set(matrices)) == 1
    assert len(set(loads)) == len(loads) > 6
