"""A model as users hold it, with random weights in place of training."""

import jax
import numpy as np

from jaxbreak.core.measurement import Training
from jaxbreak.storage import records
from jaxbreak.surrogates.form import AS_STORED
from jaxbreak.trained.model import TrainedModel, checked_spec


def untrained(name, layout, form=AS_STORED, problem=None, **recipe):
    spec = checked_spec(name, "smoke", layout, {}, recipe, form, problem)
    surrogate, random = spec.build(0), np.random.default_rng(0)
    params = jax.tree.map(  # some layers start at zero
        lambda x: np.asarray(x) + random.normal(0, 0.02, x.shape).astype(x.dtype),
        surrogate.weights.params,
    )
    counts = "budget_s data_share n_train seed data_s train_s steps parameters"
    training = Training(
        **dict.fromkeys(counts.split(), 0),
        configuration="",
        checkpoint="",
        options={},
        recipe=spec.recipe.model_dump(),
        form=spec.form.given,
    )
    record = records.ModelRecord(training=training, model=str(name), layout=layout)
    return TrainedModel(0, 0, surrogate.replace(params=jax.device_put(params)), record)
