"""An inverse problem: a forward one, with an unknown, sensors and a prior."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxbreak.core import limits, metrics
from jaxbreak.core.dataset import Dataset
from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import FRAMES, START, Split
from jaxbreak.core.measurement import Errors
from jaxbreak.inverse import differentiable
from jaxbreak.inverse.differentiable import Differentiable
from jaxbreak.inverse.inversion import Inversion, iteration_counts
from jaxbreak.inverse.prior import Prior
from jaxbreak.inverse.sensors import Sensors
from jaxbreak.inverse.settings import Inverse
from jaxbreak.inverse.task import InverseTask, name_of_unknown
from jaxbreak.solvers.darcy.problem import Darcy
from jaxbreak.solvers.problem import Problem, seeds

_FEWEST_DRAWS, _DRAWS_PER_MODE = 1024, 8
_MOST_VALUES = 2**28  # in all the draws


@dataclass(frozen=True)
class InverseProblem:
    """A forward problem with an unknown to recover, its sensors and its prior.

    Make one with `InverseProblem.of`. The prior is fitted when it is first needed.

    Attributes:
        unknown: The name of the forward task's input that is to be recovered.
    """

    forward: Problem
    settings: Inverse
    unknown: str
    sensors: Sensors
    data_seed: int

    @classmethod
    def of(
        cls, forward: Problem, settings: Inverse, data_seed: int
    ) -> "InverseProblem":
        """Pose the problem, or refuse it if it cannot be inverted. Nothing is run."""
        layout = forward.layout
        if layout.mask:
            raise InputError(
                "sensors lie on a lattice, which cannot avoid land or obstacles; "
                "choose a problem without a mask, or leave out `inverse`"
            )
        unknown = name_of_unknown(layout, settings.unknown)
        differentiable.require_solver(forward, unknown)
        if isinstance(forward, Darcy) and settings.lower is None:
            if forward.low == forward.high:
                raise InputError("with low = high, there is no permeability to recover")
            lower, upper = sorted([forward.low, forward.high])
            settings = settings.replace(lower=lower, upper=upper)
        posed = cls(forward, settings, unknown, Sensors.of(layout, settings), data_seed)
        values = posed._draws * math.prod(posed.shape)
        limits.at_most(_MOST_VALUES, values, "values in the prior's draws", "modes")
        return posed

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample's unknown."""
        layout = self.forward.layout
        return layout.known.get(self.unknown, (1, *layout.frame_shape))

    @property
    def identity(self) -> Any:
        """What determines the inversions, besides the forward problem."""
        settings = self.settings
        prior = settings.modes, settings.lower, settings.upper
        return self.unknown, self.sensors, settings.noise, prior, self.counts

    @property
    def counts(self) -> tuple[int, ...]:
        return iteration_counts(self.settings.iterations)

    @property
    def prior(self) -> Prior:
        return self._fitted[0]

    def task(self, split: Split) -> InverseTask:
        return InverseTask(
            self.forward.task(),
            self.unknown,
            self.sensors,
            self.settings.noise,
            self._fitted[1],
            self.data_seed,
            split,
        )

    def method(self, through: Differentiable, test: Dataset) -> Inversion:
        task = self.task("test")
        example = task.inputs(test, slice(0, 1))
        return Inversion(through, task, self.prior, example, self.counts)

    def scored(
        self, inversion: Inversion, test: Dataset, validation: Dataset
    ) -> tuple[dict[Split, dict[int, Errors]], np.ndarray]:
        """The errors by number of iterations, and the first test sample's answers."""
        data: dict[Split, Dataset] = {"test": test, "validation": validation}
        blocks = [
            (task, rows)
            for task in map(self.task, data)
            for rows in task.blocks(len(data[task.split]))
        ]
        found = inversion.coefficients(
            task.inputs(data[task.split], rows) for task, rows in blocks
        )

        def errors(split: Split, i: int) -> Errors:
            parts = [
                task.compare(inversion.recovered(own[:, i]), data[split], rows)
                for (task, rows), own in zip(blocks, found, strict=True)
                if task.split == split
            ]
            return metrics.joined(parts)

        counts = list(enumerate(self.counts))
        return {s: {n: errors(s, i) for i, n in counts} for s in data}, found[0][0]

    def try_out(self) -> None:
        """Refuse a prior or a rung that does not suit the unknown, before any job."""
        differentiable.require_restrictions(self.forward, self.unknown)
        _ = self._fitted

    def require_same_unknown(self, test: Dataset) -> None:
        """Require the unknown to be the same quantity in the data and at every rung.

        A user's solver may start from other variables than its frame 0, or scale them
        differently at each rung.
        """
        rows = next(self.forward.task().blocks(len(test)))
        true = self.task("test").truth(test, rows)
        drawn = differentiable.draws(self.forward, test.read(START, rows), self.unknown)
        if not np.abs(drawn - true).max() <= 1e-2 * np.abs(true).max():
            raise InputError(
                "unknown: the state that `initial` returns is not the solver's frame "
                "0; to recover it, let the solver start from its frame 0"
            )

    def picture(self, unknown: np.ndarray) -> np.ndarray:
        """The part of an unknown to plot.

        That is a field's first channel, and in 3D the middle slice of it. An unknown
        that is not a field is flattened.
        """
        layout = self.forward.layout
        if not layout.has_grid(self.unknown):
            return unknown.ravel()
        field = unknown.reshape(-1, *unknown.shape[-len(layout.grid) :])[0]
        return field[..., field.shape[-1] // 2] if field.ndim == 3 else field

    def facts(self) -> dict[str, str]:
        settings, layout = self.settings, self.forward.layout
        lattice = " × ".join(str(len(points)) for points in self.sensors.points)
        observed = "the outputs" if layout.is_quantity else f"{lattice} sensors"
        if not layout.is_steady:
            frames = self.sensors.frames
            listed = ", ".join(str(frame + 1) for frame in frames)
            is_all = len(frames) == layout.frames
            observed += " in every frame after 0" if is_all else f" in frames {listed}"
        prior = f"up to {settings.modes} principal components of {self._draws:,} draws"
        if settings.upper is not None:
            prior += f", between {settings.lower:g} and {settings.upper:g}"
        elif settings.lower is not None:
            prior += f", above {settings.lower:g}"
        return {
            "unknown": "the initial state" if self.unknown == FRAMES else self.unknown,
            "observations": f"{observed}, with {100 * settings.noise:g}% noise",
            "prior": prior,
            "optimiser": f"L-BFGS, for 2 to {settings.iterations} iterations",
        }

    @property
    def _draws(self) -> int:
        return max(_FEWEST_DRAWS, _DRAWS_PER_MODE * self.settings.modes)

    @cached_property
    def _fitted(self) -> tuple[Prior, np.ndarray]:
        """The prior and the unknown's mean, from at least 1,024 training draws."""
        sampler, parts = self.forward.sampler(), []
        for rows in self.forward.task().blocks(self._draws):
            indices = range(rows.start, rows.stop)
            starts = sampler(seeds(self.data_seed, "train", indices))
            parts.append(differentiable.draws(self.forward, starts, self.unknown))
        draws, settings = np.concatenate(parts), self.settings
        if not np.isfinite(draws).all():
            raise InputError("unknown: some of its draws hold NaN or infinity")
        prior = Prior.fitted(draws, settings.modes, settings.lower, settings.upper)
        return prior, draws.mean(axis=0, dtype=np.float64).astype(np.float32)
