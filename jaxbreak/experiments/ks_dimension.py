"""The paper's Table 6: N* on Kuramoto-Sivashinsky from 1D to 3D."""

from typing import Any

from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import main
from jaxbreak.experiments.paper.sizes import PAPER
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """How the N* of FFNO and of a learned solver change from 1D to 3D."""
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "budgets": [0.1, 0.2],
            "larger_budgets": [0.4],
            "data_shares": [0.05, 0.3],
            "test_trajectories": 4,
        },
        "small": {"budgets": [1, 3], "larger_budgets": [12], "data_shares": [0.1, 0.4]},
        "paper": PAPER,
    }
    # Below the paper's scale 2D takes the grids of 1D and 3D, so that only the
    # dimension differs.
    grids = {
        "smoke": {"grid": 10, "stored_grid": 8},
        "small": {"stored_grid": 16},
        "paper": {},
    }
    return Study(
        title="Kuramoto-Sivashinsky from 1D to 3D",
        axis="dimension",
        scale=scale,
        problems=[
            "ks_1d",
            {"name": "ks_2d", "options": grids[scale]},
            {
                "name": "ks_3d",
                "test_trajectories": {"smoke": 4, "small": 8, "paper": 100}[scale],
            },
        ],
        models=["ffno", "learned_solver"],
        **sizes[scale],
    )


if __name__ == "__main__":
    main("ks_dimension", study)
