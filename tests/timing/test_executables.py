import os
import platform
import subprocess
import sys
from pathlib import Path

import cpuinfo
import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.core import host
from jaxbreak.storage import executables
from jaxbreak.timing import clock, devices, throughput
from tests.helpers import python

PROGRAM = """
import jax
from jaxbreak.storage import executables

executables.keep_on_disk()
print(jax.config.jax_compilation_cache_dir)
print(jax.config.jax_persistent_cache_min_compile_time_secs)
"""


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR"])
def test_quick_compilations_are_kept_wherever_the_cache_is(tmp_path, variable):
    plain = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    folder, least_s = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        env=plain | {variable: str(tmp_path)},
        text=True,
    ).splitlines()
    assert folder.startswith(str(tmp_path))
    assert float(least_s) == 0.1


def products(count, x):
    for i in range(count):
        x = jnp.sin(x @ x.mT) + i
    return x


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_many_compilations_stay_within_the_limit_on_memory_maps(tmp_path, monkeypatch):
    def maps():
        return devices._MAPS.read_bytes().count(b"\n")

    x = np.ones((2, 4, 4), np.float32)
    held = throughput.call(eqx.Partial(products, 1), x, 1, 16)
    before = maps()
    throughput.apply(eqx.Partial(products, 10), x)
    limit = 4 * maps() - 3 * before + 100  # room for about three more such programs
    (tmp_path / "limit").write_text(f"{limit}\n")
    monkeypatch.setattr(devices, "_MOST_MAPS", tmp_path / "limit")
    for count in range(11, 20):
        throughput.apply(eqx.Partial(products, count), x)
        assert maps() < limit
    with clock.compilations() as compiled:
        np.testing.assert_allclose(held.run(), np.sin(4), rtol=1e-6)
    assert not compiled


def test_a_cut_entry_is_mended_without_a_warning(tmp_path):
    def compiled():
        python(
            "-c",
            f"{PROGRAM}\njax.jit(jax.numpy.sin)(1.0)",
            JAX_COMPILATION_CACHE_DIR=str(tmp_path),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )
        (entry,) = tmp_path.iterdir()
        return entry

    entry = compiled()
    entry.write_bytes(entry.read_bytes()[:100])
    assert compiled().stat().st_size > 100


def test_the_processor_has_the_name_that_earlier_records_hold():
    assert host.processor() == cpuinfo.get_cpu_info().get(
        "brand_raw", platform.machine()
    )


def test_a_write_that_fails_leaves_no_entry(tmp_path, monkeypatch):
    def cut(path, _):
        path.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", cut)
    with pytest.raises(OSError, match="No space"):
        executables._Cache(str(tmp_path), max_size=-1).put("key", b"whole")
    assert not list(tmp_path.iterdir())
