"""What every built-in model must do, on small stand-ins for the paper's problems."""

import itertools

import equinox as eqx
import jax
import numpy as np

from jaxbreak import nrmse
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, MASK, Layout
from jaxbreak.surrogates.registry import resolve
from jaxbreak.surrogates.spec import _parts
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.training import trainer

PERIODIC = Layout(4, ("u",), (32, 32))
OBSTACLE = Layout(4, ("u", "v", "p"), (32, 32), "open", ("mask",), "breakflow")

#: The problems at the paper's scale.
PAPER = {
    "navier_stokes": Layout(10, ("vorticity",), (64, 64), benchmark="navier_stokes"),
    "ks_2d": Layout(50, ("u",), (64, 64), benchmark="kuramoto_sivashinsky"),
    "gray_scott": Layout(200, ("u", "v"), (64, 64), benchmark="gray_scott"),
    "breakflow": Layout(40, ("u", "v", "p"), (64, 64), "open", ("mask",), "breakflow"),
}


def waves(layout, count, seed=0):
    """Waves that travel and decay.

    With a mask they are 0 in a block and, like BreakFlow, start uniform.
    """
    frame, channel, x, y = np.ogrid[tuple(map(slice, layout.shape))]
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, (count, 1, 1, 1, 1))
    if layout.static:
        phase = np.zeros_like(phase)
    position = (x - frame) / layout.grid[0] + y / layout.grid[1]
    fields = 0.9**frame * np.sin(2 * np.pi * position + channel + phase)
    if not layout.static:
        return {FIELDS: fields.astype(np.float32)}
    mask = np.ones((count, *layout.grid), np.float32)
    mask[:, 8:12, 14:18] = 0
    fields = ((channel == 0) + frame * fields / 4) * mask[:, None, None]
    return {FIELDS: fields.astype(np.float32), MASK: mask}


def train(model, layout, ticks, scale="smoke", options=None, **recipe):
    """The clock ticks once a reading, so the result is the same on every machine."""
    spec = resolve(model, scale, layout, options or {}, recipe)
    spec.check()
    data, now = InMemory(waves(layout, 8)), itertools.count().__next__
    trained = trainer.train(spec.begin(0)[0], spec.recipe, data, ticks, now=now)
    return spec, trained.surrogate


def rollout(surrogate, true):
    """Whole trajectories from frame 0 of the true ones, and their static fields."""
    return SurrogateMethod(surrogate)(true | {FRAMES: true[FIELDS][:, :1]})[FIELDS]


def share_of_trivial_error(surrogate):
    """The rollout error on unseen waves, over that of repeating frame 0."""
    true = waves(surrogate.layout, 2, seed=1)
    fields = true[FIELDS]
    trivial = nrmse(np.broadcast_to(fields[:, :1], fields.shape), fields).mean()
    return nrmse(rollout(surrogate, true), fields).mean() / trivial


def parameters(spec):
    """How many there are to train. Unlike `check`, this traces no call."""
    params = eqx.filter_eval_shape(
        lambda: _parts(*spec._definition, jax.random.key(0))[0]
    )
    return sum(leaf.size for leaf in jax.tree.leaves(params))
