"""Validation on a known flow: vortex shedding from a square cylinder at Re = 100."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxbreak.solvers.breakflow.case import Case
from jaxbreak.solvers.breakflow.geometry import Rectangle
from jaxbreak.solvers.breakflow.launch import launch
from jaxbreak.solvers.breakflow.mesh import Sizes
from jaxbreak.solvers.breakflow.presets import PRESETS
from jaxbreak.solvers.breakflow.toolchain import Toolchain

STROUHAL = (0.14, 0.155)  # the range of Strouhal numbers that passes the validation

_SIDE = 2
_SETTLED = 33  # the period is steady from this time on
_FORCES = "forces.csv"
_CASE = Case(
    obstacles=(Rectangle(17, 0, _SIDE, _SIDE, 0),),
    inflow=1.0,
    viscosity=_SIDE / 100,
    sizes=Sizes(
        far=6,
        zone=1.2,
        wall=0.5,
        box=(14, 30, -3, 3),
        box_ramp=10,
        wall_ramp=12,
        smooth=True,
    ),
    scheme=replace(PRESETS["paper"].scheme, steps=50, pseudo_dt=0.1),
    interval=5,
    frames=15,
    grid=64,
    changes={
        # Starts the shedding.
        "soln-ics": {"v": "0.5*exp(-((x - 20)*(x - 20) + y*y)/4)"},
        "soln-plugin-fluidforce-wall": {
            "nsteps": 1,
            "file": _FORCES,
            "quad-deg": 7,
            "flushsteps": 1,
        },
    },
)


class Shedding(NamedTuple):
    """The Strouhal number, and the coefficients of drag and lift."""

    strouhal: float
    mean_drag: float
    rms_lift: float


def simulate(tools: Toolchain) -> Shedding:
    """Run the paper's scheme at 4% blockage, with fine cells only near the cylinder."""
    with launch(_CASE, tools, PRESETS["small"].patience_s) as (_, folder):
        table = np.loadtxt(folder / _FORCES, delimiter=",", skiprows=1, ndmin=2)
    time = table[:, 0]
    pressure_force = table[:, 1:3]
    viscous_force = table[:, 3:5]
    coefficients = (pressure_force + viscous_force) * 2 / (_CASE.inflow**2 * _SIDE)

    settled = time >= _SETTLED
    drag, lift = coefficients[settled].T
    return shedding(time[settled], drag, lift)


def shedding(time: np.ndarray, drag: np.ndarray, lift: np.ndarray) -> Shedding:
    """Measure the whole periods between the lift's upward zero crossings.

    The results are NaN if there is no such period.
    """
    rising = np.flatnonzero((lift[:-1] < 0) & (lift[1:] >= 0))
    if len(rising) < 2:
        return Shedding(np.nan, np.nan, np.nan)
    crossings = [np.interp(0, lift[i : i + 2], time[i : i + 2]) for i in rising]
    period = np.diff(crossings).mean()
    whole_periods = slice(rising[0], rising[-1])
    return Shedding(
        strouhal=float(_SIDE / _CASE.inflow / period),
        mean_drag=float(drag[whole_periods].mean()),
        rms_lift=float(np.sqrt(np.square(lift[whole_periods]).mean())),
    )
