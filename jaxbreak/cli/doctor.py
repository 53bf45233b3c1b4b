"""Checks that a machine has what jaxbreak needs, and that PyFR is right on it."""

from collections.abc import Iterator
from pathlib import Path

from jaxbreak.solvers.breakflow import cylinder
from jaxbreak.solvers.breakflow.problem import backend
from jaxbreak.solvers.breakflow.toolchain import Finding, examine, toolchain
from jaxbreak.timing import devices


def installation() -> Iterator[Finding]:
    unused_gpu = devices.hardware().platform == "cpu" and any(
        Path("/dev").glob("nvidia[0-9]*")
    )
    remedy = (
        "there is an NVIDIA GPU that JAX does not see; in the jaxbreak checkout, run: "
        'pip install ".[cuda]"'
    )
    yield Finding("Devices", str(devices.hardware()), remedy if unused_gpu else None)
    complete = True
    for finding in examine(backend()):
        complete &= finding.remedy is None
        yield finding._replace(need=f"BreakFlow: {finding.need}")
    if complete:
        yield Finding(
            "BreakFlow: backend", f"PyFR {toolchain(backend()).versions['pyfr']}"
        )


def square_cylinder() -> Iterator[Finding]:
    (low, high), measured = cylinder.STROUHAL, cylinder.simulate(toolchain(backend()))
    detail = (
        "Strouhal number {:.4f}, mean drag coefficient {:.3f}, RMS lift coefficient "
        "{:.3f}"
    ).format(*measured)
    remedy = (
        f"the Strouhal number should be {low} to {high}, so do not trust BreakFlow on "
        "this installation"
    )
    yield Finding(
        "Square cylinder at Re = 100",
        detail,
        None if low <= measured.strouhal <= high else remedy,
    )
