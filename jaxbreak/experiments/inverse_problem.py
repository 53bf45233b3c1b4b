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
    darcy: dict[Scale, dict[str, Any]] = {
        "smoke": {"options": {"grid": 8}, "inverse": {"modes": 8, "iterations": 6}},
        "small": {"inverse": {"modes": 64, "iterations": 100}},
        "paper": {"inverse": {"modes": 256, "sensors": 32, "iterations": 300}},
    }
    # The later frames, up to the last. The grids are those of `ks_dimension`.
    ks: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "options": {"grid": 10, "stored_grid": 8},
            "inverse": {"frames": [2, 4], "iterations": 6},
        },
        "small": {
            "options": {"stored_grid": 16},
            "inverse": {"frames": [4, 7, 10], "iterations": 50},
        },
        "paper": {"inverse": {"frames": [20, 35, 50], "modes": 128, "iterations": 300}},
    }
    return Study(
        title="Inverse problems",
        scale=scale,
        problems=[{"name": "darcy"} | darcy[scale], {"name": "ks_2d"} | ks[scale]],
        models=["pod_mlp"] if scale == "smoke" else ["pod_mlp", "fno"],
        **sizes[scale],
    )


if __name__ == "__main__":
    main("inverse_problem", study)
