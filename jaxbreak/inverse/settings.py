"""An inverse problem as a study declares it."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from jaxbreak.core.errors import InputError
from jaxbreak.core.settings import Settings, Several

#: The unknown that is frame 0.
INITIAL = "initial"


class Inverse(Settings):
    """What is to be recovered, from which observations, and under which prior.

    Args:
        unknown: The name of an input, or `"initial"` for frame 0. By default it is
            frame 0, or the only input of a steady problem. All others are known.
        sensors: The observed points along each axis, evenly spread over the stored
            grid. By default every second point is observed, and at most 16. Each
            observes every channel.
        frames: The observed frames, which end with the last; by default all after 0.
        noise: The standard deviation of the Gaussian noise on each observation, as a
            share of the RMS of that channel's observations.
        modes: The most principal components that the prior has.
        lower: A bound that the unknown stays above, such as 0 for a diffusivity.
            On Darcy flow the bounds are by default its two permeabilities.
        upper: One that it stays below. It needs `lower` too.
        iterations: The most that an inversion may take. Each is one gradient.
    """

    unknown: str | None = None
    sensors: PositiveInt | None = None
    frames: Several[PositiveInt] = ()
    noise: Annotated[float, Field(ge=1e-4, le=1)] = 0.01
    modes: Annotated[int, Field(ge=1, le=1024)] = 64
    lower: float | None = None
    upper: float | None = None
    iterations: Annotated[int, Field(ge=2, le=10_000)] = 60

    @model_validator(mode="after")
    def _bounds_in_order(self) -> Self:
        if self.upper is not None and (self.lower is None or self.lower >= self.upper):
            raise InputError(f"upper: give a `lower` that is less than {self.upper:g}")
        return self
