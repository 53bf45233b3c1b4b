"""Check an export against its model, and write it with a description beside it."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxbreak.core.errors import InputError, blame
from jaxbreak.core.layout import FRAMES, POINTS, Arrays
from jaxbreak.storage import records
from jaxbreak.storage.files import write_atomically
from jaxbreak.storage.saved import Origin
from jaxbreak.surrogates import known_answers
from jaxbreak.surrogates.prediction import Prediction
from jaxbreak.timing import devices
from jaxbreak.timing.resident import resident
from jaxbreak.trained.arguments import Shapes
from jaxbreak.trained.formats import FORMATS

_TOLERANCE = 1e-5


def write(
    path: Path,
    prediction: Prediction,
    shapes: Shapes,
    record: records.ModelRecord,
    origin: Origin | None,
) -> None:
    """Export a prediction, whose inputs have these shapes for one sample."""
    if (kind := FORMATS.get(path.suffix)) is None:
        raise InputError(
            f"{path}: name a .stablehlo file, which runs in JAX, or a .vmfb file, "
            "which IREE runs without Python; there is no export to ONNX"
        )

    def positional(*arrays: jax.Array) -> jax.Array:
        return prediction(dict(zip(shapes, arrays, strict=True)))

    content = kind.make(positional, list(shapes.values()))
    inputs = _examples(prediction, shapes)
    with blame("running the exported model"):
        found = np.asarray(kind.load(content)(*inputs.values()))
    described = {
        "runs_on": kind.needs,
        **_described(prediction, shapes, found.shape[1:], record, origin),
        "difference_from_model": _difference(found, prediction, inputs),
    }
    write_atomically(path, content)
    write_atomically(description_of(path), json.dumps(described, indent=1) + "\n")


def description_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _examples(prediction: Prediction, shapes: Shapes) -> Arrays:
    """Noise of the training data's sizes, repeated along time to fill these shapes."""
    noise = known_answers.inputs_of(prediction.surrogate)
    if prediction.surrogate.layout.mesh and POINTS in noise:
        noise[POINTS] = noise[POINTS].mT
    return {
        name: np.stack([np.resize(sample, shape) for sample in noise[name]])
        for name, shape in shapes.items()
    }


def _difference(found: np.ndarray, prediction: Prediction, inputs: Arrays) -> float:
    """The largest relative difference from the model, if rounding can explain it.

    Each channel of each frame may differ by 10⁻⁵. An unstable model amplifies rounding,
    so it may also differ by ten times what the model itself does when its inputs' last
    bits change.
    """
    model = resident(prediction, inputs, prediction.surrogate.wrapper.values)
    random, layout = np.random.default_rng(0), prediction.surrogate.layout
    nudged = {
        name: x * random.normal(1, 1e-6 * (name != layout.mask), x.shape).astype("f4")
        for name, x in inputs.items()
    }
    expected, other = model(inputs), model(nudged)
    is_known = np.isfinite(expected) & np.isfinite(other)
    grid = range(-len(layout.grid) * (not layout.is_quantity), 0)

    def norms(x: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(x, dtype=float).sum((0, *grid), where=is_known))

    with np.errstate(invalid="ignore", over="ignore"):
        miss, size = norms(found - expected), norms(expected)
        allowed = np.maximum(_TOLERANCE * size, 10 * norms(other - expected))
    worst = float(np.max(miss / np.where(size > 0, size, 1)))
    is_series = FRAMES in inputs and prediction.last != "next"
    if not is_known[:, inputs[FRAMES].shape[1] if is_series else 0 :].any():
        raise InputError("this model gives NaN, so its export cannot be checked")
    if not (miss <= allowed).all():
        raise InputError(
            f"the export differs from the model by {worst:.2g}, so it was not kept; "
            "try the other format"
        )
    return worst


def _described(
    prediction: Prediction,
    shapes: Shapes,
    result: tuple[int, ...],
    record: records.ModelRecord,
    origin: Origin | None,
) -> dict[str, Any]:
    layout, training = record.layout, record.training
    gives = "the next frame" if prediction.last == "next" else "all frames from frame 0"
    # A study's curve is of a few samples only, and `origin` has its measured errors.
    validation = (
        training.curve[-1].validation if training.curve and not origin else None
    )
    stated = origin.interval if origin else None
    time = {
        "unit": "One frame is one interval of the training data.",
        "interval": layout.times[1] - layout.times[0] if layout.times[1:] else stated,
        "frames_in_training": layout.frames,
    }
    return {
        "inputs": [{"name": n, "shape": ["batch", *s]} for n, s in shapes.items()],
        "output": {
            "is": "the solution" if layout.is_steady else gives,
            "shape": ["batch", *result],
            "channels": layout.channels,
        },
        "controls": layout.controls,
        "mask": f"{layout.mask} is 1 at points with values, and 0 on land or padding"
        if layout.mask
        else None,
        "values": "float32, in the units of the training data",
        "time": None if layout.is_steady else time,
        "validation_error": validation if np.isfinite(validation or 0) else None,
        "study": origin and origin.model_dump(mode="json", exclude={"interval"}),
        "model": {
            "name": record.model,
            "settings": training.model_dump(mode="json", include={"options", "form"}),
            "parameters": training.parameters,
            "training_samples": training.n_train,
            "training_s": training.train_s,
            "pretrained": training.pretraining and training.pretraining.checkpoint,
        },
        "versions": devices.versions(),
    }
