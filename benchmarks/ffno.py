"""FFNO at the paper's size, on 64² for one frame, against eager PyTorch with FFTs and
the same weights.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.side_by_side import header, row, speed_up
from benchmarks.workloads import BareSteps, layout_of, noise
from jaxbreak import nrmse
from jaxbreak.models.registry import resolve
from jaxbreak.training.rollout import rollout

# PyTorch keeps every activation of a training batch, about 0.2 GB a sample, so the
# paper's 100 does not fit.
ROLLOUTS, BATCHES, FRAMES = (4, 100), (4, 32), 1


def table() -> Iterator[str]:
    if not find_spec("torch"):
        yield "Not run: this needs PyTorch (`pip install torch`)."
        return
    from benchmarks.torch_ffno import TorchFFNO

    yield header("Work", "Batch", "Speed-up (range)", "Outputs differ by")
    layout = dataclasses.replace(layout_of("paper"), frames=FRAMES)
    blueprint = resolve("ffno", "paper", layout, {}, {"noise": 0})
    surrogate = blueprint.build(0)
    for batch in ROLLOUTS:
        given = noise(layout, batch).first(1)
        peer, ours = (
            partial(TorchFFNO(surrogate.network()).rollout, given.fields, FRAMES),
            partial(rollout, surrogate, given),
        )
        distance = nrmse(ours(), np.concatenate([given.fields, peer()], axis=1)).max()
        assert distance < 1e-4, f"the rollouts differ by {distance}"
        yield row("Rollout", batch, speed_up(peer, ours, rounds=3), f"{distance:.0e}")

    for batch in BATCHES:
        recipe, network = (
            blueprint.recipe.replace(batch_size=batch),
            TorchFFNO(surrogate.network()),
        )
        steps, given = (
            BareSteps(surrogate, recipe, noise(layout, 8), count=1),
            noise(layout, 2).first(1),
        )
        step = partial(
            network.step,
            network.optimiser(recipe),
            np.asarray(steps.loop.windows.frames[0]),
        )

        # What one step from the same weights, on the same batch, does to a rollout.
        step(), steps()
        trained = dataclasses.replace(surrogate, params=steps.weights())
        before, after = (rollout(model, given)[:, 1:] for model in (surrogate, trained))
        distance = np.linalg.norm(
            after - network.rollout(given.fields, FRAMES)
        ) / np.linalg.norm(after - before)
        assert distance < 1e-2, f"the steps differ by {distance}"
        yield row(
            "Training step", batch, speed_up(step, steps, rounds=3), f"{distance:.0e}"
        )
