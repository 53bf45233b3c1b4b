"""Where work runs: the machine, its mesh of devices, and compilation for them."""

import os
import platform
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import loky
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from jaxbreak.core import host
from jaxbreak.core.measurement import Hardware, Memory

AXIS = "devices"
SPLIT, SHARED = PartitionSpec(AXIS), PartitionSpec()

#: The variable that tells a job on Slurm that it may not have its node to itself.
SHARED_NODE = "JAXBREAK_SHARED_NODE"
UNUSED_GPU = (
    "there is an NVIDIA GPU that JAX does not see; in the jaxbreak checkout, run: "
    'pip install ".[cuda]"'
)

# LLVM's higher levels double the time to compile, and run within about 10% of this one,
# for solvers and models alike.
_CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_TRACED: list[None] = []  # an item for each new program since the maps were counted

#: `eqx.filter_jit` for set-up that runs once, where compiling is the whole cost.
jit_once = eqx.filter_jit(compiler_options={"xla_backend_optimization_level": 0})  # type: ignore[call-overload]


def use_all_cores() -> None:
    """Make one JAX device per CPU core, as the commands do.

    Linux then schedules the process as a batch job, which steadies timings. On a GPU,
    JAX takes memory as it needs it, so that PyFR or PyTorch can share the card.

    Call this before JAX computes anything; later it only warns.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    host.schedule_for_throughput()
    if jax.config.values["jax_num_cpu_devices"] < 0:
        try:
            jax.config.update("jax_num_cpu_devices", cores())
        except RuntimeError:
            warnings.warn(
                "JAX has already started, and keeps its devices; to use all cores, "
                "restart and call use_all_cores() first",
                stacklevel=2,
            )


def cores() -> int:
    """The cores that this process may use, within any container's quota."""
    return loky.cpu_count()


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_tensor_cores() -> bool:
    """Whether the devices multiply bfloat16 and TF32, as NVIDIA's do from Ampere on."""
    # A virtual GPU's name may lack its maker's. AMD's capabilities are not numbers.
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    major = str(capability).partition(".")[0]
    return major.isdecimal() and int(major) >= 8


def has_unused_gpu() -> bool:
    if has_accelerator() or jax.config.values["jax_platforms"] == "cpu":
        return False
    return any(Path("/dev").glob("nvidia[0-9]*"))


def mesh(count: int | None = None) -> Mesh:
    """A mesh of the first `count` devices, or of all.

    Its axis is Auto: `jax.make_mesh`'s Explicit one breaks convolutions.
    """
    return Mesh(np.array(jax.local_devices()[:count]), (AXIS,))


@cache
def lone_mesh() -> Mesh:
    """One device, for a call whose answer is awaited at once.

    On a CPU it computes in the calling thread. JAX's own devices hand all but the
    tiniest programs to another, which can take longer to wake than a solve does.
    """
    if has_accelerator():
        return mesh(1)
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return Mesh(np.array(client.devices()), (AXIS,))


def place(tree: Any, spec: PartitionSpec, devices: Mesh) -> Any:
    """Commit a pytree of arrays to the devices."""
    return jax.device_put(tree, NamedSharding(devices, spec))


def compile_on(
    devices: Mesh,
    function: Callable[..., Any],
    *args: Any,
    in_specs: tuple[Any, ...],
    out_specs: Any,
    consumes_first: bool = False,
) -> partial[Any]:
    """Compile `function`, a pytree, to run on every device's share of `args`.

    Its arrays are arguments of the executable and the rest is static, so functions that
    differ only in their arrays (two time steps, two sets of weights) compile once.
    Products are true float32, also where TF32 is the default. With `consumes_first`,
    the output is written over the first argument, which cannot be used again.
    """
    _make_room_for_code()
    # A flat list, since flattening modules would add microseconds each to every call.
    leaves, structure = jax.tree.flatten(function)
    arrays, rest = eqx.partition(leaves, eqx.is_array)
    arrays = place(arrays, SHARED, devices)
    with jax.default_matmul_precision("highest"):
        lowered = _JITTED[consumes_first].lower(
            (structure, tuple(rest)), devices, in_specs, out_specs, arrays, *args
        )
    return partial(_compiled(lowered, devices), jax.block_until_ready(arrays))


def _compiled(lowered: jax.stages.Lowered, devices: Mesh) -> jax.stages.Compiled:
    """On a GPU, cuBLAS takes the products if XLA's own kernels cannot tile one."""
    try:
        return lowered.compile(_options(devices))
    except jax.errors.JaxRuntimeError as error:
        if "tile sizes" not in str(error):
            raise
    return lowered.compile({"xla_gpu_enable_triton_gemm": False})


def _make_room_for_code() -> None:
    """Forget the executables that nobody holds, before Linux refuses to map more.

    JAX keeps every one, each takes hundreds of memory maps on a CPU, and a search can
    compile hundreds. At the limit, XLA crashes. Counting them is slow.
    """
    if len(_TRACED) < 4 or not _MOST_MAPS.exists():
        return
    _TRACED.clear()
    if _MAPS.read_bytes().count(b"\n") > 0.75 * int(_MOST_MAPS.read_text()):
        for jitted in _JITTED:
            jitted.clear_cache()  # type: ignore[attr-defined]


def _options(devices: Mesh) -> dict[str, Any] | None:
    """The compiler options for these devices.

    Where every core is a device, an FFT's own threads would only compete with them.
    """
    if has_accelerator():
        return None
    return _CPU_OPTIONS | {"xla_cpu_multi_thread_eigen": devices.size < cores()}


def bytes_needed(compiled: partial[Any]) -> int:
    """The memory that a result of `compile_on` needs on each device."""
    sizes = compiled.func.memory_analysis()  # type: ignore[attr-defined]
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results


def _on_every_device(
    rest: Any, devices: Mesh, in_specs: Any, out_specs: Any, arrays: Any, *args: Any
) -> Any:
    def run(arrays: Any, *args: Any) -> Any:
        structure, others = rest
        return jax.tree.unflatten(structure, eqx.combine(arrays, list(others)))(*args)

    _TRACED.append(None)
    # Without shard_map, some JAX versions gather a sharded batch before each FFT.
    sharded = jax.shard_map(
        run,
        mesh=devices,
        in_specs=(SHARED, *in_specs),
        out_specs=out_specs,
        check_vma=False,
    )
    return sharded(arrays, *args)


_JITTED = [
    jax.jit(_on_every_device, static_argnums=(0, 1, 2, 3), donate_argnums=donated)
    for donated in ((), 5)
]


@cache
def hardware() -> Hardware:
    device, count = jax.local_devices()[0], jax.local_device_count()
    is_cpu = device.platform == "cpu"
    return Hardware(
        device=host.processor() if is_cpu else device.device_kind,
        platform=device.platform,
        devices=count,
        cores=cores() if is_cpu else None,
        is_shared=SHARED_NODE in os.environ,
    )


def memory(sharing: int | None = None) -> Memory:
    """The memory of the host and of one device. CPU devices share the host's.

    Args:
        sharing: How many CPU devices are in use; by default all.
    """
    total = host.memory_bytes()
    if own := jax.local_devices()[0].memory_stats():
        return Memory(host=total, device=own["bytes_limit"])
    return Memory(host=total, device=total // (sharing or jax.local_device_count()))


@cache
def versions() -> dict[str, str]:
    libraries = (
        "jaxbreak",
        "jax",
        "jaxlib",
        "exponax",
        "equinox",
        "optax",
        "flax",
        "numpy",
    )
    return {"python": platform.python_version()} | {
        name: version(name) for name in libraries
    }
