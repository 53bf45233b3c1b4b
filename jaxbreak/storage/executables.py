"""Keep compiled programs from one command to the next.

Compilation is never on the clock. On a GPU a program keeps the kernels that were
fastest when it was compiled, but passes no such choice on to another.
"""

import os
import shutil
import uuid
import warnings
from contextlib import suppress
from pathlib import Path

import jax
from jax._src import compilation_cache, lru_cache

from jaxbreak.core import host

_MOST_BYTES = 2**30


class _Cache(lru_cache.LRUCache):
    """JAX's cache, but an entry appears whole or not at all, and replaces any other.

    JAX writes an entry only if it could read none, so this mends a damaged one.
    """

    def put(self, key: str, value: bytes) -> None:
        entry = Path(self.path, f"{key}-cache")
        unfinished = entry.with_name(f"{uuid.uuid4().hex}-cache")
        try:
            unfinished.write_bytes(value)
            unfinished.replace(entry)
        finally:
            unfinished.unlink(missing_ok=True)


def keep_on_disk() -> None:
    """Turn JAX's persistent cache on, in our folder unless the user has chosen one.

    Each kind of processor has a folder of its own, since a cluster's nodes share a home
    and may lack each other's instructions.
    """
    is_remote = "://" in os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    if not is_remote and "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
        compilation_cache.LRUCache = _Cache  # type: ignore[misc]
        warnings.filterwarnings("ignore", "Error reading persistent compilation cache")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        # Most rungs compile in less than JAX's default of a second.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    # there may be no home folder, or no writable one
    with suppress(OSError, RuntimeError):
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(caches, "jaxbreak", host.processor().replace("/", " "))
        # JAX's own limit reads the whole folder at each write, and a kill can break it.
        if sum(entry.stat().st_size for entry in folder.glob("*-cache")) > _MOST_BYTES:
            shutil.rmtree(folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
