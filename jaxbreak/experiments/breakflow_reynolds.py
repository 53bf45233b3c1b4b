"""The paper's Table 8: N* on BreakFlow in three bins of the Reynolds number."""

from typing import Any

from jaxbreak.experiments import _main
from jaxbreak.layout import Scale
from jaxbreak.study.spec import Study


def study(scale: Scale) -> Study:
    """How N* changes with the Reynolds number of BreakFlow, for FFNO against PyFR under the same budgets."""
    sizes: dict[Scale, dict[str, Any]] = {
        "smoke": {"budgets": [1], "data_shares": [0.2], "test_trajectories": 2, "validation_trajectories": 1},
        "small": {"budgets": [100], "data_shares": [0.3, 0.7], "test_trajectories": 6, "validation_trajectories": 2},
        "paper": {
            "budgets": [160_000, 250_000],
            "larger_budgets": [330_000, 420_000],
            "data_shares": [0.3, 0.6, 0.9],
            "test_trajectories": 50,
            "validation_trajectories": 10,
        },
    }
    bins = ["90-160"] if scale == "smoke" else ["10-40", "40-90", "90-160"]
    return Study(
        title="BreakFlow by Reynolds number",
        axis="Reynolds number",
        scale=scale,
        problems=[
            {"name": "breakflow", "variant": f"re_{name.replace('-', '_')}", "options": {"reynolds": name}}
            for name in bins
        ],
        models="ffno",
        **sizes[scale],
    )


if __name__ == "__main__":
    notice = "This takes up to 45 minutes on two cores. If it is interrupted, the same command continues it."
    _main("breakflow_reynolds", study, {"small": notice})
