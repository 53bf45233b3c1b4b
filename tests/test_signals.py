"""A signal ends a command at any moment, and its solvers with it."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.helpers import python
from tests.study.local_slurm import until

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
