"""How many copies of a program run at once."""

import sys

import numpy as np
import pytest

from jaxbreak import CommandProblem
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers.programs.program import UNTIMED, Program, RecentRuns, Simulation
from jaxbreak.timing import devices


class Threaded(Program):
    """Reports the time that it would take on 8 cores. Copies past those slow it down."""

    name = "threaded"

    def __init__(self, threads):
        self.threads, self.recent = threads, RecentRuns()

    @property
    def at_once(self):
        return self.fastest_at_once()

    def _in_rounds(self, seeds, at_once):
        self.seconds = max(1, at_once * self.threads / 8) ** 1.5
        return super()._in_rounds(seeds, at_once)

    def simulate(self, seed, slot, stop):
        return Simulation({FIELDS: np.full(3, seed)}, self.seconds, 2 * self.seconds)


@pytest.mark.parametrize(("threads", "copies"), [(1, 8), (4, 2), (8, 1)])
def test_a_program_runs_as_many_copies_as_fill_the_cores(monkeypatch, threads, copies):
    monkeypatch.setattr(devices, "cores", lambda: 8)
    timing = Threaded(threads).time({START: np.array([5, 6])})
    assert timing.samples == (1 / copies,) * 2
    assert timing.end_to_end == (2 / copies,) * 2


def script(tmp_path, body):
    (path := tmp_path / "solver.py").write_text(
        "import os, sys, time, numpy as np\nseed, out, seconds = sys.argv[1:4]\n"
        f"os.chdir({str(tmp_path)!r}); open('runs', 'a').write('.')\n{body}\n"
        "np.save(out, np.full((2, 1, 3), int(seed))); open(seconds, 'w').write('0.01')"
    )
    command = [sys.executable, path, "{seed}", "{out}", "{seconds}", "{fidelity}"]
    problem = CommandProblem(command=command, fidelities=[1], frames=1, grid=[3])
    return problem.method(problem.ladder().reference)


# Once the two runs alone are over, each copy waits until both have used the file.
SHARING = """
open("case", "w").write(seed); open("used", "a").write(".")
while os.path.getsize("used") == 3: time.sleep(0.01)
seed = open("case").read()
"""


@pytest.mark.parametrize(("body", "copies"), [("", 2), (SHARING, 1)], ids=["", "file"])
def test_a_serial_program_gets_every_core_unless_its_copies_collide(
    tmp_path, monkeypatch, body, copies
):
    monkeypatch.setattr(devices, "cores", lambda: 2)
    assert script(tmp_path, body).at_once == copies


def test_an_untimed_solve_is_one_run_and_is_not_remembered(tmp_path):
    method, inputs = script(tmp_path, ""), {START: np.array([7]), UNTIMED: np.ones(1)}
    assert [method(inputs)[FIELDS].mean() for _ in range(2)] == [7, 7]
    assert (tmp_path / "runs").read_text() == ".."
