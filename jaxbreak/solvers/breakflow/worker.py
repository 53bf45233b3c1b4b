"""The process that runs one case.

It meshes with Gmsh, imports the mesh into PyFR, solves, and samples onto the grid. PyFR
cannot build two solvers in one process, and Gmsh and MPI should not share one with JAX.
"""

import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbreak.solvers.breakflow import geometry, mesh
from jaxbreak.solvers.breakflow.case import Case

# The files of a run's folder.
TASK = "task.pickle"
MESH = "mesh.msh"
PULSE = "pulse"  # touched at every frame
OUTCOME = "outcome.pickle"

_BLOWN_UP = 1e4  # velocities and pressures are of order 1


class SolvedCase(NamedTuple):
    """A run's frames, and what they cost."""

    # (frame, u v p vorticity, x, y); 0 in obstacles, and NaN from a blow-up on.
    samples: np.ndarray
    triangles: int
    stepping_s: float
    cpu_s: float  # of the same steps; far below `stepping_s` on a busy machine


def run(case: Case, backend: str, device: int) -> SolvedCase:
    """Mesh and solve a case in the working directory, and time its steps."""
    triangles = mesh.write(case.obstacles, case.sizes, Path(MESH))
    inradius = mesh.least_inradius(triangles)
    solver, sample = _solver(case, backend, device, inradius)
    samples = np.full((case.frames + 1, 4, case.grid, case.grid), np.nan, np.float32)
    samples[0] = sample()

    # Steps are counted, since PyFR's running sum of time drifts. Each one waits for the
    # device.
    times = []
    for frame in range(1, case.frames + 1):
        for _ in range(case.scheme.steps):
            start = _clocks()
            solver.advance_to(solver.tcurr + case.dt / 2)
            times.append(_clocks() - start)
        is_bounded = np.abs(solver.soln[0]).max() < _BLOWN_UP  # false for NaN too
        if not is_bounded:
            break
        samples[frame] = sample()
        Path(PULSE).touch()

    # The first step also compiles kernels, so it is charged as an average one.
    typical = times[1:] or times
    stepping_s, cpu_s = np.mean(typical, axis=0) * len(times)
    return SolvedCase(samples, len(triangles), float(stepping_s), float(cpu_s))


def _clocks() -> np.ndarray:
    """Read the wall clock and the CPU clock."""
    return np.array([time.perf_counter(), time.process_time()])


def _solver(
    case: Case, backend: str, device: int, inradius: float
) -> tuple[Any, Callable[[], np.ndarray]]:
    """Make PyFR's integrator, and a function that samples its state on the grid."""
    import mpi4py

    mpi4py.rc.initialize = False
    from pyfr.backends import get_backend
    from pyfr.inifile import Inifile
    from pyfr.mpiutil import init_mpi
    from pyfr.points import PointSampler
    from pyfr.progress import NullProgressSequence
    from pyfr.readers import GmshReader
    from pyfr.readers.native import NativeReader
    from pyfr.solvers import get_solver

    with Path(MESH).open() as file:
        GmshReader(file, NullProgressSequence()).write("mesh.pyfrm", 1e-5)
    sections = case.configuration(inradius) | {"backend-cuda": {"device-id": device}}
    settings = Inifile()
    for section, values in sections.items():
        for name, value in values.items():
            settings.set(section, name, value)
    init_mpi()
    native = NativeReader("mesh.pyfrm").mesh
    solver = get_solver(get_backend(backend, settings), native, None, settings)

    fluid = geometry.fluid(case.obstacles, case.grid)
    sampler = PointSampler(native, geometry.grid_points(case.grid)[fluid])
    sampler.configure_with_cfg_nvars(settings, 4)

    def sample() -> np.ndarray:
        p, u, v = solver.soln[0].swapaxes(0, 1)
        d_dx, d_dy = solver.grad_soln[0]  # each (point, p u v, element)
        vorticity = d_dx[:, 2] - d_dy[:, 1]
        polynomials = np.stack([u, v, p, vorticity], axis=1)
        frame = np.zeros((4, *fluid.shape))
        frame[:, fluid] = sampler.sample([polynomials]).T
        return frame

    return solver, sample


def _end_with_parent(folder: Path) -> None:
    """Wait for the parent to die, then remove the folder and end this process group.

    The parent holds the other end of stdin, so the read returns however it dies.
    """
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    threading.Thread(target=_end_with_parent, args=[Path.cwd()], daemon=True).start()
    case, backend, device = pickle.loads(Path(TASK).read_bytes())
    outcome = run(case, backend, device)
    # As a plain tuple, since the parent cannot find a class of this `__main__`.
    Path(OUTCOME).write_bytes(pickle.dumps(tuple(outcome)))
