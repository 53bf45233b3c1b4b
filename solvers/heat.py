"""An own solver that is an external program, here `heat_program.py`."""

import sys
from pathlib import Path

import jaxbreak

PROGRAM = Path(__file__).with_name("heat_program.py")

problem = jaxbreak.CommandProblem(
    command=[sys.executable, PROGRAM, "{fidelity}", "{seed}", "{out}", "{seconds}"],
    fidelities=[256, 64, 32, 16],
    ranges={"fidelity": range(16, 257, 16)},
    frames=8,
    grid=[17],
    boundary="wall",
    equation="∂u/∂t = ∂²u/∂x² on [0, 1], with u = 0 at both ends",
)
