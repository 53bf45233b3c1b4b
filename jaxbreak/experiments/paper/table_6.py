"""FFNO on 1D Kuramoto-Sivashinsky, trained by steps and scored as its authors do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbreak.core import metrics
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, FRAMES, Scale, Split
from jaxbreak.core.measurement import CurvePoint, Errors
from jaxbreak.experiments.paper import published
from jaxbreak.report import tables, terminal
from jaxbreak.solvers import registry as problems
from jaxbreak.solvers.problem import Problem
from jaxbreak.solvers.source import Source
from jaxbreak.storage.files import write_atomically, writing
from jaxbreak.storage.identity import digest
from jaxbreak.surrogates import registry as models
from jaxbreak.surrogates.spec import ModelSpec
from jaxbreak.surrogates.surrogate import Surrogate, SurrogateMethod
from jaxbreak.training import by_steps
from jaxbreak.training.checkpoint import Snapshots

# The authors' script reads at most 20,000, and the paper tests on 1,000.
_TRAJECTORIES: dict[Scale, dict[Split, int]] = {
    "smoke": {"train": 8, "validation": 4, "test": 4},
    "small": {"train": 1_000, "validation": 32, "test": 100},
    "paper": {"train": 20_000, "validation": 100, "test": 1_000},
}
_BUDGET_S = 1_000


@dataclass(frozen=True)
class Replication:
    """One training run. Runs with other settings may share its folder and its data."""

    folder: Path
    scale: Scale
    steps: int
    seed: int

    @cached_property
    def problem(self) -> Problem:
        return problems.resolve("ks_1d", self.scale, {})

    @cached_property
    def spec(self) -> ModelSpec:
        return models.resolve("ffno", self.scale, self.problem.layout, {}, {})

    def run(self, every: int, say: Callable[[str], None]) -> str:
        """Train, or continue to, and return the table of errors."""
        given, key = (
            self.spec.recipe.history,
            digest(self.scale, self.spec.training_key),
        )
        own = self.folder / f"{self.steps}-steps-seed-{self.seed}-{key}"
        with writing(own):
            own.mkdir(parents=True, exist_ok=True)
        say("Solving the trajectories that are not stored yet.")
        train, validation, test = map(self.data, _TRAJECTORIES[self.scale])

        def validate(surrogate: Surrogate) -> float:
            errors = rolled_out(surrogate, validation.read(FIELDS), given)
            return metrics.overall(errors, "avg", given)

        def log(point: CurvePoint) -> None:
            say(
                f"step {point.steps:,} of {self.steps:,}: loss {point.loss:.4g}, "
                f"validation nRMSE {point.validation:.4g}"
            )

        snapshots = Snapshots(own / "snapshots")
        say(f"Training from step {snapshots.latest() or 0:,}, in {own}.")
        surrogate, curve = by_steps.train(
            *(self.spec.build(self.seed), self.spec.recipe, train, self.steps),
            every=every,
            snapshots=snapshots,
            validate=validate,
            log=log,
            seed=self.seed,
            given_frames=given,
        )
        errors = scores(surrogate, test.read(FIELDS), given)
        points = pd.DataFrame([point.model_dump() for point in curve])
        write_atomically(own / "curve.csv", tables.csv(points))
        write_atomically(own / "errors.csv", tables.csv(errors))
        return self.text(errors, own)

    def data(self, split: Split) -> Dataset:
        reference = self.problem.ladder().reference
        key = self.problem.identity(reference).digest
        stored = Source(self.problem, reference, 0, key).fill(
            self.folder / "data" / key / split, split, _TRAJECTORIES[self.scale][split]
        )
        return InMemory({FIELDS: stored.read(FIELDS)})

    def text(self, errors: pd.DataFrame, own: Path) -> str:
        rows = [
            [name, f"{errors.mean()[name]:.4g}", f"{errors.sem()[name]:.1g}"]
            for name in errors.columns
        ]
        notes = ["Each way of scoring is applied to the model that was trained here."]
        if self.scale != "paper":
            notes.append("Only --scale paper can be compared with Table 6.")
        else:
            error = published.average_error("ks_1d", "ffno", _BUDGET_S)
            rows.append([f"Table 6, at {_BUDGET_S:,} s", f"{error:g}", "–"])
            notes.append(published.CREDIT)
        table = tables.Table(
            f"FFNO after {self.steps:,} steps, on {len(errors):,} test trajectories",
            ["Error", "Average", "Standard error"],
            rows,
        )
        return terminal.Text([table], notes, [f"Errors and curve: {own}"]).plain()


def rolled_out(surrogate: Surrogate, true: np.ndarray, given: int) -> Errors:
    """The errors of a rollout from the first `given` of these frames."""
    predicted = SurrogateMethod(surrogate)({FRAMES: true[:, :given]})[FIELDS]
    return metrics.compare([(predicted[:, : true.shape[1]], true)])


def scores(surrogate: Surrogate, true: np.ndarray, given: int) -> pd.DataFrame:
    """Each trajectory's error by our protocol, and by the two of the authors' script.

    The authors do not store the initial state, so their rollout starts a frame later.
    """
    ours, theirs = (rolled_out(surrogate, true[:, first:], given) for first in (0, 1))
    by_frame = np.sqrt(theirs.squared_error / theirs.squared_norm)[:, given:]
    return pd.DataFrame(
        {
            "By our protocol": metrics.per_trajectory(ours, given),
            "As the authors score a whole rollout": metrics.per_trajectory(
                theirs, given
            ),
            "As they average over frames": by_frame.mean(axis=1),
        }
    )
