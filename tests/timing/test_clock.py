import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.timing import clock
from tests.helpers import FakeClock


def test_a_compilation_inside_a_timed_region_is_caught_and_named():
    @jax.jit
    def latecomer(x):
        return x + 1

    x = jnp.ones(3)
    with (
        pytest.raises(clock.CompiledWhileTiming, match="latecomer"),
        clock.stopwatch() as watch,
    ):
        watch.read(latecomer(x))
    with clock.stopwatch() as watch:
        assert watch.read(latecomer(x)) >= 0


def test_a_call_that_recompiles_cannot_be_sampled():
    sizes = itertools.count(1)
    double = jax.jit(lambda x: 2 * x)
    with pytest.raises(clock.CompiledWhileTiming):
        clock.sample(lambda: double(np.ones(next(sizes))), rough_s=1.0)


def test_both_readings_wait_for_the_device():
    now = FakeClock()

    class Pending:
        def block_until_ready(self):
            now.time += 5

    with clock.stopwatch(Pending(), now=now) as watch:
        assert watch.start == 5
        assert watch.read(Pending()) == 5


def calls_of(durations, now):
    def call():
        now.time += next(durations)

    return call


def test_short_calls_are_repeated_and_reported_per_call():
    now = FakeClock()
    samples, noisy = clock.sample(calls_of(itertools.repeat(1e-4), now), 1e-4, now)
    np.testing.assert_allclose(samples, 1e-4)
    assert now.time > 50 * 1e-4 * len(samples)
    assert not noisy


@pytest.mark.parametrize(
    ("call_s", "is_rough", "count"),
    [(0.02, False, 9), (0.02, True, 3), (5, False, 3), (5, True, 1)],
)
def test_a_rough_timing_takes_few_samples(call_s, is_rough, count):
    now = FakeClock()
    call = calls_of(itertools.repeat(call_s), now)
    assert len(clock.sample(call, call_s, now, is_rough)[0]) == count


def test_one_disturbed_call_does_not_spoil_a_rough_timing():
    now = FakeClock()
    assert clock.sample(calls_of(iter([9]), now), 5, now, True)[0].tolist() == [5]


def test_a_slow_first_call_is_left_out():
    now = FakeClock()
    assert clock.warm_up(
        calls_of(itertools.chain([0.05], itertools.repeat(0.001)), now), now
    ) == pytest.approx(0.001)


def test_scattered_samples_are_taken_again_and_only_then_flagged():
    now = FakeClock()
    samples, noisy = clock.sample(
        calls_of(itertools.chain([1, 2, 4], itertools.repeat(1)), now), 1.0, now
    )
    assert (samples.tolist(), noisy) == ([1, 1, 1], False)
    assert clock.sample(calls_of(itertools.cycle([1, 2, 4]), now), 1.0, now)[1]


def test_many_samples_may_scatter_no_more_than_forty():
    def scatter_widely(count, half_range):
        return clock.scatter_widely(1 + np.linspace(-half_range, half_range, count))

    assert scatter_widely(9, 0.3)
    assert not scatter_widely(40, 0.3)
    assert scatter_widely(40, 0.5)
    assert scatter_widely(160, 0.5)
