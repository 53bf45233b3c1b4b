"""BreakFlow as a problem like any other."""

import random
import shutil
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import MASK, Layout, Scale
from jaxbreak.core.settings import Several
from jaxbreak.solvers.breakflow import geometry, rungs, worker
from jaxbreak.solvers.breakflow.case import CHANNELS, Case
from jaxbreak.solvers.breakflow.launch import launch
from jaxbreak.solvers.breakflow.presets import PRESETS, Preset
from jaxbreak.solvers.breakflow.toolchain import Backend, Toolchain, toolchain
from jaxbreak.solvers.external import ExternalProblem, Simulation
from jaxbreak.solvers.problem import Extra, Rung
from jaxbreak.timing import clock, devices

Bin: TypeAlias = Literal["10-40", "40-90", "90-160"]

VISCOSITY = 0.01
_LENGTH = 2  # in Re = U L / ν: the least side of an obstacle
_ATTEMPTS = 3
_SPACE = ("x", "y")


class BreakFlow(ExternalProblem):
    """The options are described in docs/breakflow.md.

    Those left at None take the scale's value.
    """

    scale: Scale
    reynolds: Annotated[Several[Bin], Field(min_length=1)] = get_args(Bin)
    centre_line: bool = True
    frames: PositiveInt | None = None
    coarsenings: Several[Annotated[float, Field(gt=1, le=64)]] | None = None
    mirror: bool = False
    meshes: Path | None = None
    patience_s: PositiveFloat | None = None

    @property
    def layout(self) -> Layout:
        return Layout(
            self._preset.frames,
            CHANNELS,
            (self._preset.grid,) * 2,
            "open",
            (MASK,),
            "breakflow",
        )

    @property
    def reference(self) -> Rung:
        return rungs.rung(self._preset, 1)

    def facts(self) -> dict[str, str]:
        preset, sizes, scheme = self._preset, self._preset.sizes, self._preset.scheme
        return {
            "equation": f"∂u/∂t + u·∇u = −∇p + ν Δu, ∇·u = 0; ν = {VISCOSITY}",
            "domain": "[0, 50] × [−25, 25], with random rectangles mirrored in y = 0",
            "Reynolds number": (
                f"{', '.join(self.reynolds)}; the inflow is Re / "
                f"{_LENGTH / VISCOSITY:g}"
            ),
            "grid": (
                f"triangles of size {sizes.wall:.3g} to {sizes.far:.3g} at order "
                f"{scheme.order}, stored at {preset.grid}²"
            ),
            "dt": f"{preset.interval / scheme.steps:g}, {scheme.method}",
            "frames": f"{preset.frames} to T = {preset.frames * preset.interval:g}",
            "scoring": "u, v and p in the fluid"
            + (", or their mirror image if that is nearer" if self.mirror else ""),
        } | ({"caveat": preset.caveat} if preset.caveat else {})

    def identity(self) -> Any:
        preset = self._preset
        flow = sorted(self.reynolds), self.centre_line, self.mirror
        return (
            "breakflow",
            flow,
            preset.sizes,
            preset.scheme,
            preset.interval,
            preset.frames,
            preset.grid,
        )

    def toolchain(self) -> dict[str, str]:
        return _tools().versions

    def refined(self) -> Rung:
        return rungs.rung(self._preset, 2**-0.5)

    def paper_rungs(self) -> list[Rung]:
        return [
            rungs.rung(self._preset, factor)
            for factor in sorted(self._preset.coarsenings, reverse=True)
        ]

    def families(self) -> list[list[Rung]]:
        return rungs.families(self._preset, self._preset.coarsenings)

    def aligned(self, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
        """The layout is symmetric, so rounding decides to which side a wake first
        sheds.
        """
        if not self.mirror:
            return predicted
        mirrored = (
            predicted[..., ::-1] * np.array([1, -1, 1], np.float32)[:, None, None]
        )
        with np.errstate(invalid="ignore", over="ignore"):
            own, other = (
                np.square(x - true).sum(axis=(1, 2, 3, 4), keepdims=True)
                for x in (predicted, mirrored)
            )
        return np.where(other < own, mirrored, predicted)

    def case(self, rung: Rung, seed: int) -> Case:
        # Re has a stream of its own, so that a seed has the same obstacles in every
        # bin.
        draw, preset = random.Random(f"Re {seed}"), self._preset
        low, high = map(int, draw.choice(sorted(self.reynolds)).split("-"))
        return Case(
            obstacles=geometry.obstacles(seed, self.centre_line),
            inflow=(high - (high - low) * draw.random()) * VISCOSITY / _LENGTH,
            viscosity=VISCOSITY,
            sizes=preset.sizes.coarsened(rung.fidelity.coarsening),
            scheme=rung.fidelity.scheme,
            interval=preset.interval,
            frames=preset.frames,
            grid=preset.grid,
        )

    def at_once(self) -> int:
        return devices.hardware().devices if backend() == "cuda" else devices.cores()

    def guess_s(self) -> float:
        return self._preset.guess_s / self.at_once()

    def _precision(self) -> str:
        return "float32"

    def _simulate(self, rung: Rung, seed: int, slot: int, stop: Event) -> Simulation:
        """The reference is rerun with halved steps if it blows up, and pays for every
        attempt.

        A rung just diverges.
        """
        case, outcomes, tools = self.case(rung, seed), [], _tools()
        with within(f"rung {rung.name}, seed {seed}"), clock.stopwatch() as watch:
            for _ in range(_ATTEMPTS if rung == self.reference else 1):
                with launch(case, tools, self._preset.patience_s, slot, stop) as (
                    outcome,
                    folder,
                ):
                    self._keep(
                        folder / worker.MESH,
                        f"{seed}-h{rung.fidelity.coarsening:.3g}.msh",
                    )
                outcomes.append(outcome)
                if np.isfinite(outcome.samples).all():
                    break
                case = replace(case, scheme=case.scheme.halved())
            total_s = watch.read()

        stepping_s, cpu_s = (
            sum(o.stepping_s for o in outcomes),
            sum(o.cpu_s for o in outcomes),
        )
        obstacles = np.full(
            (geometry.MOST_OBSTACLES, len(geometry.Rectangle._fields)),
            np.nan,
            np.float32,
        )
        obstacles[: len(case.obstacles)] = case.obstacles
        scalars = {
            "reynolds": case.inflow * _LENGTH / VISCOSITY,
            "inflow": case.inflow,
            "seed": np.uint64(seed),
        }
        scalars |= {
            "triangles": outcome.triangles,
            "attempts": len(outcomes),
            "cpu_s": cpu_s,
        }
        extras = {
            name: Extra((), np.asarray(value)) for name, value in scalars.items()
        } | {
            MASK: Extra(_SPACE, geometry.fluid(case.obstacles, case.grid)),
            "vorticity": Extra(("frame", *_SPACE), outcome.samples[:, 3]),
            "obstacles": Extra(("obstacle", "x_y_width_height_angle"), obstacles),
        }
        crowded = tools.backend == "openmp" and cpu_s < 0.8 * stepping_s
        return Simulation(outcome.samples[:, :3], stepping_s, total_s, extras, crowded)

    def _keep(self, mesh: Path, name: str) -> None:
        if self.meshes:
            try:
                self.meshes.mkdir(parents=True, exist_ok=True)
                shutil.copy(mesh, self.meshes / name)
            except OSError as error:
                raise InputError(
                    f"meshes: cannot write to {self.meshes}: {error.strerror}"
                ) from None

    @property
    def _preset(self) -> Preset:
        chosen: dict[str, Any] = {
            "frames": self.frames,
            "coarsenings": self.coarsenings,
            "patience_s": self.patience_s,
        }
        return replace(
            PRESETS[self.scale],
            **{name: value for name, value in chosen.items() if value is not None},
        )


def _tools() -> Toolchain:
    return toolchain(backend())


def backend() -> Backend:
    """PyFR runs on the hardware that the surrogates run on."""
    return "cuda" if devices.hardware().platform == "gpu" else "openmp"
