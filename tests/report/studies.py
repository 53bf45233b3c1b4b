"""Synthetic studies for the report's tests."""

import math

import numpy as np

from jaxbreak.core.layout import Layout
from jaxbreak.report.figures.style import BUILT_IN
from jaxbreak.storage.manifest import Evidence
from tests.helpers import FRAMES, comparison, run

PAPER = {"fine": (0.01, 6.0), "unstable": (math.inf, 2.0)}
TUNED = {"clever": (0.05, 0.5), "crude": (0.5, 0.1)}


def hidden_winner():
    """The most accurate run never pays. A faster one does, after 100 / 0.4 solves."""
    return [
        run(0.06, 1.0, configuration="wide", options={"width": 64}),
        run(0.07, 0.1, configuration="narrow", options={"width": 8}),
    ]


def searched(runs, error=0.1):
    """A search for this error, whose runs all chose the same settings."""
    chosen = [one.model_copy(update={"choice": "gp, grid=8"}) for one in runs]
    asked = {
        "net": Evidence(error=error, solves=None, families=(), minutes_to_decide=0)
    }
    return comparison(chosen, PAPER, TUNED, evidence=asked)


def crowded(
    problem="pde",
    seed=0,
    models=BUILT_IN[:8],
    budgets=(1000, 2000, 4000, 8000),
    side=None,
):
    """Models of scattered accuracy and cost, on 1D fields or square ones."""
    random = np.random.default_rng(seed)
    true = random.normal(size=(3, side, side) if side else (3, 16)).cumsum(axis=1)

    def spread(error):
        return error * random.lognormal(0, 0.4, 12)

    def runs(error, cost):
        blurred = true + random.normal(0, 0.3, true.shape)
        return tuple(
            run(spread(error * (1000 / b) ** 0.6), cost, budget_s=b, snapshot=blurred)
            for b in budgets
        )

    paper = {f"n{n}": (spread(50 / n**2), n / 26) for n in (16, 32, 64, 128)}
    tuned = {f"n{n}_dt0.1_rk4": (spread(30 / n**2), n / 150) for n in (12, 24, 48, 96)}
    trained = {
        model: runs(10 ** random.uniform(-2, -0.5), 10 ** random.uniform(-1.7, 0.3))
        for model in models
    }
    layout = Layout(FRAMES, ("u",), true.shape[1:])
    return comparison(
        trained, paper, tuned, problem=problem, snapshot=true, layout=layout
    )
