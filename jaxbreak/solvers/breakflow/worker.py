"""The process that runs one case: Gmsh, PyFR's import, PyFR's solver, and sampling onto
the grid.

PyFR cannot build two solvers in one process, and Gmsh and MPI should not share one with
JAX.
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

# The files of a run's folder. `PULSE` is touched at every frame.
TASK, MESH, PULSE, OUTCOME = "task.pickle", "mesh.msh", "pulse", "outcome.pickle"
_BLOWN_UP = 1e4  # velocities and pressures are of order 1


class Outcome(NamedTuple):
    # (frame, u v p vorticity, x, y); 0 in obstacles, and NaN from a blow-up on.
    samples: np.ndarray
    triangles: int
    stepping_s: float
    cpu_s: float  # of the same steps; far below `stepping_s` on a busy machine


def run(case: Case, backend: str, device: int) -> Outcome:
    triangles = mesh.write(case.obstacles, case.sizes, Path(MESH))
    solver, sample = _solver(case, backend, device, mesh.least_inradius(triangles))
    samples = np.full((case.frames + 1, 4, case.grid, case.grid), np.nan, np.float32)
    samples[0] = sample()

    # Steps are counted, since PyFR's running sum of time drifts. Each one waits for the
    # device.
    times = []
    for frame in range(1, case.frames + 1):
        for _ in range(case.scheme.steps):
            start = np.array([time.perf_counter(), time.process_time()])
            solver.advance_to(solver.tcurr + case.dt / 2)
            times.append((time.perf_counter(), time.process_time()) - start)
        if not np.abs(solver.soln[0]).max() < _BLOWN_UP:
            break
        samples[frame] = sample()
        Path(PULSE).touch()

    # The first step also compiles kernels, so it is charged as an average one.
    stepping_s, cpu_s = np.mean(times[1:] or times, axis=0) * len(times)
    return Outcome(samples, len(triangles), float(stepping_s), float(cpu_s))


def _solver(
    case: Case, backend: str, device: int, inradius: float
) -> tuple[Any, Callable[[], np.ndarray]]:
    """PyFR's integrator, and a function that evaluates its present polynomials on the
    grid.
    """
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
    settings = Inifile()
    for section, values in (
        case.configuration(inradius) | {"backend-cuda": {"device-id": device}}
    ).items():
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
        frame = np.zeros((4, *fluid.shape))
        frame[:, fluid] = sampler.sample(
            [np.stack([u, v, p, d_dx[:, 2] - d_dy[:, 1]], axis=1)]
        ).T
        return frame

    return solver, sample


def _end_with_parent(folder: Path) -> None:
    """The parent holds the other end of stdin, so this returns however the parent
    dies.
    """
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    threading.Thread(target=_end_with_parent, args=[Path.cwd()], daemon=True).start()
    Path(OUTCOME).write_bytes(
        pickle.dumps(tuple(run(*pickle.loads(Path(TASK).read_bytes()))))
    )
