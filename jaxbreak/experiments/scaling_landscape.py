"""The paper's Fig. 2: error over budget and data, and the budget-optimal frontier."""

from typing import Any

from jaxbreak.core.layout import Scale
from jaxbreak.experiments.paper.command import main
from jaxbreak.experiments.paper.sizes import PAPER
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """Fit Appendix C's scaling law to a dense sweep of FFNO on Gray-Scott."""
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {
            "budgets": [0.2, 0.4, 0.8],
            "data_shares": [0.02, 0.1, 0.5],
            "test_trajectories": 4,
        },
        "small": {
            "budgets": [2, 4, 8, 16],
            "larger_budgets": [48],
            "data_shares": [0.015, 0.05, 0.15, 0.4, 0.75],
        },
        "paper": PAPER | {"data_shares": [0.01, 0.03, 0.1, 0.3, 0.6]},
    }
    return Study(
        title="The scaling landscape of FFNO on Gray-Scott",
        scale=scale,
        problems="gray_scott",
        models="ffno",
        **sizes[scale],
    )


if __name__ == "__main__":
    main("scaling_landscape", study)
