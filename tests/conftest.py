"""Every test runs on two CPU devices, so that sharding is always exercised.

Tests and their commands share what they compile, in a folder that is theirs alone.
"""

import atexit
import compileall
import gc
import os
import shutil
import tempfile
from importlib.metadata import version

if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
# Every study clears JAX's caches in memory, so even the least programs come from here.
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # `benchmarks.accelerator` lifts this
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU

# Programs here are small, so compiling them takes longer than running them. These flags
# save two thirds of that. XLA aborts on one that it does not know, so newer versions go
# without the last two. There, and in the rod's example, users' code generator is tested.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    + " --xla_cpu_parallel_codegen_split_count=1 --xla_cpu_use_fusion_emitters=false"
    * version("jaxlib").startswith("0.10."),
)

import jax
import pytest

import jaxbreak
from jaxbreak.core import host
from jaxbreak.core.load import Load
from jaxbreak.report import figures
from jaxbreak.solvers.spectral import probes, work
from jaxbreak.storage import executables
from jaxbreak.timing import batch_size, clock, turns

IS_CROWDED = Load.is_crowded

gc.set_threshold(50_000)  # at Python's 700, collecting takes a tenth of the time
host.schedule_for_throughput()
jax.config.update("jax_num_cpu_devices", 2)
executables.keep_on_disk()  # whole entries only, even if a test fills the disk

# The tests whose IDs begin so are marked `internals`.
ON_INTERNALS = (
    "tests/experiments/test_flops.py",
    "tests/models/test_precision.py",
    "tests/solvers/test_elasticity.py::test_the_stress",
    "tests/storage/test_code.py",
    "tests/storage/test_identity.py",
    "tests/storage/test_tracing.py",
    "tests/study/test_trained.py",
    "tests/surrogates/test_spec.py",
    "tests/timing/test_clock.py",
    "tests/timing/test_executables.py::test_a_",
    "tests/timing/test_executables.py::test_quick",
    "tests/timing/test_throughput.py::test_work_is_adaptive",
)


def pytest_configure(config):
    # Or, under PYTHONDONTWRITEBYTECODE, every command would compile the package again.
    compileall.compile_dir(*jaxbreak.__path__, quiet=2)
    config.addinivalue_line(
        "markers",
        "internals: depends on what JAX or Python may change without notice; .ci/run "
        "also runs these on the newest libraries",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(ON_INTERNALS):
            item.add_marker("internals")


def pytest_collection_finish():
    gc.freeze()  # the libraries' objects, which no collection need look at again


@pytest.fixture(autouse=True, scope="session")
def no_load():
    """Tests run beside each other, so it is no use to outlast a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Load, "is_crowded", False)
        yield


@pytest.fixture(autouse=True, scope="module")
def economy(request):
    """Outside their own tests, timings are brief and figures are drawn but not saved.

    The commands that tests start have none of these savings.
    """
    folder, name = request.path.parent.name, request.path.name
    with pytest.MonkeyPatch.context() as patch:
        if name != "test_probes.py":
            patch.setattr(probes, "measured_rates", lambda: work.USUAL)
        if folder != "timing":
            patch.setattr(clock, "SAMPLE_S", 0.002)
            patch.setitem(vars(turns.STOPPING), "most_rounds", 6)
        # Each batch size that is tried must be compiled.
        if folder not in ("timing", "training") and name != "test_platforms.py":
            patch.setattr(batch_size, "neighbour", lambda *_: None)
        if folder != "report":
            patch.setattr(figures, "_picture", lambda _: figures.Picture(b"", b"", 1))
            patch.setattr(figures, "_png", lambda _: b"")
        yield


@pytest.fixture
def real_load(monkeypatch):
    """Undo `no_load`'s blindness to other processes."""
    monkeypatch.setattr(Load, "is_crowded", IS_CROWDED)
