"""Check that this machine can run BreakFlow, and prepare PyFR's backend.

Each requirement has a check, and a remedy to suggest if it is not met.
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
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

from jaxbreak.core.errors import InputError

Backend = Literal["openmp", "cuda"]

# Remedies.
_EXTRA = 'in the jaxbreak checkout, run: pip install ".[breakflow]"'
_GMSH = (
    "Gmsh links OpenGL and X11 even when headless; on Debian or Ubuntu, run: "
    "sudo apt-get install libgomp1 libgl1 libglu1-mesa libxcursor1 libxft2 libxinerama1"
)
_MPI = "run: pip install mpich, or load the system's MPI"
_PYFR = "run: pip install --force-reinstall pyfr==3.1"
_COMPILER = (
    "install GCC 12 or later as `cc`; on Debian or Ubuntu, run: "
    "sudo apt-get install gcc libc6-dev libgomp1"
)
_CUDA = (
    "install the CUDA toolkit, 11.4 or later, or set PYFR_CUDA_LIBRARY_PATH, "
    "PYFR_NVRTC_LIBRARY_PATH and PYFR_CUBLASLT_LIBRARY_PATH to the files libcuda.so, "
    "libnvrtc.so and libcublasLt.so"
)

_CONTEXT = (
    "PyFR needs a context of its own beside JAX's, so the GPU must not be in "
    "exclusive-process mode; `nvidia-smi -c DEFAULT` changes that"
)

# Programs that fail unless a library loads.
_LOAD_SHAPELY = "import shapely; print(shapely.__version__)"
_LOAD_GMSH = "import gmsh; gmsh.initialize(); print(gmsh.__version__)"
_LOAD_MPI = "from mpi4py import MPI; print(*MPI.Get_library_version().split()[:3])"
# PyFR's development branch drops this solver, but keeps the version number.
_LOAD_SOLVER = """
import mpi4py
mpi4py.rc.initialize = False
import pyfr, pyfr.solvers.acnavstokes
print(pyfr.__version__)
"""
_LOAD_CUDA = """
from pyfr.ctypesutil import load_library
for name in ("cuda", "cublasLt"):
    load_library(name)
print("found")
"""
_COMPILE_KERNEL = """
import mpi4py
mpi4py.rc.initialize = False
from pyfr.backends.cuda.compiler import NVRTC
NVRTC().compile("probe", "__global__ void probe() {}")
print("compiles")
"""
_OPEN_CONTEXT = """
import mpi4py
mpi4py.rc.initialize = False
from pyfr.backends.cuda.driver import CUDA
CUDA().set_device(0)
print("opened")
"""
_LOAD_XSMM = """
from pyfr.ctypesutil import load_library
load_library("xsmm").libxsmm_fsspmdm_create
"""


class Diagnosis(NamedTuple):
    """The result of checking one need."""

    need: str
    detail: str
    remedy: str | None = None  # None if the need is met


@dataclass(frozen=True)
class Toolchain:
    """A backend that works on this machine, and how to run it."""

    backend: Backend
    environment: dict[str, str]  # of a worker
    versions: dict[str, str]  # recorded with every timing


def inherited() -> dict[str, str]:
    """This process's environment, as a worker can use it.

    Slurm's PMI variables are left out. They would point the worker's MPI to a file
    descriptor that the worker does not inherit.
    """
    launchers = ("PMI_", "PMIX_")
    own = {k: v for k, v in os.environ.items() if not k.startswith(launchers)}
    environment = _cuda_libraries() | own
    # NVRTC opens its built-ins by name, and pip's does not look beside itself.
    if (nvrtc := Path(environment.get("PYFR_NVRTC_LIBRARY_PATH", ""))).is_absolute():
        folders = filter(None, [own.get("LD_LIBRARY_PATH"), str(nvrtc.parent)])
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    return environment


def _cuda_libraries() -> dict[str, str]:
    """The environment variables that tell PyFR where the CUDA libraries are.

    By itself PyFR looks for file names without a version, which pip does not install.
    """
    nvidia = find_spec("nvidia")
    folders = nvidia.submodule_search_locations if nvidia else None
    found = {"PYFR_CUDA_LIBRARY_PATH": "libcuda.so.1"}
    for name, folder in product(("nvrtc", "cublasLt"), folders or ()):
        for path in sorted(Path(folder).glob(f"*/lib/lib{name}.so.*")):
            found[f"PYFR_{name.upper()}_LIBRARY_PATH"] = str(path)
    return found


def examine(backend: Backend) -> Iterator[Diagnosis]:
    """Check each of a backend's needs.

    Each library is loaded in a process of its own, as a worker will load it.
    """
    yield _probe("Shapely", "shapely", _LOAD_SHAPELY, _EXTRA)
    yield _probe("Gmsh", "gmsh", _LOAD_GMSH, _GMSH)
    yield _probe("MPI", "mpi4py", _LOAD_MPI, _MPI)
    yield _probe("PyFR's incompressible solver", "pyfr", _LOAD_SOLVER, _PYFR)
    if backend == "cuda":
        yield _probe("CUDA libraries", "pyfr", _LOAD_CUDA, _CUDA)
        yield _probe("CUDA's compiler, NVRTC", "pyfr", _COMPILE_KERNEL, _CUDA)
        yield _probe("a CUDA context", "pyfr", _OPEN_CONTEXT, _CONTEXT)
    else:
        yield _compiler()


@cache
def toolchain(backend: Backend) -> Toolchain:
    """Prepare a backend, or refuse it with the remedy for its first unmet need."""
    for need, detail, remedy in examine(backend):
        if remedy:
            raise InputError(
                f"BreakFlow needs {need} ({detail}); {remedy}. `jaxbreak doctor` "
                "checks all that it needs"
            )

    # One simulation per core.
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if backend == "openmp":
        label, variables = _openmp()
        environment |= variables
    else:
        label = "CUDA"
    versions = {"pyfr": f"{version('pyfr')} on {label}", "gmsh": version("gmsh")}
    return Toolchain(backend, environment, versions)


def _openmp() -> tuple[str, dict[str, str]]:
    """Return the OpenMP backend's label, and the environment that it needs."""
    environment = {}
    has_libxsmm = _probe("libxsmm", "pyfr", _LOAD_XSMM, "none").remedy is None
    if has_libxsmm:
        label = "OpenMP with libxsmm"
    else:
        label = "OpenMP with jaxbreak's stand-in for libxsmm"
        environment["PYFR_XSMM_LIBRARY_PATH"] = str(stand_in())

    # PyFR moves a new kernel into its cache by renaming it, which silently fails
    # across file systems.
    if stand_in().stat().st_dev != Path.home().stat().st_dev:
        kernels = os.environ.get("PYFR_OMP_CACHE_DIR", stand_in().parent / "kernels")
        environment["PYFR_OMP_CACHE_DIR"] = str(kernels)
    return label, environment


@cache
def stand_in() -> Path:
    """Compile jaxbreak's stand-in for libxsmm, and return the library's path.

    Each process builds it afresh, in under a second. It is tuned to this CPU, so it
    cannot be cached in a home folder that other machines share.
    """
    folder = tempfile.mkdtemp(prefix="jaxbreak-xsmm-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    library = Path(folder, "libxsmm.so")
    source = Path(__file__).with_name("xsmm.c")
    # PyFR's own kernels need OpenMP.
    flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    subprocess.run(
        ["cc", *flags, "-o", library, source],
        capture_output=True,
        text=True,
        check=True,
    )
    return library


def _compiler() -> Diagnosis:
    need = "a C compiler with OpenMP"
    try:
        stand_in()
    except FileNotFoundError:
        return Diagnosis(need, "there is no `cc`", _COMPILER)
    except subprocess.CalledProcessError as error:
        first_error = error.stderr.strip().partition("\n")[0]
        return Diagnosis(need, first_error, _COMPILER)
    banner = subprocess.check_output(["cc", "--version"], text=True)
    return Diagnosis(need, banner.splitlines()[0])


def _probe(need: str, package: str, code: str, remedy: str) -> Diagnosis:
    """Run some code that needs a package, in a new process."""
    if not find_spec(package):
        return Diagnosis(need, f"{package} is not installed", _EXTRA)
    command = [sys.executable, "-P", "-c", code]
    done = subprocess.run(
        command, capture_output=True, errors="replace", env=inherited()
    )
    if done.returncode:
        last_error = done.stderr.strip().rpartition(os.linesep)[2]
        return Diagnosis(need, last_error, remedy)
    return Diagnosis(need, done.stdout.strip())
