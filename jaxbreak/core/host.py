"""The host's processor and memory, as far as a container or a job may use them."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import cpuinfo
import psutil

# The file that holds a cgroup's memory limit, by controller, in cgroups v2 and v1.
_CGROUP_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def processor() -> str:
    """The processor's name. `cpuinfo` takes a second, since it also times its clock."""
    listed = Path("/proc/cpuinfo")
    text = listed.read_text() if listed.exists() else ""
    if named := re.search(r"^model name\s*: *(\S.*)", text, re.MULTILINE):
        return named[1].strip()
    return cpuinfo.get_cpu_info().get("brand_raw", platform.machine())


def schedule_for_throughput() -> None:
    """Tell Linux that this thread, and those that it starts, only compute.

    Otherwise two of JAX's threads often wake on one core while another idles. That
    adds 4 ms to about every fourth sample of a timing, or half to all of a rung's.
    """
    if hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def memory_bytes() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limit, in bytes, of each cgroup that this container or job is in."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, name = line.split(":", 2)
        if (file := _CGROUP_FILES.get(controller)) is None:
            continue
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            path = root / "sys/fs/cgroup" / controller / group / file
            if path.exists() and (text := path.read_text().strip()).isdecimal():
                yield int(text)
