"""FFNO at the paper's size, on 64² or 64 points for one frame, against eager PyTorch.

The peer uses FFTs, and has the same weights.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.side_by_side import Ratio, header, row, speed_up
from benchmarks.workloads import (
    BareSteps,
    fastest_rollout,
    first_frames,
    layout_of,
    noise,
    rollout,
)
from jaxbreak import nrmse
from jaxbreak.core.layout import FIELDS
from jaxbreak.surrogates.registry import resolve
from jaxbreak.surrogates.spec import ModelSpec

# PyTorch keeps every activation of a training batch, about 0.2 GB a sample, so in
# 2D the paper's 100 does not fit.
ROLLOUTS, BATCHES, FRAMES = (4, 100), (4, 32), 1
_STEPS = 4


def rollouts(spec: ModelSpec, batch: int) -> str:
    from benchmarks.torch_ffno import TorchFFNO

    surrogate, given = spec.build(0), first_frames(noise(spec.layout, batch))
    peer = partial(TorchFFNO(surrogate.module()).rollout, given, FRAMES)
    ours = fastest_rollout(surrogate, given)
    whole = [np.concatenate([given, later()], axis=1) for later in (ours, peer)]
    distance = nrmse(*whole).max()
    assert distance < 1e-4, f"the rollouts differ by {distance}"
    return _row("Rollout", spec, batch, speed_up(peer, ours, rounds=3), distance)


def training_steps(spec: ModelSpec, batch: int) -> str:
    from benchmarks.torch_ffno import TorchFFNO

    surrogate, recipe = spec.build(0), spec.recipe.replace(batch_size=batch)
    steps = BareSteps(surrogate, recipe, noise(spec.layout, 8), _STEPS)
    windows = np.asarray(steps.loop.fed.arrays[FIELDS][0])
    network = TorchFFNO(surrogate.module())
    step = partial(network.step, network.optimiser(recipe), windows)

    # What one step from the same weights, on the same batch, does to a rollout.
    step()
    given = first_frames(noise(spec.layout, 2))
    trained = surrogate.replace(params=steps.weights())
    before, after = (rollout(model, given)[:, 1:] for model in (surrogate, trained))
    difference = after - network.rollout(given, FRAMES)
    distance = np.linalg.norm(difference) / np.linalg.norm(after - before)
    assert distance < 1e-2, f"the steps differ by {distance}"
    ratio = speed_up(lambda: [step() for _ in range(steps.count)], steps, rounds=3)
    return _row("Training step", spec, batch, ratio, float(distance))


def _row(work: str, spec: ModelSpec, batch: int, ratio: Ratio, distance: float) -> str:
    return row(f"{work}, {len(spec.layout.grid)}D", batch, ratio, f"{distance:.0e}")


def _spec(problem: str) -> ModelSpec:
    layout = dataclasses.replace(layout_of("paper", problem), frames=FRAMES)
    return resolve("ffno", "paper", layout, {}, {"noise": 0})


def table() -> Iterator[str]:
    if not find_spec("torch"):
        yield "Not run: this needs PyTorch (`pip install torch`)."
        return
    yield header("Work", "Batch", "Speed-up (range)", "Outputs differ by")
    spec = _spec("navier_stokes")
    yield from (rollouts(spec, batch) for batch in ROLLOUTS)
    yield from (training_steps(spec, batch) for batch in BATCHES)
    yield training_steps(_spec("ks_1d"), 100)
