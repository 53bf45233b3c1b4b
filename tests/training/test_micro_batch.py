import jax
import numpy as np
import pytest

from jaxbreak.core.measurement import Memory
from jaxbreak.timing import devices
from jaxbreak.training import loop, micro_batch, optimiser, step, trainer
from jaxbreak.training.batches import Batches
from jaxbreak.training.checkpoint import Snapshots
from tests.helpers import FakeClock
from tests.training.waves import Sum, dataset, spec_of


def search(seconds, start, room=np.inf, drift=1, training_s=np.inf):
    """The size that is chosen, and the others that were compiled."""
    now, compiled = FakeClock(), []

    def take(size, steps):
        assert size <= room
        now.time += steps * seconds[size] * drift ** len(compiled)

    def has_room(size):
        compiled.append(size)
        return size <= room

    size, _ = micro_batch.fastest(take, has_room, [*seconds], start, now, training_s)
    return size, compiled


def test_no_size_is_tried_for_a_training_that_is_shorter_than_the_trial():
    assert search({1: 0.4, 4: 0.2}, 1, training_s=3) == (1, [])
    assert search({1: 0.4, 4: 0.2}, 1, training_s=30) == (4, [4])


def test_the_search_climbs_while_that_pays_and_memory_lasts():
    seconds = {1: 9, 2: 8, 5: 6, 10: 4, 25: 3, 50: 5}
    assert search(seconds, 2) == (10, [10, 50])
    assert search(seconds | {50: 2}, 2) == (50, [10, 50])
    assert search(seconds | {50: 2}, 2, room=10) == (10, [10, 50])


def test_it_turns_back_where_larger_is_slower():
    assert search({1: 1, 2: 2, 4: 3}, 2) == (1, [4, 1])
    assert search({1: 1.99, 2: 2, 4: 3}, 2) == (2, [4, 1])


def test_a_machine_that_slows_down_meanwhile_does_not_mislead_it():
    assert search({2: 1, 8: 0.8}, 2, drift=2) == (8, [8])


def test_a_quick_step_is_compiled_once():
    assert search({1: 0.001, 2: 0.05, 8: 0.001}, 2) == (2, [])


def test_the_sizes_respect_the_recipe_and_batch_statistics():
    recipe = spec_of(Sum(), batch_size=24, micro_batch=5).recipe
    assert loop.division(recipe, 4096, 2, has_statistics=False) == (2, 2, (1, 2, 3, 4))
    assert loop.division(recipe, 4096, 2, has_statistics=True) == (2, 4, (4,))


def loop_at(size, model=Sum, **recipe):
    spec = spec_of(model, batch_size=8, noise=0.1, **recipe)
    surrogate = spec.build(0)
    return loop.Loop(
        surrogate, spec.recipe, Batches(dataset(8), surrogate.wrapper), size
    ).at_fastest()


def test_the_gradient_is_the_batchs_at_any_size_and_in_any_exchange(monkeypatch):
    def gradient(size, **recipe):
        steps = loop_at(size, beta_1=0, clip_norm=None, **recipe)
        assert steps.micro_batch == size
        batch = jax.tree.map(lambda x: np.asarray(x)[0], steps.fed)
        untrained = steps.surrogate(steps.start())
        expected = jax.jit(
            jax.grad(lambda p: untrained.replace(params=p).loss(batch)[0])
        )
        adam = steps(steps.start(), np.zeros(1)).moments[2]
        (mean,) = jax.tree.leaves(adam.mu)
        return mean.item() / expected(untrained.weights.params).weight

    assert [gradient(1), gradient(4)] == pytest.approx([1, 1], rel=1e-5)
    monkeypatch.setattr(optimiser, "FLAT_VALUES", 0)
    assert gradient(2, epsilon=1e-7) == pytest.approx(1, rel=1e-5)


def test_an_earlier_choice_that_does_not_suit_the_machine_is_dropped(monkeypatch):
    monkeypatch.setattr(micro_batch, "_SLOW_S", np.inf)
    assert loop_at(3).micro_batch == 4
    needed = loop_at(1).run.bytes_needed
    tight = Memory(host=10**9, device=int(1.9 * needed))
    monkeypatch.setattr(devices, "memory", lambda *_: tight)
    assert loop_at(1).micro_batch == 4


def test_a_size_that_runs_out_of_memory_while_it_compiles_is_passed_over(monkeypatch):
    def compiled(steps, *arguments):
        if steps.micro_batch == 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return step.CompiledSteps(steps, *arguments)

    monkeypatch.setattr(micro_batch, "CompiledSteps", compiled)
    monkeypatch.setattr(micro_batch, "_SLOW_S", np.inf)
    assert loop_at(2).micro_batch == 4


def test_training_that_resumes_keeps_its_choice(tmp_path, monkeypatch):
    offered = []

    def smallest(take, has_room, sizes, start, training_s):
        offered.append(sizes)
        return sizes[0], 0.01

    monkeypatch.setattr(loop, "fastest", smallest)
    spec, snapshots = spec_of(Sum, batch_size=8, noise=0.1), Snapshots(tmp_path, 5)
    for _ in range(2):
        now = iter(range(1000)).__next__
        trainer.train(
            spec.build(0), spec.recipe, dataset(8), 8, snapshots=snapshots, now=now
        )
    assert offered == [(1, 2, 4), (1,)]
