"""The paper's Fig. 6: the worst case against the average one."""

from typing import Any

from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import main
from jaxbreak.experiments.paper.sizes import PAPER
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """How far the worst case lies from the average one, for FFNO and Poseidon-T."""
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "budgets": [0.3],
            "data_shares": [0.2],
            "test_trajectories": 4,
            "validation_trajectories": 2,
        },
        "small": {"budgets": [20], "data_shares": [0.2], "test_trajectories": 32},
        "paper": PAPER | {"budgets": [8000], "larger_budgets": []},
    }
    return Study(
        title="Worst against average case",
        scale=scale,
        problems=["navier_stokes", "ks_2d", "gray_scott"],
        models=["ffno", "poseidon_t"],
        **sizes[scale],
    )


if __name__ == "__main__":
    main("robustness", study)
