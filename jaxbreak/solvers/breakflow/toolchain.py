"""What BreakFlow needs from the machine: each need with its check and its remedy, and
the backend that results.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from jaxbreak.core.errors import InputError

Backend = Literal["openmp", "cuda"]

_EXTRA = 'in the jaxbreak checkout, run: pip install ".[breakflow]"'
_GMSH = (
    "Gmsh links OpenGL and X11 even when headless; on Debian or Ubuntu, run: "
    "sudo apt-get install libgomp1 libgl1 libglu1-mesa libxcursor1 libxft2 libxinerama1"
)
_COMPILER = (
    "install GCC 12 or later as `cc`; on Debian or Ubuntu, run: sudo apt-get install "
    "gcc libc6-dev libgomp1"
)
_CUDA = (
    "install the CUDA toolkit, 11.4 or later, or set PYFR_CUDA_LIBRARY_PATH, "
    "PYFR_NVRTC_LIBRARY_PATH and PYFR_CUBLASLT_LIBRARY_PATH to the files libcuda.so, "
    "libnvrtc.so and libcublasLt.so"
)
_LOAD = "from pyfr.ctypesutil import load_library; "


class Finding(NamedTuple):
    need: str
    detail: str
    remedy: str | None = None  # None if the need is met


@dataclass(frozen=True)
class Toolchain:
    backend: Backend
    environment: dict[str, str]  # of a worker
    versions: dict[str, str]  # recorded with every timing


def examine(backend: Backend) -> Iterator[Finding]:
    """Each library is loaded in a process of its own, as a worker will load it."""
    yield _probe(
        "Shapely", "shapely", "import shapely; print(shapely.__version__)", _EXTRA
    )
    yield _probe(
        "Gmsh", "gmsh", "import gmsh; gmsh.initialize(); print(gmsh.__version__)", _GMSH
    )
    mpi = "from mpi4py import MPI; print(*MPI.Get_library_version().split()[:3])"
    yield _probe(
        "MPI", "mpi4py", mpi, "run: pip install mpich, or load the system's MPI"
    )
    # PyFR's development branch drops this solver, but keeps the version number.
    solver = (
        "import mpi4py; mpi4py.rc.initialize = False; import pyfr, "
        "pyfr.solvers.acnavstokes; print(pyfr.__version__)"
    )
    yield _probe(
        "PyFR's incompressible solver",
        "pyfr",
        solver,
        "run: pip install --force-reinstall pyfr==3.1",
    )
    if backend == "cuda":
        load = (
            "[load_library(name) for name in ('cuda', 'nvrtc', 'cublasLt')]; "
            "print('found')"
        )
        yield _probe("CUDA libraries", "pyfr", _LOAD + load, _CUDA)
    else:
        yield _compiler()


@cache
def toolchain(backend: Backend) -> Toolchain:
    for need, detail, remedy in examine(backend):
        if remedy:
            raise InputError(
                f"BreakFlow needs {need} ({detail}); {remedy}. `jaxbreak doctor` "
                "checks all that it needs"
            )
    # One simulation per core.
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    label = "CUDA"
    if backend == "openmp":
        own = not _probe(
            "libxsmm",
            "pyfr",
            _LOAD + "load_library('xsmm').libxsmm_fsspmdm_create",
            "none",
        ).remedy
        label = (
            "OpenMP with libxsmm"
            if own
            else "OpenMP with jaxbreak's stand-in for libxsmm"
        )
        environment |= {} if own else {"PYFR_XSMM_LIBRARY_PATH": str(stand_in())}
        # PyFR moves a new kernel into its cache by renaming it, which silently fails
        # across file systems.
        if stand_in().stat().st_dev != Path.home().stat().st_dev:
            environment["PYFR_OMP_CACHE_DIR"] = os.environ.get(
                "PYFR_OMP_CACHE_DIR", str(stand_in().parent / "kernels")
            )
    return Toolchain(
        backend,
        environment,
        {"pyfr": f"{version('pyfr')} on {label}", "gmsh": version("gmsh")},
    )


@cache
def stand_in() -> Path:
    """Built afresh by each process, in under a second: it is tuned to this CPU, and
    home folders are shared.
    """
    folder = tempfile.mkdtemp(prefix="jaxbreak-xsmm-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    library, source = Path(folder, "libxsmm.so"), Path(__file__).with_name("xsmm.c")
    # PyFR's own kernels need OpenMP.
    flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    subprocess.run(
        ["cc", *flags, "-o", library, source],
        capture_output=True,
        text=True,
        check=True,
    )
    return library


def _compiler() -> Finding:
    need = "a C compiler with OpenMP"
    try:
        stand_in()
    except FileNotFoundError:
        return Finding(need, "there is no `cc`", _COMPILER)
    except subprocess.CalledProcessError as error:
        return Finding(need, error.stderr.strip().partition("\n")[0], _COMPILER)
    return Finding(
        need, subprocess.check_output(["cc", "--version"], text=True).splitlines()[0]
    )


def _probe(need: str, package: str, code: str, remedy: str) -> Finding:
    if not find_spec(package):
        return Finding(need, f"{package} is not installed", _EXTRA)
    done = subprocess.run(
        [sys.executable, "-P", "-c", code], capture_output=True, errors="replace"
    )
    return (
        Finding(need, _last_line(done.stderr), remedy)
        if done.returncode
        else Finding(need, done.stdout.strip())
    )


def _last_line(text: str) -> str:
    return text.strip().rpartition(os.linesep)[2]
