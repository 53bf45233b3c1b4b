import jax
import numpy as np
import optax
import pytest

from jaxbreak.training import trainer
from jaxbreak.training.budget import Spent
from jaxbreak.training.checkpoint import Snapshots
from jaxbreak.training.loop import Loop
from jaxbreak.training.step import TrainingProgress
from tests.helpers import FakeClock
from tests.training.waves import Sum, dataset, spec_of


def test_training_that_is_killed_continues_on_its_schedule_and_is_charged_once(
    tmp_path, monkeypatch
):
    now, taken, call, death = FakeClock(), [], Loop.__call__, 55

    def timed(loop, progress, shares):
        """A step takes a second."""
        now.time += len(shares)
        if now.time > death:
            raise SystemExit
        steps = int(jax.tree.leaves(progress.moments)[0]) + np.arange(len(shares))
        taken.extend(zip(steps, shares, strict=True))
        return call(loop, progress, shares)

    def train():
        spec, snapshots = spec_of(Sum()), Snapshots(tmp_path, every_s=20)
        return trainer.train(
            spec.build(0), spec.recipe, dataset(4), 100, snapshots=snapshots, now=now
        )

    monkeypatch.setattr(Loop, "__call__", timed)
    with pytest.raises(SystemExit):
        train()
    (saved,) = (int(path.name) for path in tmp_path.glob("*/"))
    assert 20 <= saved < 45

    taken.clear()
    death = np.inf
    trained = train()
    assert (trained.resumed_s, trained.seconds, trained.steps) == (saved, 100, 100)
    # After the warm-up, Adam's own count of steps and the share of the budget both go
    # on from the snapshot.
    np.testing.assert_allclose(
        taken[10:], [(step, step / 100) for step in range(saved, 100)]
    )

    # A kill during scoring finds the training done.
    taken.clear()
    assert train().surrogate.module().weight == trained.surrogate.module().weight
    assert len(taken) == 10


def test_a_snapshot_with_moments_for_each_array_continues_as_one_vector(tmp_path):
    """Format 2 was released with such snapshots."""
    params = {"a": np.ones((2, 3), "f"), "empty": np.ones(0, "f"), "z": np.ones(2, "f")}
    slope = jax.tree.map(lambda x: x * np.arange(x.shape[-1], dtype="f"), params)

    def progress(adam, steps):
        moments = adam.init(params)
        for _ in range(steps):
            moments = adam.update(slope, moments, params)[1]
        return TrainingProgress(params, None, moments, np.float32(steps))

    by_array, flat = optax.scale_by_adam(), optax.flatten(optax.scale_by_adam())
    Snapshots(tmp_path).save(progress(by_array, 3), Spent(3, 1.5), [], 1)
    loaded, spent, _ = Snapshots(tmp_path).load(3, progress(flat, 0))
    assert spent == (3, 1.5) and loaded.moments.count.dtype == np.int32
    jax.tree.map(np.testing.assert_allclose, loaded, progress(flat, 3))
