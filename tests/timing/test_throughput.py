import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbreak
from jaxbreak.timing import clock, throughput


@pytest.mark.parametrize(
    ("best", "found"), [(1, 1), (4, 4), (16, 16), (256, 256), (10**6, 1024)]
)
def test_the_search_climbs_to_the_fastest_batch_size_in_either_direction(best, found):
    assert (
        throughput.fastest(
            lambda size: 1 + abs(np.log(size / best)), start=16, largest=1024
        )
        == found
    )


def test_running_out_of_memory_ends_the_climb():
    def cost_at(size):
        if size > 16:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return 1 / size

    assert throughput.fastest(cost_at, start=4, largest=1024) == 16


def test_a_cost_is_per_trajectory_over_all_devices(monkeypatch):
    # The smallest batch wins.
    monkeypatch.setattr(clock, "warm_up", lambda call: float(len(call())) ** 2)
    monkeypatch.setattr(
        clock, "sample", lambda call, rough: (np.array([6.0, 8.0, 40.0]), False)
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

    assert throughput.fastest(cost_at, 256, 4096) == 16


SCRIPT = """
import dataclasses, sys
import jax, numpy as np
devices, values, count, out = *map(int, sys.argv[1:4]), sys.argv[4]
jax.config.update("jax_num_cpu_devices", devices)
from jaxbreak.core import metrics
from jaxbreak.timing import throughput
from jaxbreak.core.layout import Trajectories
from jaxbreak.models import registry as models
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import seeds
from jaxbreak.training import rollout
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop

throughput._CPU_VALUES = (values, values)
problem = problems.resolve("ks_2d", "smoke", {"grid": 12, "stored_grid": 8})
starts = problem.draw(seeds(0, "test", range(count)))
true = problem.solve(problem.reference, starts)[:5]
coarse = problem.solve(problem.paper_rungs()[0], starts)[:5]

blueprint = models.resolve("ffno", "smoke", problem.layout, {}, {"batch_size": 6, "noise": 0.1})
surrogate = blueprint.build(0)
loop = Loop(surrogate, blueprint.recipe, Batches.of(Trajectories.of(true), 1))
params = jax.device_get(loop(loop.start(), np.full(3, 0.1)).params)
predicted = rollout.rollout(dataclasses.replace(surrogate, params=params), Trajectories.of(true[:, :1]))
np.savez(out, true=true, rung=metrics.nrmse(coarse, true), surrogate=metrics.nrmse(predicted, true))
"""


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
