"""Whether other programs kept timed work from its cores. Workers import this."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Load:
    """How the cores were used while this process was watched, in seconds.

    Only Linux says how long a thread waited, so elsewhere nothing is crowded.

    Attributes:
        own_s: The CPU time of this process, and of the programs that it ran.
        waited_s: How long their threads were ready to run, and had no core.
        busy_s: The CPU time of all processes on its cores.
    """

    wall_s: float = 0.0
    own_s: float = 0.0
    waited_s: float = 0.0
    busy_s: float = 0.0

    @property
    def is_crowded(self) -> bool:
        """Whether the work lost a fifth of its time to other programs.

        Threads also wait for one another, so a wait counts only as far as others ran.
        Work that mostly sleeps is judged by its wall time.
        """
        others_s = self.busy_s - self.own_s - 0.01  # idle time is counted in such ticks
        lost_s = min(self.waited_s, others_s)
        return lost_s > 0.2 * max(self.own_s, self.wall_s / 2)

    @classmethod
    def of_parts(cls, parts: Sequence["Load"], others_s: float) -> "Load":
        """The load on work that was watched in parts, while others ran for so long."""
        own_s = sum(part.own_s for part in parts)
        waited_s = sum(part.waited_s for part in parts)
        return cls(
            sum(part.wall_s for part in parts), own_s, waited_s, own_s + others_s
        )

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Add what happens within the block."""
        waits, before = _waits_s(), _clocks()
        yield
        wall_s, own_s, programs_s, idle_s = (
            now - then for now, then in zip(_clocks(), before, strict=True)
        )
        busy_s = wall_s * len(_cores()) - idle_s
        self.wall_s += wall_s
        self.own_s += own_s + programs_s
        self.busy_s += busy_s
        self.waited_s += sum(s - waits.get(id_, 0) for id_, s in _waits_s().items())
        # A program that has ended leaves no record. It waited unless a core was idle.
        self.waited_s += max(0, min(programs_s, busy_s - own_s - programs_s) - idle_s)


def _cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def _clocks() -> tuple[float, float, float, float]:
    """The wall clock, our CPU time, that of ended children, and the idle time."""
    cores, times = _cores(), os.times()
    each = enumerate(psutil.cpu_times(percpu=True))
    return (
        time.perf_counter(),
        time.process_time(),
        times.children_user + times.children_system,
        sum(core.idle + core.iowait for i, core in each if i in cores),
    )


def _waits_s() -> dict[str, float]:
    waits = {}
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            waits[thread.name] = (
                int((thread / "schedstat").read_text().split()[1]) / 1e9
            )
    return waits
