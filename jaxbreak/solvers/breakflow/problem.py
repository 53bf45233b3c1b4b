"""BreakFlow as a `Problem`, whose solver runs as a separate program."""

import random
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event
from types import MappingProxyType
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.layout import FIELDS, MASK, Layout, Scale, Symmetry
from jaxbreak.core.settings import Several
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.solvers.breakflow import geometry, rungs, worker
from jaxbreak.solvers.breakflow.case import CHANNELS, Case
from jaxbreak.solvers.breakflow.launch import launch
from jaxbreak.solvers.breakflow.presets import PRESETS, Preset
from jaxbreak.solvers.breakflow.toolchain import Backend, Toolchain, toolchain
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.programs.program import Program, RecentRuns, Simulation
from jaxbreak.storage.identity import Identity, digest
from jaxbreak.timing import clock, devices

Bin: TypeAlias = Literal["10-40", "40-90", "90-160"]

VISCOSITY = 0.01
_LENGTH = 2  # in Re = U L / ν: the least side of an obstacle
_ATTEMPTS = 3
_VERSION = 1  # raise it when a change makes stored flows unfit for reuse


class BreakFlow(Problem):
    """Flow past random rectangles, meshed by Gmsh and solved by PyFR.

    The viscosity is 0.01 and the inflow is Re / 200, so Re refers to the shortest
    possible side of an obstacle, which is 2.

    Args:
        scale: The preset; by default the study's. It sets `frames`, `coarsenings` and
            `patience_s`, unless they are given.
        reynolds: `"10-40"`, `"40-90"`, `"90-160"`, or a list to mix; by default all. A
            trajectory picks a bin, and then Re uniformly in it. A seed has the same
            obstacles in every bin.
        centre_line: Whether obstacles may lie on y = 0.
        frames: The number of frames after frame 0, at the scale's spacing.
        coarsenings: The mesh factors of the `paper` ladder.
        mirror: Whether to score both sides against the nearer of the reference and its
            mirror image in y = 0.
        meshes: A folder in which to keep each mesh, as `SEED-hFACTOR.msh`.
        patience_s: PyFR counts as hung after this long without a new frame.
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
            (Symmetry("mirror", "y", negates=("v",)),),
        )

    def frame_interval(self) -> float:
        return self._preset.interval

    def facts(self) -> dict[str, str]:
        preset = self._preset
        sizes, scheme = preset.sizes, preset.scheme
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

    def task(self, given_frames: int = 1) -> TrajectoryTask:
        align = _nearer_mirror_image if self.mirror else None
        return replace(super().task(given_frames), align=align)

    def ladder(self) -> rungs.MeshLadder:
        return rungs.MeshLadder(self._preset)

    def method(self, rung: Rung) -> Program:
        return _PyFR(self, rung, self._preset.patience_s, self._recent)

    def identity(self, rung: Rung) -> Identity:
        preset = self._preset
        flow = sorted(self.reynolds), self.centre_line, self.mirror
        sampling = preset.interval, preset.frames, preset.grid
        settings = flow, sampling, preset.sizes, rung.fidelity
        return Identity(digest("breakflow", _VERSION, settings), opaque=False)

    def toolchain(self) -> dict[str, str]:
        return _tools().versions

    def guess_s(self) -> float:
        return self._preset.guess_s / _slots()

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

    @cached_property
    def _recent(self) -> RecentRuns:
        return RecentRuns()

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


class _PyFR(Program):
    """Gmsh and PyFR at one fidelity.

    If the reference blows up, it is rerun with halved time steps, and its cost includes
    every attempt. Any other rung that blows up counts as diverged.

    Beside `fields` and `mask`, each trajectory stores these arrays:

    - `vorticity`: v_x − u_y, from PyFR's own gradients.
    - `seed`, `reynolds`, `inflow` and `triangles`: the case.
    - `obstacles`: each rectangle's x, y, width, height and angle in degrees, padded
      with NaN.
    - `stepping_s`, `cpu_s`, `total_s` and `attempts`: the wall and CPU time of
      stepping, the whole run's time, and how many tries it took.
    - `cost_s` and `crowded`: what a budget is charged, and whether the run had to share
      its core. On a CPU, that is a run that got less than 80% of one.
    """

    precision = "float32"
    axes = MappingProxyType(
        {
            MASK: ("x", "y"),
            "vorticity": ("frame", "x", "y"),
            "obstacles": ("obstacle", "x_y_width_height_angle"),
        }
    )

    def __init__(
        self, problem: BreakFlow, rung: Rung, patience_s: float, recent: RecentRuns
    ) -> None:
        self._problem, self._rung, self._patience_s = problem, rung, patience_s
        self._attempts = _ATTEMPTS if rung == problem.ladder().reference else 1
        self._tools = _tools()
        self.name, self.recent = rung.name, recent
        self.toolchain = self._tools.versions

    @property
    def at_once(self) -> int:
        return _slots()

    def simulate(self, seed: int, slot: int, stop: Event) -> Simulation:
        case, outcomes = self._problem.case(self._rung, seed), []
        with within(f"rung {self.name}, seed {seed}"), clock.stopwatch() as watch:
            for _ in range(self._attempts):
                run = launch(case, self._tools, self._patience_s, slot, stop)
                with run as (outcome, folder):
                    self._keep(folder / worker.MESH, seed)
                outcomes.append(outcome)
                if np.isfinite(outcome.samples).all():
                    break
                case = replace(case, scheme=case.scheme.halved())
            total_s = watch.read()

        stepping_s = sum(attempt.stepping_s for attempt in outcomes)
        cpu_s = sum(attempt.cpu_s for attempt in outcomes)
        shape = geometry.MOST_OBSTACLES, len(geometry.Rectangle._fields)
        obstacles = np.full(shape, np.nan, np.float32)
        obstacles[: len(case.obstacles)] = case.obstacles
        outputs = {
            FIELDS: outcome.samples[:, :3],
            "vorticity": outcome.samples[:, 3],
            MASK: geometry.fluid(case.obstacles, case.grid),
            "obstacles": obstacles,
            "reynolds": case.inflow * _LENGTH / VISCOSITY,
            "inflow": case.inflow,
            "seed": np.uint64(seed),
            "triangles": outcome.triangles,
            "attempts": len(outcomes),
            "cpu_s": cpu_s,
        }
        arrays = {name: np.asarray(value) for name, value in outputs.items()}
        crowded = self._tools.backend == "openmp" and cpu_s < 0.8 * stepping_s
        return Simulation(arrays, stepping_s, total_s, crowded)

    def _keep(self, mesh: Path, seed: int) -> None:
        if not (folder := self._problem.meshes):
            return
        name = f"{seed}-h{self._rung.fidelity.coarsening:.3g}.msh"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(mesh, folder / name)
        except OSError as error:
            raise InputError(
                f"meshes: cannot write to {folder}: {error.strerror}"
            ) from None


def _nearer_mirror_image(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return each prediction or its mirror image, whichever is nearer the truth.

    The obstacles are symmetric, so rounding decides to which side a wake sheds.
    """
    signs = np.array([1, -1, 1], np.float32)[:, None, None]
    mirrored = signs * predicted[..., ::-1]
    with np.errstate(invalid="ignore", over="ignore"):
        own, other = (
            np.square(fields - true).sum(axis=(1, 2, 3, 4), keepdims=True)
            for fields in (predicted, mirrored)
        )
    return np.where(other < own, mirrored, predicted)


def _slots() -> int:
    """How many runs the machine takes at once."""
    return devices.hardware().devices if backend() == "cuda" else devices.cores()


def _tools() -> Toolchain:
    return toolchain(backend())


def backend() -> Backend:
    """Choose PyFR's backend, so that it runs on the surrogates' hardware."""
    return "cuda" if devices.hardware().platform == "gpu" else "openmp"
