"""Every test runs on two CPU devices, so that sharding is always exercised.

Tests and their commands share what they compile, in a folder that is theirs alone.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp()
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

import jax
import pytest

from jaxbreak.timing.load import Load

IS_CROWDED = Load.is_crowded

jax.config.update("jax_num_cpu_devices", 2)

# All the tests in these files are marked `internals`.
ON_INTERNALS = {
    "experiments/test_flops.py",
    "models/test_precision.py",
    "storage/test_code.py",
    "storage/test_identity.py",
    "storage/test_tracing.py",
    "surrogates/test_spec.py",
    "timing/test_clock.py",
    "timing/test_executables.py",
    "timing/test_throughput.py",
    "study/test_trained.py",
}


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "internals: depends on what JAX or Python may change without notice; .ci/run "
        "also runs these on the newest libraries",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    paths = {Path(__file__).parent / name for name in ON_INTERNALS}
    assert all(path.exists() for path in paths)
    for item in items:
        if item.path in paths:
            item.add_marker("internals")


@pytest.fixture(autouse=True, scope="session")
def one_sitting():
    """Tests run beside each other, so it is no use to outlast a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxbreak.timing.turns._MOST_SITTINGS", 1)
        patch.setattr(Load, "is_crowded", False)
        yield


@pytest.fixture
def real_load(monkeypatch):
    """Undo `one_sitting`'s blindness to other processes."""
    monkeypatch.setattr(Load, "is_crowded", IS_CROWDED)
