from pathlib import Path

import pandas as pd
import pytest

from jaxbreak.analysis.allocation import affordable, power_law


def test_the_power_law_passes_through_exact_optima():
    assert power_law([1, 4, 16], [10, 20, 40], 256) == pytest.approx(160)


def test_the_exponent_stays_between_0_and_1():
    assert power_law([1, 4], [1, 64], 16) == pytest.approx(8 * 8)
    assert power_law([1, 4], [64, 1], 16) == pytest.approx(8)


@pytest.mark.parametrize(
    "problem", ["navier_stokes", "kuramoto_sivashinsky", "gray_scott"]
)
def test_the_power_law_gives_the_papers_data_shares_for_ffno(problem):
    """The shares are those of Tables 2 to 4 of arXiv:2605.15399.

    C_gen cancels, so data is counted in seconds.
    """
    table = pd.read_csv(
        Path(__file__).parents[1] / "data" / "ffno_data_shares.csv"
    ).query("problem == @problem")
    swept, larger = table.query("budget_s <= 8000"), table.query("budget_s > 8000")
    shares = [
        power_law(swept.budget_s, swept.budget_s * swept.data_percent, b) / b
        for b in larger.budget_s
    ]
    assert len(shares) == 3
    assert shares == pytest.approx(larger.data_percent.tolist(), abs=0.015)


@pytest.mark.parametrize(
    ("wanted", "step_s", "limit", "expected"),
    [
        (30.2, 1, 1000, 30),
        (500, 1, 1000, 45),
        (500, 30, 1000, 35),
        (500, 1, 7, 7),
        (0.1, 1, 1000, 1),
    ],
)
def test_data_leaves_a_tenth_of_the_budget_and_a_step_for_training(
    wanted, step_s, limit, expected
):
    assert (
        affordable(wanted, budget=100, generation_s=2, step_s=step_s, limit=limit)
        == expected
    )
