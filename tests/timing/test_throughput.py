import itertools
import subprocess
import sys
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.core.method import Call
from jaxbreak.timing import clock, devices, throughput
from tests.timing import sizes as batch_sizes


@pytest.mark.parametrize(
    ("best", "found"), [(1, 1), (4, 4), (16, 16), (256, 256), (10**6, 1024)]
)
def test_the_search_climbs_to_the_fastest_batch_size_in_either_direction(best, found):
    assert (
        batch_sizes.fastest(
            lambda size: 1 + abs(np.log(size / best)), start=16, largest=1024
        )
        == found
    )


def test_running_out_of_memory_ends_the_climb():
    def cost_at(size):
        if size > 16:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return 1 / size

    assert batch_sizes.fastest(cost_at, start=4, largest=1024) == 16


def test_a_cost_is_per_trajectory_over_all_devices(monkeypatch):
    # The smallest batch wins.
    monkeypatch.setattr(clock, "warm_up", lambda call: float(len(call())) ** 2)
    monkeypatch.setattr(
        clock, "sample", lambda *_, is_rough: (np.array([6.0, 8.0, 40.0]), False)
    )
    timing = jaxbreak.measure_cost(jnp.sin, np.ones((3, 2**11), np.float32))
    assert (timing.batch_size, timing.hardware.devices) == (1, 2)
    assert timing.samples == (3, 4, 20)
    assert timing.seconds == 4
    assert timing.versions["jax"] == jax.__version__


@pytest.mark.parametrize("count", [1, 4, 11])
def test_any_number_of_inputs_comes_back_in_order(count):
    inputs = np.arange(count, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(
        throughput.apply(jnp.negative, inputs, values=2**12), -inputs
    )


def test_a_batch_that_does_not_fit_in_memory_shrinks():
    def cost_at(size):
        if size > 20:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return 1 / size

    assert batch_sizes.fastest(cost_at, 256, 4096) == 16


def halved_until_small(x):
    return jax.lax.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x)


def branching(x):
    return jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, x)


def root(x):
    def solve(_, guess):
        return halved_until_small(guess)

    return jax.lax.custom_root(lambda y: y - x, x, solve, lambda _, y: y)


def repeated(step):
    return lambda x: jax.lax.scan(lambda x, _: (step(x), None), x, length=3)[0]


@pytest.mark.parametrize(
    ("function", "adaptive"),
    [
        (halved_until_small, True),
        (branching, True),
        (root, True),
        (jax.jit(repeated(branching)), True),
        (repeated(jnp.sin), False),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, x: jnp.sin(x), x), False),
    ],
    ids=["while", "cond", "root", "cond in a scan", "scan", "fixed loop"],
)
def test_work_is_adaptive_if_it_loops_or_branches_on_its_input(function, adaptive):
    sample = np.ones((1, 4), np.float32)
    assert throughput.is_adaptive(throughput.Vmapped(function), sample) == adaptive


@pytest.mark.parametrize(
    ("size", "room", "repeats"),
    [(1, 1, 1), (1, 4, 1), (2, 2, 1), (3, 64, 1), (12, 12, 2)],
)
def test_in_a_pass_every_device_solves_every_input_equally_often(size, room, repeats):
    seen = []

    def note(device, batch):
        seen.append((int(device), np.ravel(batch).round().tolist()))  # of variants

    def solve(batch):
        jax.debug.callback(note, jax.lax.axis_index(devices.AXIS), batch)
        return batch

    inputs, values = np.arange(6.0)[:, None], throughput.micro_batch(1) // room
    call = throughput.call(solve, inputs, size, values, adaptive=True)
    jax.block_until_ready(call.run())
    jax.effects_barrier()
    solved = Counter((device, x) for device, batch in seen for x in batch)
    assert solved == dict.fromkeys(itertools.product(range(2), range(6)), repeats)
    assert call.samples == solved.total()
    assert {len(batch) for _, batch in seen} == {size}


@pytest.mark.parametrize("count", [1, 7, 12])
def test_an_adaptive_cost_is_of_a_whole_pass_and_may_be_at_a_batch_of_one(
    count, monkeypatch
):
    tried = []

    def call(function, inputs, size, values, adaptive):
        assert adaptive
        tried.append(size)
        samples = 2 * max(size, len(inputs))
        # It returns its seconds, and a batch waits for its slowest member.
        return Call(lambda: samples * size / 1024, samples)

    monkeypatch.setattr(throughput, "call", call)
    monkeypatch.setattr(clock, "warm_up", lambda run: run())
    monkeypatch.setattr(
        clock, "sample", lambda run, _, is_rough: (np.array([run()]), False)
    )
    timing = jaxbreak.measure_cost(halved_until_small, np.ones((count, 64), np.float32))
    assert (timing.batch_size, timing.seconds) == (1, 1 / 1024)
    assert timing.call_s == 2 * count / 1024
    assert max(tried) > count
    assert all(count % size == 0 or size % count == 0 for size in tried)


SCRIPT = """
import sys
import jax, numpy as np
devices, values, count, out = *map(int, sys.argv[1:4]), sys.argv[4]
jax.config.update("jax_num_cpu_devices", devices)
from jaxbreak import nrmse
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, START
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.timing import throughput
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop

throughput._CPU_VALUES = (values, values)
problem = problems.resolve("ks_2d", "smoke", {"grid": 12, "stored_grid": 8})
ladder = problem.ladder()
starts = {START: problem.sampler()(seeds(0, "test", range(count)))}
true = problem.method(ladder.reference)(starts)[FIELDS][:5]
coarse = problem.method(ladder.paper[0])(starts)[FIELDS][:5]

recipe = {"batch_size": 6, "noise": 0.1}
spec = models.resolve("ffno", "smoke", problem.layout, {}, recipe)
surrogate = spec.build(0)
batches = Batches(InMemory({FIELDS: true}), surrogate.wrapper)
loop = Loop(surrogate, spec.recipe, batches)
params = jax.device_get(loop(loop.start(), np.full(3, 0.1)).params)
trained = SurrogateMethod(surrogate.replace(params=params))
predicted = trained({FRAMES: true[:, :1]})[FIELDS]
np.savez(out, true=true, rung=nrmse(coarse, true), surrogate=nrmse(predicted, true))
"""


@pytest.mark.slow
def test_batch_size_device_count_and_number_change_results_only_by_rounding(tmp_path):
    settings = [(1, 1, 5), (3, 1000, 23)]
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, *map(str, setting), tmp_path / f"{i}.npz"]
        )
        for i, setting in enumerate(settings)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    one, other = (np.load(tmp_path / f"{i}.npz") for i in range(2))
    np.testing.assert_allclose(one["true"], other["true"], atol=1e-5)
    np.testing.assert_allclose(one["rung"], other["rung"], rtol=1e-3)
    np.testing.assert_allclose(one["surrogate"], other["surrogate"], rtol=1e-3)
    assert len(set(one["surrogate"])) == 5


@pytest.mark.parametrize(
    ("smaller", "larger", "other"), [(1.1, 1.2, 8), (1.6, 1.1, 128), (1.6, 2.5, None)]
)
def test_the_next_best_batch_size_goes_on_unless_it_is_far_behind(
    smaller, larger, other
):
    timed = batch_sizes.timed_at_best({8: smaller, 32: 1, 128: larger}.get, 32, 512)
    assert (timed.batch_size, timed.runner_up_size) == (32, other)


@pytest.mark.parametrize(
    ("footprint", "grows"), [(0, True), (128, True), (4096, False)]
)
def test_a_state_that_outgrows_the_cache_gets_no_larger_batch_than_usual(
    monkeypatch, footprint, grows
):
    monkeypatch.setattr(clock, "ratio", lambda one, other, _: 0.5)
    function, inputs = throughput.Vmapped(jnp.tanh), np.ones((2, 79), np.float32)
    timing = throughput.cost(function, inputs, 128, footprint=footprint)
    assert (timing.batch_size > throughput.micro_batch(128)) == grows


def test_a_rough_timing_compiles_no_other_batch_size():
    function, inputs = throughput.Vmapped(jnp.tanh), np.ones((2, 77), np.float32)
    throughput.apply(function, inputs)
    with clock.compilations() as compiled:
        assert throughput.cost(function, inputs, is_rough=True).is_rough
    assert not compiled


def test_a_timing_needs_no_compilation_beyond_those_that_were_done_ahead(monkeypatch):
    monkeypatch.setattr(clock, "ratio", lambda *_: 1.0)
    function, inputs = throughput.Vmapped(jnp.tanh), np.ones((2, 78), np.float32)
    for compile_one in throughput.compilations(function, inputs, 78, adaptive=False):
        compile_one()
    with clock.compilations() as compiled:
        assert not throughput.cost(function, inputs).is_rough
    assert not compiled
