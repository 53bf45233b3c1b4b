"""A surrogate's answers to fixed inputs, by which its network is recognised later."""

import jax
import numpy as np

from jaxbreak.core.layout import FRAMES, SOLVED
from jaxbreak.surrogates.surrogate import Surrogate
from jaxbreak.timing.devices import jit_once

# The inputs' sizes, in spreads of the training data. An edit may affect only some.
_SIZES = np.array([0.1, 1, 4])
_KEPT = 256  # values of each channel of each answer
_TOLERANCE, _ROUNDING = 1e-4, 1e-6


def of(surrogate: Surrogate) -> np.ndarray:
    """Some values `[sample, channel, point]` of the first frame that it predicts.

    They are computed in float32, and later frames are left out, so that other hardware
    changes them only by rounding.
    """
    exact = Surrogate(surrogate.weights, surrogate.wrapper, "float32")
    first = np.asarray(_first_frame(exact, inputs_of(surrogate)), np.float64)
    values = first.reshape(*first.shape[:2], -1)
    points = np.linspace(0, values.shape[2] - 1, min(_KEPT, values.shape[2]))
    return np.nan_to_num(values[..., points.astype(int)], posinf=0, neginf=0)


def agree(found: np.ndarray, stored: np.ndarray) -> bool:
    """Whether two sets of answers differ only by rounding, in every channel."""
    if found.shape != stored.shape or not stored.any():
        return False
    spread, size = stored.std(axis=(0, 2)), np.abs(stored).max(axis=(0, 2))
    miss = np.sqrt(np.square(found - stored).mean(axis=(0, 2)))
    return bool((miss <= _TOLERANCE * spread + _ROUNDING * size).all())


def inputs_of(surrogate: Surrogate) -> dict[str, np.ndarray]:
    """Noise around the training data's mean, from a generator that never changes."""
    layout, scales = surrogate.layout, jax.device_get(surrogate.weights.scales)
    random, ndim = np.random.RandomState(0), len(layout.grid)
    examples = surrogate.wrapper.example_inputs(len(_SIZES))

    def noise(name: str, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
        shape = examples[name].shape
        sizes = _SIZES.reshape(-1, *[1] * (len(shape) - 1))
        values = mean + spread * sizes * random.uniform(-1, 1, shape)
        return values.astype(np.float32)

    inputs = {name: np.asarray(values) for name, values in examples.items()}
    over_grid = scales.over(ndim)
    for name in sorted(inputs.keys() & {FRAMES, SOLVED}):
        inputs[name] = noise(name, over_grid.mean, over_grid.spread)
    first = 0
    for one in layout.inputs:
        own = slice(first, first := first + len(one.channels(ndim)))
        shape = one.at_a_time
        shape = (*shape[:-ndim], *[1] * ndim) if one.is_field else shape
        moments = (
            x[own].reshape(shape) for x in (scales.input_mean, scales.input_spread)
        )
        inputs[one.name] = noise(one.name, *moments)
    return inputs


@jit_once
def _first_frame(surrogate: Surrogate, inputs: dict[str, jax.Array]) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return surrogate(surrogate.wrapper.restricted(inputs))[:, 0]
