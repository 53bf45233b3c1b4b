"""N* on a real workload: recovering an input from noisy observations."""

from typing import Any

from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import main
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """After how many inversions a surrogate pays off, on Darcy flow and on KS."""
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "budgets": [0.3],
            "data_shares": [0.2],
            "test_trajectories": 4,
            "validation_trajectories": 4,
        },
        "small": {
            "budgets": [10],
            "data_shares": [0.2],
            "test_trajectories": 16,
            "validation_trajectories": 16,
        },
        "paper": {
            "budgets": [1000, 8000],
            "data_shares": [0.03, 0.3],
            "test_trajectories": 100,
            "validation_trajectories": 32,
        },
    }
    return Study(
        title="Inverse problems",
        scale=scale,
        problems=[_darcy(scale), _kuramoto_sivashinsky(scale)],
        **sizes[scale],
    )


def _darcy(scale: Scale) -> dict[str, Any]:
    """Permeability from pressures. Like a rung, a surrogate may take a coarser grid."""
    inverse: dict[Scale, dict[str, Any]] = {
        "smoke": {"modes": 8, "iterations": 6, "noise": 0.3},
        "small": {"modes": 64, "iterations": 100},
        "paper": {"modes": 256, "iterations": 300, "sensors": 32},
    }
    grid = {"smoke": 8, "small": 16, "paper": 64}[scale]
    components = {"components": inverse[scale]["modes"]}
    models = [
        {"name": "pod_mlp", "grid": grid, "options": components},
        {"name": "fno", "grid": grid},
    ]
    return {
        "name": "darcy",
        "options": {"grid": grid} if scale == "smoke" else {},
        "models": models[:1] if scale == "smoke" else models,
        "inverse": inverse[scale],
    }


def _kuramoto_sivashinsky(scale: Scale) -> dict[str, Any]:
    """The initial state from later frames, on the grids of `ks_dimension`."""
    grids = {
        "smoke": {"grid": 10, "stored_grid": 8},
        "small": {"stored_grid": 16},
        "paper": {},
    }
    inverse: dict[Scale, dict[str, Any]] = {
        "smoke": {"frames": [2, 4], "iterations": 6, "noise": 0.3},
        "small": {"frames": [4, 7, 10], "iterations": 50},
        "paper": {"frames": [20, 35, 50], "iterations": 300, "modes": 128},
    }
    return {
        "name": "ks_2d",
        "options": grids[scale],
        "models": ["fno"] if scale == "smoke" else ["fno", "learned_solver"],
        "inverse": inverse[scale],
    }


if __name__ == "__main__":
    main("inverse_problem", study)
