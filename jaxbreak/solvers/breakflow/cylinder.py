"""Validation against a known flow: vortex shedding from a square cylinder at Re =
100.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxbreak.solvers.breakflow.case import Case
from jaxbreak.solvers.breakflow.geometry import Rectangle
from jaxbreak.solvers.breakflow.launch import launch
from jaxbreak.solvers.breakflow.mesh import Sizes
from jaxbreak.solvers.breakflow.presets import PRESETS
from jaxbreak.solvers.breakflow.toolchain import Toolchain

STROUHAL = (0.14, 0.155)  # what passes

_SIDE, _SETTLED = 2, 33  # the period is steady from this time on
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
    strouhal: float
    mean_drag: float
    rms_lift: float


def simulate(tools: Toolchain) -> Shedding:
    """With the paper's scheme, on a mesh that is fine only near the cylinder."""
    with launch(_CASE, tools, PRESETS["small"].patience_s) as (_, folder):
        time, *forces = np.loadtxt(
            folder / _FORCES, delimiter=",", skiprows=1, ndmin=2
        ).T
    # Pressure and viscous parts.
    drag, lift = np.add(forces[:2], forces[2:4]) * 2 / (_CASE.inflow**2 * _SIDE)
    return shedding(*(series[time >= _SETTLED] for series in (time, drag, lift)))


def shedding(time: np.ndarray, drag: np.ndarray, lift: np.ndarray) -> Shedding:
    """Over the whole periods between the lift's upward zero crossings; NaN if there is
    none.
    """
    rising = np.flatnonzero((lift[:-1] < 0) & (lift[1:] >= 0))
    if len(rising) < 2:
        return Shedding(np.nan, np.nan, np.nan)
    crossings = [np.interp(0, lift[i : i + 2], time[i : i + 2]) for i in rising]
    whole = slice(rising[0], rising[-1])
    strouhal = _SIDE / _CASE.inflow / np.diff(crossings).mean()
    return Shedding(
        float(strouhal),
        float(drag[whole].mean()),
        float(np.sqrt(np.square(lift[whole]).mean())),
    )
