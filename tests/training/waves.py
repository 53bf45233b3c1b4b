"""A small problem in 1D that models learn in a few steps, and the least of models."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxbreak import nrmse
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, Layout
from jaxbreak.surrogates.registry import resolve
from jaxbreak.surrogates.surrogate import SurrogateMethod
from jaxbreak.training import trainer

LAYOUT = Layout(4, ("u",), (16,))


class Sum(eqx.Module):
    weight: jax.Array = eqx.field(default_factory=lambda: jnp.ones(()))

    def __call__(self, history):
        return self.weight * history.sum(axis=0)


def spec_of(model, layout=LAYOUT, **recipe):
    return resolve(model, "smoke", layout, {}, recipe)


def waves(count, seed=0):
    """Waves that travel one point a frame, around a mean of 5."""
    phase = np.random.default_rng(seed).uniform(0, 2 * np.pi, (count, 1, 1, 1))
    position = (np.arange(16) - np.arange(5)[:, None, None]) / 16
    return (5 + np.sin(2 * np.pi * position + phase)).astype(np.float32)


def dataset(count):
    return InMemory({FIELDS: waves(count)})


def rollout(surrogate, given, **static):
    return SurrogateMethod(surrogate)({FRAMES: given} | static)[FIELDS]


def train(model, ticks=100, **recipe):
    """The clock ticks once a reading, so the result is the same on every machine."""
    spec, now = spec_of(model, **recipe), itertools.count().__next__
    spec.check()
    return spec, trainer.train(spec.build(0), spec.recipe, dataset(32), ticks, now=now)


def share_of_trivial_error(surrogate):
    true = waves(4, seed=1)
    trivial = nrmse(true[:, [0] * 5], true).mean()
    return nrmse(rollout(surrogate, true[:, :1]), true).mean() / trivial
