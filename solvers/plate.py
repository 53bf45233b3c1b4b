"""The mean temperature of a heated plate of random conductivity, by SciPy."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import jaxbreak


def inputs(seed: int, cells: int) -> dict[str, np.ndarray | float]:
    random = np.random.default_rng(seed)
    waves = np.cos(np.pi * np.outer(range(3), (np.arange(cells) + 0.5) / cells))
    conductivity = np.exp(0.3 * waves.T @ random.normal(size=(3, 3)) @ waves)
    return {"conductivity": conductivity, "heating": random.uniform(1, 2)}


def mean_temperature(case: dict[str, np.ndarray], cells: int) -> float:
    """Finite volumes on the unit square, whose edge is held at zero."""
    jump = sparse.eye(cells + 1, cells) - sparse.eye(cells + 1, cells, k=-1)
    same = sparse.eye(cells)
    gradient = sparse.vstack([sparse.kron(jump, same), sparse.kron(same, jump)])
    resistance = abs(gradient) @ (0.5 / case["conductivity"].ravel())
    operator = gradient.T @ sparse.diags(1 / resistance) @ gradient
    source = np.full(cells**2, case["heating"] / cells**2)
    return spsolve(operator.tocsc(), source).mean()


problem = jaxbreak.SteadyProblem(
    inputs=inputs,
    solver=mean_temperature,
    jit=False,
    fidelities=[48, 24, 12, 6],
    ranges={"fidelity": range(3, 49)},
    finer=96,
    channels=["mean_temperature"],
)
