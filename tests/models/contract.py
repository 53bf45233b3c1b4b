"""What every built-in model must do, on small stand-ins for the paper's problems."""

import itertools

import equinox as eqx
import jax
import numpy as np

from jaxbreak import nrmse
from jaxbreak.core.layout import Layout, Trajectories
from jaxbreak.models.blueprint import _parts
from jaxbreak.models.registry import resolve
from jaxbreak.training import trainer
from jaxbreak.training.rollout import rollout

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
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, (count, 1, 1, 1, 1)) * (
        not layout.static
    )
    fields = 0.9**frame * np.sin(
        2 * np.pi * ((x - frame) / layout.grid[0] + y / layout.grid[1])
        + channel
        + phase
    )
    if not layout.static:
        return Trajectories.of(fields.astype(np.float32))
    mask = np.ones((count, *layout.static_shape), np.float32)
    mask[:, :, 8:12, 14:18] = 0
    return Trajectories(
        (((channel == 0) + frame * fields / 4) * mask[:, None]).astype(np.float32), mask
    )


def train(model, layout, ticks, scale="smoke", options=None, **recipe):
    """Under a clock that ticks once a reading, so that the result does not depend on
    the machine.
    """
    blueprint = resolve(model, scale, layout, options or {}, recipe)
    blueprint.check()
    now = itertools.count().__next__
    return blueprint, trainer.train(
        blueprint.begin(0)[0], blueprint.recipe, waves(layout, 8), ticks, now=now
    ).surrogate


def share_of_trivial_error(surrogate):
    """The rollout error on unseen waves, over that of repeating frame 0."""
    true = waves(surrogate.layout, 2, seed=1)
    repeated = np.broadcast_to(true.fields[:, :1], true.fields.shape)
    return (
        nrmse(rollout(surrogate, true.first(1)), true.fields).mean()
        / nrmse(repeated, true.fields).mean()
    )


def parameters(blueprint):
    """How many there are to train. Unlike `check`, this traces no call."""
    params = eqx.filter_eval_shape(
        lambda: _parts(*blueprint._definition, jax.random.key(0))[0]
    )
    return sum(leaf.size for leaf in jax.tree.leaves(params))
