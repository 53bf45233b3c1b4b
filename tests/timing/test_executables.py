import os
import subprocess
import sys

import pytest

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
