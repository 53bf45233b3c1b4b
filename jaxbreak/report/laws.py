"""The scaling law of each sweep, as a sentence and as a table."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxbreak.analysis import scaling
from jaxbreak.analysis.scaling import ScalingLaw
from jaxbreak.storage.records import Race


@dataclass(frozen=True)
class Landscape:
    race: Race
    model: str
    points: np.ndarray
    law: ScalingLaw

    def __str__(self) -> str:
        law = self.law
        return (
            f"{self.race.label}, {self.model}: error ≈ {law.floor:.2g} + {law.a:.2g} "
            f"N^−{law.alpha:.2f} + {law.d:.2g} C^−{law.beta:.2f} (R² = "
            f"{law.r_squared:.2f} on {law.points} runs, which scatter by "
            f"{law.scatter:.2f}×)."
        )


def landscapes(races: Sequence[Race]) -> tuple[list[Landscape], list[str]]:
    """The laws that could be fitted, and why the others could not."""
    fitted, refusals = [], []
    for race in races:
        for model, runs in race.runs.items():
            points = scaling.sweep_points(runs, race.given_frames)
            try:
                fitted.append(Landscape(race, model, points, scaling.fit(*points.T)))
            except scaling.TooFewPoints as reason:
                refusals.append(f"No scaling law for {race.label}, {model}: {reason}.")
    return fitted, refusals


def frame(fitted: Sequence[Landscape]) -> pd.DataFrame:
    """Each law's parameters, with its budget-optimal data and error at the study's
    budgets.
    """
    rows = []
    for landscape in fitted:
        race, law = landscape.race, landscape.law
        for budget in sorted({run.budget_s for run in race.runs[landscape.model]}):
            n = law.frontier(budget, race.generation.seconds)
            error = float(law.error(n, budget - n * race.generation.seconds))
            rows.append(
                (
                    race.problem,
                    race.variant,
                    landscape.model,
                    *dataclasses.astuple(law),
                    budget,
                    n,
                    error,
                )
            )
    law_columns = [field.name for field in dataclasses.fields(ScalingLaw)]
    columns = [
        "problem",
        "variant",
        "model",
        *law_columns,
        "budget_s",
        "predicted_n_train",
        "predicted_nrmse",
    ]
    return pd.DataFrame(rows, columns=columns)
