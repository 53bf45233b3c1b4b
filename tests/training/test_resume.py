import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.core.layout import Layout, Trajectories
from jaxbreak.models.registry import resolve
from jaxbreak.storage import store
from jaxbreak.training import trainer
from jaxbreak.training.batches import Batches, InMemory, Streamed
from jaxbreak.training.checkpoint import Snapshots
from jaxbreak.training.loop import Loop
from tests.helpers import FakeClock
from tests.training.test_trainer import LAYOUT, Sum, waves


def test_training_that_is_killed_continues_on_its_schedule_and_is_charged_once(
    tmp_path, monkeypatch
):
    now, taken, call, death = FakeClock(), [], Loop.__call__, 55

    def timed(loop, progress, shares):
        """A step takes a second."""
        now.time += len(shares)
        if now.time > death:
            raise SystemExit
        taken.extend(
            zip(
                int(jax.tree.leaves(progress.moments)[0]) + np.arange(len(shares)),
                shares,
                strict=True,
            )
        )
        return call(loop, progress, shares)

    def train():
        blueprint, snapshots = (
            resolve(Sum(jnp.ones(())), "smoke", LAYOUT, {}, {}),
            Snapshots(tmp_path, every_s=20),
        )
        data = Trajectories.of(waves(4))
        return trainer.train(
            blueprint.build(0),
            blueprint.recipe,
            data,
            100,
            snapshots=snapshots,
            now=now,
        )

    monkeypatch.setattr(Loop, "__call__", timed)
    with pytest.raises(SystemExit):
        train()
    (saved,) = (int(path.name) for path in tmp_path.iterdir())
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
    assert train().surrogate.params.weight == trained.surrogate.params.weight
    assert len(taken) == 10


@pytest.mark.parametrize(
    "layout",
    [Layout(4, ("u",), (8,)), Layout(4, ("u", "v"), (32, 32), static=("mask",))],
)
def test_streamed_batches_are_those_of_data_in_memory(tmp_path, layout):
    random = np.random.default_rng(0)
    values, mask = (
        random.random((9, *layout.shape), np.float32),
        random.random((9, *layout.grid)) < 0.5,
    )
    (fields := store.trajectories(tmp_path, layout, {})).write(0, values)
    store.Store.create(
        tmp_path / "mask",
        ["trajectory", *"xy"[: len(layout.grid)]],
        layout.grid,
        mask.dtype,
    ).write(0, mask)
    held = Trajectories(
        values[:7], mask[:7, None][:, : len(layout.static)].astype(np.float32)
    )
    streamed, expected = (
        Batches(data, 3, range(1, 5), np.random.default_rng(1)).request(5, 6)()
        for data in (Streamed(fields, layout.static, 7), InMemory(held))
    )
    for ours, theirs in zip(streamed, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
