"""A load that is steady from start to end is noticed."""

import itertools
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from jaxbreak.core.layout import START
from jaxbreak.core.load import Load
from jaxbreak.core.method import Call
from jaxbreak.solvers.programs import in_worker
from jaxbreak.solvers.programs.workers import PythonSolver, Workers
from jaxbreak.timing import clock, turns
from tests.helpers import FakeClock


@pytest.mark.parametrize(
    ("own_s", "waited_s", "busy_s", "is_crowded"),
    [(1.3, 0.7, 2, True), (2, 3, 2, False), (1, 0, 2, False), (0.01, 0.03, 2, False)],
    ids=["shared", "its own threads", "a core to itself", "asleep"],
)
def test_only_waiting_for_others_counts(real_load, own_s, waited_s, busy_s, is_crowded):
    assert Load(1, own_s, waited_s, busy_s).is_crowded == is_crowded


@pytest.fixture
def rival(real_load):
    """This thread, and what it starts, share one core with a busy process."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(spin, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()
            os.sched_setaffinity(0, cores)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of waiting")
def test_beside_a_busy_process_work_is_noisy_and_sleep_is_not(rival):
    def work(*_):
        return np.array(sum(range(10**6)))

    assert clock.sample(work, 0.02)[1]
    pair = in_worker.Solver(abs, work)
    for processes in (1, 2):
        solver = PythonSolver("a", pair, Workers(processes, []), int, None)
        assert solver.time({START: np.arange(8)}).noisy
    with (program := Load()).watching():
        subprocess.run([sys.executable, "-c", "sum(range(10**7))"], check=True)
    with (asleep := Load()).watching():
        time.sleep(0.5)
    assert program.is_crowded and not asleep.is_crowded


@pytest.mark.parametrize("stays", [False, True])
def test_a_crowded_timing_is_repeated_and_only_then_flagged(monkeypatch, stays):
    now = FakeClock()

    def crowded_at_first():
        answers = itertools.chain([True], itertools.repeat(stays))
        monkeypatch.setattr(Load, "is_crowded", property(lambda _: next(answers)))

    def call():
        now.time += 0.01

    crowded_at_first()
    assert clock.sample(call, 0.01, now)[1] == stays
    crowded_at_first()
    timed = turns.in_turns({"a": [Call(call, 1)], "b": [Call(call, 2)]}, [], now=now)
    assert timed.unsteady == stays
