"""A signal ends a command at any moment, and its solvers with it."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.helpers import python
from tests.study.local_slurm import until

pytestmark = pytest.mark.slow

COMMAND = """
import gc, signal, time
from jaxbreak.cli.common import command
signal.signal(signal.SIGINT, signal.default_int_handler)
with command():
    {}
    for _ in range(6000):
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    "moment",
    [
        "type('A', (), {'__del__': lambda _: signal.raise_signal(2)})()",
        "try: signal.raise_signal(2)\n    except BaseException: raise ImportError",
    ],
    ids=["in garbage collection", "in an import"],
)
def test_ctrl_c_is_not_lost(moment):
    _, err = python("-c", COMMAND.format(moment), status=130)
    assert err.startswith("Interrupted.")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_solver_and_removes_its_files(tmp_path, number):
    (tmp_path / "own.py").write_text(
        "import jaxbreak\nproblem = jaxbreak.CommandProblem(fidelities=[1], frames=1, "
        "grid=[4], command=['sh', '-c', 'echo $$ > pid; sleep 600', '{seed}{out}{fidelity}'])"
    )
    (scratch := tmp_path / "scratch").mkdir()
    start = (
        "import signal, tempfile; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
        f"tempfile.tempdir = {str(scratch)!r}; from jaxbreak.cli import app; app()"
    )
    arguments = ["-c", start, "generate", "own:problem", "-n", "1", "--out", "set"]
    process = subprocess.Popen([sys.executable, *arguments], cwd=tmp_path)
    noted = tmp_path / "pid"
    pid = int(until(lambda: noted.exists() and noted.read_text()))
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    assert not psutil.pid_exists(pid) and not list(scratch.iterdir())


SLEEPERS = "sleep 600 & echo $! >> pids; setsid sleep 600 & echo $! $$ >> pids; wait"
STARTERS = {
    "program": f"""
problem = jaxbreak.CommandProblem(
    command=["env", "-i", "sh", "-c", {SLEEPERS!r}, "{{seed}}{{out}}{{fidelity}}"],
    fidelities=[1], frames=1, grid=[4],
)""",
    "worker": f"""
def solve(u, fidelity):
    if fidelity == 1:
        open("pids", "a").write(f"{{os.getpid()}} ")
        subprocess.run({SLEEPERS!r}, shell=True)
    return np.stack([u, u])
problem = jaxbreak.FunctionProblem(
    initial=lambda *_: np.ones((1, 4)), solver=solve, fidelities=[2, 1], jit=False, processes=2
)""",
}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("kind", "number"), [("program", signal.SIGKILL), ("worker", signal.SIGTERM)]
)
def test_no_solver_outlives_a_library_that_is_killed(tmp_path, kind, number):
    source = (
        f"import os, subprocess, numpy as np, jaxbreak\n{STARTERS[kind]}\n"
        "own = subprocess.Popen(['sleep', '60']); open('own', 'w').write(str(own.pid))\n"
        "problem.method(problem.ladder().rung('1'))({'start': np.arange(2)})"
    )
    process = subprocess.Popen([sys.executable, "-c", source], cwd=tmp_path)
    noted = tmp_path / "pids"
    until(lambda: noted.exists() and noted.read_text().count("\n") >= 2)
    process.send_signal(number)
    process.wait()
    until(lambda: not any(is_alive(int(x)) for x in noted.read_text().split()), 30)
    users_own = psutil.Process(int((tmp_path / "own").read_text()))
    assert is_alive(users_own.pid)
    users_own.kill()
