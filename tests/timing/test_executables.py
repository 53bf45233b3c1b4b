import os
import subprocess
import sys

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.timing import clock, devices, throughput

PROGRAM = """
import jax
from jaxbreak.timing import executables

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
    limit = maps() + 1500  # the programs below take about 3,500 in all
    (tmp_path / "limit").write_text(f"{limit}\n")
    monkeypatch.setattr(devices, "_MOST_MAPS", tmp_path / "limit")
    for count in range(10, 30):
        throughput.apply(eqx.Partial(products, count), x)
        assert maps() < limit
    with clock.compilations() as compiled:
        np.testing.assert_allclose(held.run(), np.sin(4), rtol=1e-6)
    assert not compiled
