"""Other ways to solve the elastic plate, for `benchmarks.plate`."""

import time
from typing import Any

import numpy as np
import skfem
from scipy import linalg
from scipy.sparse.linalg import spsolve
from skfem.helpers import ddot, det, grad, identity, inv, mul, transpose

from jaxbreak.solvers.elasticity.material import von_mises
from jaxbreak.solvers.elasticity.mesh import Elements, Morph


class ScikitFem:
    """Newton's method and SuperLU, on scikit-fem's own curved quadratic elements.

    Attributes:
        in_superlu: The seconds that it has spent in the sparse solves.
    """

    def __init__(self, elements: Elements, modes: int, tolerance: float) -> None:
        self._morph = Morph(elements.turns(), elements.depths(), modes)
        self._tolerance, self.in_superlu = tolerance, 0.0
        node = np.arange(elements.nodes).reshape(-1, 2 * elements.around)
        node = np.c_[node, node[:, 0]]
        offsets = (0, 0), (2, 0), (2, 2), (0, 2), (1, 0), (2, 1), (1, 2), (0, 1), (1, 1)
        size = elements.across, elements.around
        self._cells = np.array(
            [node[i::2, j::2][: size[0], : size[1]].ravel() for i, j in offsets]
        )

    def __call__(self, void: np.ndarray, strain: float) -> np.ndarray:
        """The von Mises stress at the nodes, ring by ring."""
        points = self._morph(void[:, None]).swapaxes(0, 1).reshape(2, -1)
        mesh = skfem.MeshQuad2(points, self._cells)
        basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad2()), intorder=5)
        x, y = basis.split_indices()
        u = basis.zeros()
        u[x], u[y] = strain * np.array([[-0.4], [1]]) * mesh.doflocs
        fixed = np.r_[y[np.abs(mesh.doflocs[1]) > 0.5 - 1e-9], x[0]]
        free, energy = np.setdiff1d(np.arange(basis.N), fixed), np.inf
        while energy > 3 * (self._tolerance * strain) ** 2:
            state = _kinematics(basis.interpolate(u))
            force = _force.assemble(basis, **state)[free]
            tangent = _tangent.assemble(basis, **state)[free][:, free]
            began = time.perf_counter()
            update = spsolve(tangent, force)
            self.in_superlu += time.perf_counter() - began
            u[free] -= update
            energy = update @ force
        return self._stress(basis, u)

    def _stress(self, basis: skfem.CellBasis, u: np.ndarray) -> np.ndarray:
        state = _kinematics(basis.interpolate(u))
        left = mul(state["F"], transpose(state["F"]))
        cauchy = left - state["pressure"] * identity(left)
        scalar = basis.with_element(skfem.ElementQuad2())
        parts = (scalar.project(cauchy[i]) for i in ((0, 0), (1, 1), (0, 1)))
        values = np.empty(scalar.N)
        values[self._cells] = von_mises(*parts)[scalar.element_dofs]
        return values


def _kinematics(u: Any) -> dict[str, np.ndarray]:
    f = grad(u) + identity(u)
    return {"F": f, "inverse": inv(f), "pressure": det(f) ** -2}


@skfem.LinearForm
def _force(v: Any, w: Any) -> np.ndarray:
    return ddot(w.F - w.pressure * transpose(w.inverse), grad(v))


@skfem.BilinearForm
def _tangent(u: Any, v: Any, w: Any) -> np.ndarray:
    a, b = mul(grad(u), w.inverse), mul(grad(v), w.inverse)
    thinning = 2 * np.trace(a) * np.trace(b) + ddot(transpose(a), b)
    return ddot(grad(u), grad(v)) + w.pressure * thinning


def banded_cholesky_s(elements: Elements) -> float:
    """LAPACK's time for one banded solve with as many unknowns as this mesh has.

    It bounds any compiled Newton's method with such a solve from below: assembly is
    free, one iteration is enough, and the band is that of a ring cut open.
    """
    ray = 2 * (elements.across * elements.order + 1)
    band = np.full(((elements.order + 1) * ray, 2 * elements.nodes), -1.0, np.float32)
    band[0] = 4 * len(band)
    (solve,) = linalg.get_lapack_funcs(["pbsv"], [band])
    seconds = []
    for _ in range(50):
        matrix, force = np.asfortranarray(band), np.ones(band.shape[1], np.float32)
        began = time.perf_counter()
        solve(matrix, force, lower=1, overwrite_ab=1, overwrite_b=1)
        seconds.append(time.perf_counter() - began)
    return min(seconds)
