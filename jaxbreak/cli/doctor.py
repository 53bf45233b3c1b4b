"""Checks that a machine has what jaxbreak needs, and that PyFR is right on it."""

from collections.abc import Iterator
from importlib import metadata, util

from jaxbreak.solvers.breakflow import cylinder
from jaxbreak.solvers.breakflow.problem import backend
from jaxbreak.solvers.breakflow.toolchain import Diagnosis, examine, toolchain
from jaxbreak.timing import devices

_CUDNN = {"nvidia-cudnn-cu12", "nvidia-cudnn-cu13"}


def installation() -> Iterator[Diagnosis]:
    remedy = devices.UNUSED_GPU if devices.has_unused_gpu() else None
    yield Diagnosis("Devices", str(devices.hardware()), remedy)
    installed = {one.name for one in metadata.distributions()}
    if installed >= _CUDNN:
        remedy = (
            "they write the same files; in a new environment, install PyTorch's CPU "
            'build, or ".[cuda13]" in place of ".[cuda]"'
        )
        yield Diagnosis("cuDNN", " and ".join(sorted(_CUDNN)), remedy)
    if not any(map(util.find_spec, ("pyfr", "gmsh"))):
        yield Diagnosis("BreakFlow", "left out; only it needs the extra `breakflow`")
        return
    complete = True
    for finding in examine(backend()):
        complete &= finding.remedy is None
        yield finding._replace(need=f"BreakFlow: {finding.need}")
    if complete:
        yield Diagnosis(
            "BreakFlow: backend", f"PyFR {toolchain(backend()).versions['pyfr']}"
        )


def square_cylinder() -> Iterator[Diagnosis]:
    (low, high), measured = cylinder.STROUHAL, cylinder.simulate(toolchain(backend()))
    detail = (
        "Strouhal number {:.4f}, mean drag coefficient {:.3f}, RMS lift coefficient "
        "{:.3f}"
    ).format(*measured)
    remedy = (
        f"the Strouhal number should be {low} to {high}, so do not trust BreakFlow on "
        "this installation"
    )
    yield Diagnosis(
        "Square cylinder at Re = 100",
        detail,
        None if low <= measured.strouhal <= high else remedy,
    )
