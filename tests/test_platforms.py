"""GPUs, clusters and installers, by injected limits, errors and variables."""

import errno
import fcntl
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import go
from benchmarks import accelerator
from jaxbreak import InputError, slurm
from jaxbreak.core import host
from jaxbreak.core.measurement import Memory
from jaxbreak.models import precision
from jaxbreak.solvers.breakflow import toolchain
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.records import Failure, Record
from jaxbreak.timing import clock, devices, throughput
from jaxbreak.training.batches import Batches
from jaxbreak.training.loop import Loop
from tests.helpers import FakeClock
from tests.timing import sizes as batch_sizes
from tests.training.waves import Sum, dataset, spec_of


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)


@pytest.mark.parametrize(
    "error",
    [
        ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate"),
        jax.errors.JaxRuntimeError("INTERNAL: Failed to create cuFFT batched plan"),
    ],
)
def test_every_way_to_run_out_of_memory_makes_the_batch_smaller(error):
    def cost_at(size):
        if size > 20:
            raise error
        return 1 / size

    assert batch_sizes.fastest(cost_at, 256, 4096) == 16
    error = ValueError("shapes differ")
    with pytest.raises(ValueError, match="shapes differ"):
        batch_sizes.fastest(cost_at, 256, 4096)


def batches_run(inputs, values):
    sizes = []

    def solve(batch):
        jax.debug.callback(lambda x: sizes.append(len(x)), batch)
        return -batch

    np.testing.assert_array_equal(throughput.apply(solve, inputs, values), -inputs)
    jax.effects_barrier()
    return sizes


def test_a_batch_that_would_not_fit_is_never_run(monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: Memory(host=10**9, device=20_000))
    assert set(batches_run(np.ones((32, 64), np.float32), 64)) == {8}


def test_a_gpus_first_call_is_never_taken_as_typical(gpu):
    now, seconds = FakeClock(), itertools.chain([5], itertools.repeat(0.02))

    def call():
        now.time += next(seconds)

    assert clock.warm_up(call, now) == pytest.approx(0.02)


def test_steps_that_are_queued_for_a_gpu_equal_the_compiled_loop(monkeypatch):
    def trained():
        spec = spec_of(Sum, learning_rate=0.1)
        surrogate = spec.build(0)
        loop = Loop(
            surrogate, spec.recipe, Batches(dataset(8), surrogate.wrapper)
        ).at_fastest()
        progress = loop(loop(loop.start(), np.array([0.2])), np.array([0.3, 0.5, 0.7]))
        return jax.device_get(jax.tree.leaves((progress.params, progress.losses)))

    looped = trained()
    monkeypatch.setattr(devices, "has_accelerator", lambda: True)
    np.testing.assert_allclose(trained(), looped, rtol=1e-5)
    assert looped[0] < 0.9


@pytest.mark.parametrize(
    ("capability", "has_tf32"),
    [("8.0", True), ("12.0", True), ("7.5", False), ("gfx90a", False)],
)
def test_tf32_goes_by_capability_and_not_by_name(monkeypatch, capability, has_tf32):
    device = SimpleNamespace(device_kind="GRID A100D", compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    try:
        precision.require("tf32")
    except InputError:
        assert not has_tf32
    else:
        assert has_tf32


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": "700\n", "job/step/memory.max": "max\n"}),
        ("4:memory:/docker/x", {"memory/memory.limit_in_bytes": "700\n"}),
    ],
)
def test_the_memory_of_a_job_or_a_container_is_its_limit(tmp_path, line, files):
    assert not list(host.cgroup_limits(tmp_path))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"3:cpu:/\n{line}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(host.cgroup_limits(tmp_path)) == [700]


def test_pyfr_gets_pips_cuda_and_none_of_slurms_mpi(tmp_path, monkeypatch):
    library = tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
    library.parent.mkdir(parents=True)
    library.touch()
    found = SimpleNamespace(submodule_search_locations=[tmp_path / "nvidia"])
    monkeypatch.setattr(toolchain, "find_spec", lambda _: found)
    for name in ("PMI_FD", "PMIX_RANK", "PYFR_CUDA_LIBRARY_PATH"):
        monkeypatch.setenv(name, "own")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/own")
    environment = toolchain.inherited()
    assert environment["LD_LIBRARY_PATH"] == f"/own{os.pathsep}{library.parent}"
    assert environment["PYFR_NVRTC_LIBRARY_PATH"] == str(library)
    assert environment["PYFR_CUDA_LIBRARY_PATH"] == "own"
    assert not environment.keys() & {"PMI_FD", "PMIX_RANK"}


@pytest.mark.parametrize(
    ("options", "variable"), [({"clusters": "far"}, "near"), ({}, "far")]
)
def test_a_job_on_another_cluster_is_found_and_inherits_no_other_job(
    tmp_path, monkeypatch, options, variable
):
    submitit, seen = pytest.importorskip("submitit"), {}
    executor = SimpleNamespace(
        update_parameters=lambda **given: seen.update(given),
        submit_array=lambda _: seen.update(os.environ),
    )

    def squeue(command, **_):
        job = f"{seen['job_name']} N/A RUNNING\n" * ("--clusters=far" in command)
        return SimpleNamespace(returncode=0, stdout=f"CLUSTER: far\n{job}")

    monkeypatch.setattr(submitit, "SlurmExecutor", lambda *_, **__: executor)
    monkeypatch.setattr(slurm.shutil, "which", str)
    monkeypatch.setattr(slurm.subprocess, "run", squeue)
    of_job, own = {"SLURM_JOB_ID", "SLURM_CPU_BIND"}, {"SLURM_CONF", "SBATCH_ACCOUNT"}
    for name in of_job | own:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("SBATCH_CLUSTERS", variable)
    slurm.Queue(tmp_path, options)._submit({"key": print})
    assert seen.keys() & (of_job | own) == own and of_job < os.environ.keys()
    assert slurm.Queue(tmp_path, {}).queued()["key"].state == "RUNNING"


def test_a_file_system_without_flock_is_refused(tmp_path, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", missing)
    with pytest.raises(InputError, match="mounted with `flock`"):
        RunFolder(tmp_path).claim().__enter__()


@pytest.mark.parametrize("presumed", [True, False])
def test_a_record_that_appears_late_overrides_a_presumed_kill(tmp_path, presumed):
    folder = RunFolder(tmp_path)
    folder.write_failure("key", Failure(job="a", cause="killed", presumed=presumed))
    assert folder.failure("key")
    folder.write("key", Record())
    assert (folder.failure("key") is None) == presumed


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA and BreakFlow need Linux")
def test_the_installer_adds_cuda_and_goes_on_without_breakflow(
    tmp_path, monkeypatch, capsys
):
    asked = []

    def pip_installs(names):
        asked.append(names)
        return "breakflow" not in names

    monkeypatch.setattr(go, "HOME", tmp_path)
    monkeypatch.setattr(go, "pip_installs", pip_installs)
    monkeypatch.setattr(go.venv, "create", lambda *_, **__: None)
    for driver in (None, "nvidia-smi", None):
        monkeypatch.setattr(go.shutil, "which", lambda _, found=driver: found)
        go.install()
    assert ["cuda" in names for names in asked] == [False, False, True, True]
    assert "All but BreakFlow" in capsys.readouterr().err


def test_the_check_of_an_accelerator_keeps_each_parts_figures(tmp_path):
    programs = {
        "slow": "import signal, time; signal.signal(15, signal.SIG_IGN); "
        "print('so far'); time.sleep(600)",
        "wrong": "raise SystemExit('they differ')",
        "right": "print('3.1×')",
    }
    parts = [accelerator.Part(k, 1, ["-c", code]) for k, code in programs.items()]
    assert not accelerator.check(parts, 9, tmp_path / "new" / "out.md")
    text = (tmp_path / "new" / "out.md").read_text(encoding="utf-8")
    expected = "slow: ran out of time", "so far", "wrong: FAILED", "they differ", "3.1×"
    assert all(phrase in text for phrase in expected)


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="only Linux has policies")
@pytest.mark.parametrize(
    ("before", "after"), [("OTHER", "BATCH"), ("IDLE", "IDLE")], ids=["usual", "chosen"]
)
def test_the_threads_that_jax_starts_are_scheduled_for_throughput(before, after):
    before, after = (getattr(os, f"SCHED_{name}") for name in (before, after))

    def policy_of_a_new_thread():
        os.sched_setscheduler(0, before, os.sched_param(0))
        host.schedule_for_throughput()
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(os.sched_getscheduler, 0).result()

    with ThreadPoolExecutor(1) as pool:  # a thread's policy is its own
        assert pool.submit(policy_of_a_new_thread).result() == after
