"""Every test runs on two CPU devices, so that sharding is always exercised.

Tests and their commands share what they compile, in a folder that is theirs alone.
"""

import atexit
import os
import shutil
import tempfile

if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp()
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

import jax
import pytest

from jaxbreak.timing.load import Load

IS_CROWDED = Load.is_crowded

jax.config.update("jax_num_cpu_devices", 2)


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
