"""A model that was trained elsewhere: a Python function, or a file of predictions."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PositiveFloat, model_validator

from jaxbreak.core import plugins
from jaxbreak.core.docstrings import with_inherited_arguments
from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Training
from jaxbreak.core.prices import Priced
from jaxbreak.surrogates.form import RungName


@with_inherited_arguments
class ExternalModel(Priced):
    """A surrogate that was trained elsewhere. It goes in a study's `models`.

    It also takes the arguments of `Priced`.

    Args:
        budget_s: The seconds that its data and its training cost together.
        predict: A `TrainedModel`, or a function of a dict of float32 NumPy batches:
            `"frames"`, the given frames, and each input by name. It returns
            `[sample, frame, channel, *grid]` with frame 0, or
            `[sample, channel, *grid]` on a steady problem. A single channel needs no
            axis.
        predictions: In place of `predict`, a file with that array for the test samples.
        inference_s: With `predictions`, the seconds that each one took.
        mesh: On a mesh problem, the rung whose mesh it answers on and pays for; by
            default the reference.
        name: Its name in the report; by default that of the function or the file.
    """

    budget_s: PositiveFloat
    predict: plugins.Plugin = None
    predictions: plugins.Located | None = None
    inference_s: PositiveFloat | None = None
    name: str | None = None
    mesh: RungName | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.predict is None) == (self.predictions is None):
            raise InputError("predict, predictions: give one of the two")
        if self.predictions and not self.inference_s:
            raise InputError("inference_s: give the seconds that each prediction took")
        if self.predict is not None and self.inference_s:
            raise InputError("inference_s: leave it out, since `predict` is timed")
        if self.predict is not None and not callable(self.predict):
            raise InputError(f"predict: should be a function, not {self.predict!r}")
        return self

    @property
    def label(self) -> str:
        return label_of(self.name, self.predict, self.predictions)

    def training(self, key: str, kind: Literal["compiled", "call", "file"]) -> Training:
        """Its declared budget, as the record of a training that took no steps here."""
        budget_s = self.local_s(self.budget_s)
        return Training(
            budget_s=budget_s,
            data_share=None,
            n_train=0,
            configuration=key,
            options={},
            recipe={},
            seed=0,
            data_s=0,
            train_s=budget_s,
            steps=0,
            parameters=0,
            checkpoint="",
            external=kind,
        )


def label_of(name: Any, predict: Any, predictions: Any) -> str:
    """An external model's label, from settings that need not have been checked."""
    if name or predictions:
        return str(name or Path(str(predictions)).stem)
    return plugins.label_of("" if predict is None else predict, otherwise="external")
