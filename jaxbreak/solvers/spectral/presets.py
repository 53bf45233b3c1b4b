"""The built-in periodic problems at each scale.

`paper` holds the values of the paper's released code.
"""

import math
from typing import Any

from jaxbreak.core.layout import Scale
from jaxbreak.solvers.spectral.kuramoto_sivashinsky import Biharmonic


def exponax(scale: Scale) -> dict[str, Any]:
    """Nothing is preset: the study names the stepper and every size."""
    return {}


def ks_1d(scale: Scale, *, biharmonic: bool = False) -> dict[str, Any]:
    return _kuramoto_sivashinsky(1, scale, biharmonic, paper={"grid": 64, "dt": 0.002})


def ks_2d(scale: Scale, *, biharmonic: bool = False) -> dict[str, Any]:
    # Like every 2D problem, it stores at least 32², which models with large patches
    # need.
    grids = {} if scale == "paper" else {"grid": 32, "stored_grid": 32}
    return (
        _kuramoto_sivashinsky(2, scale, biharmonic, paper={"grid": 256, "dt": 0.1})
        | grids
    )


def ks_3d(scale: Scale, *, biharmonic: bool = False) -> dict[str, Any]:
    return _kuramoto_sivashinsky(3, scale, biharmonic, paper={"grid": 64, "dt": 0.001})


def _kuramoto_sivashinsky(
    ndim: int, scale: Scale, biharmonic: bool, paper: dict[str, Any]
) -> dict[str, Any]:
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "extent": 12,
            "grid": 10,
            "stored_grid": 8,
            "dt": 0.25,
            "horizon": 1,
            "frames": 4,
        },
        "small": {
            "extent": 25,
            "grid": 32,
            "stored_grid": 16,
            "dt": 0.025,
            "horizon": 5,
            "frames": 10,
        },
        "paper": {"extent": 50, "stored_grid": 64, "horizon": 10, "frames": 50} | paper,
    }
    return sizes[scale] | {
        "stepper": Biharmonic if biharmonic else "KuramotoSivashinsky",
        "equation": (
            f"∂u/∂t = −Δu − {'Δ²u' if biharmonic else 'Σᵢ ∂ᵢ⁴u'} − ½‖∇u‖², with the "
            "mean of ‖∇u‖² removed"
        ),
        "benchmark": "kuramoto_sivashinsky",
        "ndim": ndim,
        "initial": {
            "family": "sines",
            "modes": {"smoke": 1, "small": 2, "paper": 5}[scale],
            "amplitude": 1,
        },
    }


def navier_stokes(scale: Scale) -> dict[str, Any]:
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {"grid": 32, "stored_grid": 32, "dt": 0.125, "frames": 4},
        "small": {"grid": 64, "stored_grid": 32, "dt": 0.004, "frames": 10},
        "paper": {"grid": 256, "stored_grid": 64, "dt": 0.001, "frames": 10},
    }
    return sizes[scale] | {
        "stepper": "NavierStokesVorticity",
        "equation": "∂ω/∂t + u·∇ω = ν Δω",
        "benchmark": "navier_stokes",
        "parameters": {"diffusivity": 0.01},
        "channels": ["vorticity"],
        "ndim": 2,
        "extent": 2 * math.pi,
        "horizon": 1,
        "initial": {"family": "gaussian", "modes": sizes[scale]["grid"] // 2 - 1},
    }


def gray_scott(scale: Scale) -> dict[str, Any]:
    # The smaller scales keep the paper's grid spacing and shortest initial wavelength,
    # on a quarter of its edge.
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "extent": 0.5,
            "grid": 32,
            "stored_grid": 32,
            "horizon": 4,
            "frames": 4,
        },
        "small": {
            "extent": 0.5,
            "grid": 64,
            "stored_grid": 32,
            "horizon": 400,
            "frames": 40,
        },
        "paper": {
            "extent": 2,
            "grid": 256,
            "stored_grid": 64,
            "horizon": 2000,
            "frames": 200,
        },
    }
    # Fewer modes need a larger amplitude to give the same RMS, 0.194.
    modes, amplitude = (12, 0.05) if scale == "paper" else (3, 0.163)
    return sizes[scale] | {
        "stepper": "reaction.GrayScott",
        "equation": "∂u/∂t = D₁ Δu − uv² + F(1 − u), ∂v/∂t = D₂ Δv + uv² − (F + k)v",
        "benchmark": "gray_scott",
        "parameters": {
            "feed_rate": 0.029,
            "kill_rate": 0.057,
            "diffusivity_1": 2.1e-5,
            "diffusivity_2": 1.1e-5,
        },
        "channels": ["u", "v"],
        "ndim": 2,
        "dt": 0.5,
        "dealiasing": 1,
        "initial": {
            "family": "sines",
            "modes": modes,
            "amplitude": amplitude,
            "offset": [1, 0],
        },
    }


def kolmogorov(scale: Scale) -> dict[str, Any]:
    """Forced turbulence, spun up.

    Its velocities are large enough for the CFL limit to bound the time step.
    """
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "grid": 32,
            "stored_grid": 32,
            "dt": 0.025,
            "horizon": 0.2,
            "frames": 4,
            "spin_up": 1,
        },
        "small": {
            "grid": 64,
            "stored_grid": 32,
            "dt": 0.01,
            "horizon": 2,
            "frames": 10,
            "spin_up": 20,
        },
        "paper": {
            "grid": 256,
            "stored_grid": 64,
            "dt": 0.002,
            "horizon": 4,
            "frames": 20,
            "spin_up": 40,
        },
    }
    return sizes[scale] | {
        "stepper": "KolmogorovFlowVorticity",
        # At the lower viscosity, ETDRK2 amplifies advected waves and blows up.
        "order": 4 if scale == "paper" else 2,
        "equation": "∂ω/∂t + u·∇ω = ν Δω + drag · ω − k cos(ky)",
        "parameters": {
            "diffusivity": 0.001 if scale == "paper" else 0.01,
            "drag": -0.1,
            "injection_mode": 4,
        },
        "channels": ["vorticity"],
        "ndim": 2,
        "extent": 2 * math.pi,
        "initial": {"family": "gaussian", "modes": 8, "amplitude": 4},
    }
