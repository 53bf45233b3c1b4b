"""An H100 that is only described: XLA compiles for it, and nothing can run on it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbreak.core.measurement import Memory
from jaxbreak.timing import devices

#: What JAX may take of the paper's 48 GB card, which is three quarters.
ROOM = 36 * 10**9

_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""


def folder() -> Path:
    """Where the CUDA plugin goes, since beside JAX it would change every program."""
    usual = Path(sys.prefix, f"cuda-plugin-{version('jaxlib')}")
    return Path(os.environ.get("JAXBREAK_CUDA_PLUGIN", usual))


def has_compiler() -> bool:
    return (folder() / "jax_plugins").exists() or any(
        find_spec(f"jax_cuda{major}_plugin") for major in (12, 13)
    )


def install() -> None:
    """Fetch the plugin and NVIDIA's assembler, without the libraries that run code."""
    plugin = [f"jax-cuda13-{part}=={version('jaxlib')}" for part in ("plugin", "pjrt")]
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(folder())
    subprocess.run([*pip, *plugin, "nvidia-cuda-nvcc<14", "nvidia-nvvm<14"], check=True)


def start() -> Any:
    """The described device. Call this before JAX computes anything."""
    flags = "--xla_gpu_autotune_level=0"
    if (folder() / "jax_plugins").exists():
        sys.path.append(str(folder()))
        flags += f" --xla_gpu_cuda_data_dir={folder() / 'nvidia/cu13'}"
    os.environ["XLA_FLAGS"] = flags
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    return topologies.get_topology_desc(
        platform="cuda", target_config=_H100, topology="1x1x1"
    ).devices[0]


@contextmanager
def in_use(device: Any) -> Iterator[None]:
    """Have jaxbreak take its branches for a GPU, and place only shapes on this one."""

    def place(tree: Any, spec: PartitionSpec, mesh: Mesh) -> Any:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            jax.eval_shape(lambda arrays: arrays, tree),
        )

    with (
        mock.patch.multiple(
            jax, default_backend=lambda: "gpu", local_devices=lambda: [device]
        ),
        mock.patch.multiple(
            devices, place=place, memory=lambda *_: Memory(host=ROOM, device=ROOM)
        ),
    ):
        yield


def zeros(tree: Any) -> Any:
    """A pytree with arrays in place of its shapes. They take no memory."""

    def filled(leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape)

    return jax.tree.map(filled, tree)
