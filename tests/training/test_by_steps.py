import jax
import numpy as np
import pytest

from jaxbreak.training import by_steps
from jaxbreak.training.checkpoint import Snapshots
from jaxbreak.training.loop import Loop
from tests.training.waves import Sum, dataset, spec_of


def test_a_killed_run_takes_each_step_once_at_its_share_of_all_steps(
    tmp_path, monkeypatch
):
    taken, call, death = [], Loop.__call__, 25

    def counted(loop, progress, shares):
        steps = int(jax.tree.leaves(progress.moments)[0]) + np.arange(len(shares))
        if steps[-1] > death:
            raise SystemExit
        taken.extend(zip(steps, shares, strict=True))
        return call(loop, progress, shares)

    def train():
        spec = spec_of(Sum())
        return by_steps.train(
            *(spec.build(0), spec.recipe, dataset(4), 45),
            every=10,
            snapshots=Snapshots(tmp_path),
            validate=lambda surrogate: float(surrogate.module().weight),
            log=lambda _: None,
        )

    monkeypatch.setattr(Loop, "__call__", counted)
    with pytest.raises(SystemExit):
        train()
    death = np.inf
    trained, curve = train()
    assert [point.steps for point in curve] == [10, 20, 30, 40, 45]
    assert curve[-1].validation == trained.module().weight != 1

    assert train()[0].module().weight == trained.module().weight
    np.testing.assert_allclose(taken, [(step, step / 45) for step in range(45)])
