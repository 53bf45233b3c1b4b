"""The settings of one simulation, and PyFR's configuration for it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from jaxbreak.solvers.breakflow.geometry import Rectangle
from jaxbreak.solvers.breakflow.mesh import Sizes

CHANNELS = ("u", "v", "p")
Sections = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Scheme:
    """Flux reconstruction with artificial compressibility.

    Each implicit step is relaxed in pseudo time.
    """

    order: int
    method: Literal["backward-euler", "sdirk33"]
    steps: int  # per frame
    pseudo_dt: float  # in units of the mesh's least inradius
    iterations: int
    multigrid: bool  # polynomial multigrid, with locally adaptive pseudo time steps

    def halved(self) -> "Scheme":
        """Halve the time step and the pseudo time step."""
        return replace(self, steps=2 * self.steps, pseudo_dt=self.pseudo_dt / 2)

    def at_order(self, order: int) -> "Scheme":
        """Change the order; the stable pseudo time step falls as (order + 1)⁻²."""
        factor = ((self.order + 1) / (order + 1)) ** 2
        return replace(self, order=order, pseudo_dt=self.pseudo_dt * factor)

    def cycle(self) -> list[tuple[int, int]]:
        """List the multigrid cycle, as pairs of polynomial order and pseudo steps."""
        if not self.multigrid:
            return [(self.order, 1)]
        between = [(order, 1) for order in range(1, self.order)]
        return [(self.order, 1), *between[::-1], (0, 2), *between, (self.order, 4)]


@dataclass(frozen=True)
class Case:
    """Everything that decides the result of one simulation."""

    obstacles: tuple[Rectangle, ...]
    inflow: float
    viscosity: float
    sizes: Sizes
    scheme: Scheme
    interval: float  # between frames
    frames: int
    grid: int
    changes: Sections = field(default_factory=dict)  # to the configuration

    @property
    def dt(self) -> float:
        return self.interval / self.scheme.steps

    def configuration(self, inradius: float) -> Sections:
        """Return PyFR's settings, for a mesh with this least inradius."""
        scheme = self.scheme
        free_stream = {"p": 0.0, "u": self.inflow, "v": 0.0}
        far_field = {"type": "ac-char-riem-inv", "ac-zeta": 180, **free_stream}
        sections: Sections = {
            "backend": {"precision": "single"},
            "constants": {"nu": self.viscosity, "ac-zeta": 2.5},
            "solver": {"system": "ac-navier-stokes", "order": scheme.order},
            "solver-time-integrator": {
                "formulation": "dual",
                "scheme": scheme.method,
                "controller": "none",
                "tend": self.frames * self.interval,
                "dt": self.dt,
                "pseudo-scheme": "rk45",
                "pseudo-controller": "local-pi" if scheme.multigrid else "none",
                "pseudo-dt": scheme.pseudo_dt * inradius,
                "pseudo-dt-max-mult": 2.5,
                "pseudo-niters-min": scheme.iterations,
                "pseudo-niters-max": scheme.iterations,
                "pseudo-resid-norm": "l2",
                "pseudo-resid-tol": 1e-12,
                "atol": 1e-6,
            },
            "solver-interfaces": {
                "riemann-solver": "rusanov",
                "ldg-beta": 0.5,
                "ldg-tau": 0.1,
            },
            "solver-interfaces-line": {"flux-pts": "gauss-legendre"},
            "solver-elements-tri": {"soln-pts": "williams-shunn"},
            "soln-bcs-wall": {"type": "no-slp-wall"},
            "soln-bcs-inlet": far_field,
            "soln-bcs-outlet": far_field,
            "soln-ics": free_stream,
        }
        if scheme.multigrid:
            sections["solver-dual-time-integrator-multip"] = {
                "pseudo-dt-fact": 1.75,
                "cycle": scheme.cycle(),
            }
        for name, changes in self.changes.items():
            sections[name] = sections.get(name, {}) | changes
        return sections
