"""The paper's budgets and numbers of trajectories."""

from typing import Any

from jaxbreak.core.layout import Scale

#: For the periodic problems. The paper's optimal data shares range from 1% to 20%.
PAPER = {
    "budgets": [1000, 2000, 4000, 8000],
    "larger_budgets": [16_000, 32_000, 64_000],
    "data_shares": [0.01, 0.03, 0.1, 0.3],
    "test_trajectories": 1000,
    "validation_trajectories": 100,
}
BREAKFLOW: dict[Scale, dict[str, Any]] = {
    "smoke": {
        "budgets": [1],
        "data_shares": [0.2],
        "test_trajectories": 2,
        "validation_trajectories": 1,
    },
    "small": {
        "budgets": [100],
        "data_shares": [0.6],
        "test_trajectories": 6,
        "validation_trajectories": 2,
    },
    "paper": {
        "budgets": [160_000, 250_000],
        "larger_budgets": [330_000, 420_000],
        "data_shares": [0.3, 0.6, 0.9],
        "test_trajectories": 50,
        "validation_trajectories": 10,
    },
}
