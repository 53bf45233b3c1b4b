"""The scaling law of each sweep, as a sentence and as a table."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxbreak.analysis import scaling
from jaxbreak.analysis.scaling import ScalingLaw
from jaxbreak.storage.comparison import Comparison


@dataclass(frozen=True)
class Landscape:
    comparison: Comparison
    model: str
    points: np.ndarray
    law: ScalingLaw

    def __str__(self) -> str:
        law = self.law
        return (
            f"{self.comparison.label}, {self.model}: error ≈ {law.floor:.2g} + "
            f"{law.a:.2g} N^−{law.alpha:.2f} + {law.d:.2g} C^−{law.beta:.2f} "
            f"(R² = {law.r_squared:.2f} on {law.points} runs, which scatter by "
            f"{law.scatter:.2f}×)."
        )


def landscapes(comparisons: Sequence[Comparison]) -> tuple[list[Landscape], list[str]]:
    """The laws that could be fitted, and why the others could not."""
    fitted, refusals = [], []
    for comparison in comparisons:
        for model, runs in comparison.runs.items():
            if not runs:
                continue
            points = scaling.sweep_points(runs, comparison.given_frames)
            try:
                fitted.append(
                    Landscape(comparison, model, points, scaling.fit(*points.T))
                )
            except scaling.TooFewPoints as reason:
                refusals.append(
                    f"No scaling law for {comparison.label}, {model}: {reason}."
                )
    return fitted, refusals


def frame(fitted: Sequence[Landscape]) -> pd.DataFrame:
    """Each law's parameters, with its optimal data and error at the study's budgets."""
    rows = []
    for landscape in fitted:
        comparison, model, law = landscape.comparison, landscape.model, landscape.law
        generation_s = comparison.generation.seconds
        about = comparison.problem, comparison.variant, model, *dataclasses.astuple(law)
        for budget in sorted({run.training.budget_s for run in comparison.runs[model]}):
            n_train = law.frontier(budget, generation_s)
            error = float(law.error(n_train, budget - n_train * generation_s))
            rows.append((*about, budget, n_train, error))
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
