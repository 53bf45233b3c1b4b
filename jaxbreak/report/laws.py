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
    """A model's sweep, as rows of (N, C, error), and the law fitted to it."""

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
            if not runs or runs[0].training.external:
                continue
            points = scaling.sweep_points(runs, comparison.given_frames)
            try:
                law = scaling.fit(*points.T)
            except scaling.TooFewPoints as reason:
                sweep = f"{comparison.label}, {model}"
                refusals.append(f"No scaling law for {sweep}: {reason}.")
            else:
                fitted.append(Landscape(comparison, model, points, law))
    return fitted, refusals


def frame(fitted: Sequence[Landscape]) -> pd.DataFrame:
    """Each law's parameters, with its optimal data and error at the study's budgets."""
    parameters = [field.name for field in dataclasses.fields(ScalingLaw)]
    predictions = ["budget_s", "predicted_n_train", "predicted_nrmse"]
    columns = ["problem", "variant", "model", *parameters, *predictions]
    rows = []
    for landscape in fitted:
        comparison = landscape.comparison
        law = landscape.law
        generation_s = comparison.generation.seconds
        sweep = comparison.problem, comparison.variant, landscape.model
        runs = comparison.runs[landscape.model]
        for budget_s in sorted({run.training.budget_s for run in runs}):
            n_train = law.frontier(budget_s, generation_s)
            error = float(law.error(n_train, budget_s - n_train * generation_s))
            rows.append((*sweep, *dataclasses.astuple(law), budget_s, n_train, error))
    return pd.DataFrame(rows, columns=columns)
