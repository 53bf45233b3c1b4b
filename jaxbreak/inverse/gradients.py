"""A method's gradient of the misfit, and a check of it by finite differences."""

from typing import NamedTuple

import numpy as np

from jaxbreak.core.layout import ROW, Arrays
from jaxbreak.inverse.inversion import Inversion

_STEP = 0.02  # in standard deviations of the prior


class Checked(NamedTuple):
    """Each sample's gradient of the misfit with respect to the prior's coefficients.

    Attributes:
        slope_error: The median relative difference between a directional derivative and
            its finite difference.
    """

    gradients: np.ndarray
    slope_error: float


def checked(inversion: Inversion, inputs: Arrays, modes: int) -> Checked:
    """Compute the misfit's gradients, and check them by central differences.

    They are taken at draws from the prior, which are the same for every method. The
    prior's mean would not do: it is often a state that no surrogate has seen. The
    difference is taken along the gradient plus a random direction, so that a gradient
    that is wrongly zero is detected too.
    """
    random, shape = np.random.default_rng(0), (len(inputs[ROW]), modes)
    points = random.normal(size=shape).astype(np.float32)
    gradients = inversion.misfit(inputs, points)[1]
    directions = _unit(_unit(gradients) + _unit(random.normal(size=shape)) / 2)
    steps = (_STEP * directions).astype(np.float32)
    ahead, behind = (inversion.misfit(inputs, points + s)[0] for s in (steps, -steps))
    with np.errstate(all="ignore"):
        differences = (ahead - behind) / 2
        errors = np.abs((gradients * steps).sum(axis=1) / differences - 1)
    errors = np.where(np.isnan(errors), np.inf, errors)
    return Checked(gradients, float(np.quantile(errors, 0.5, method="higher")))


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)
