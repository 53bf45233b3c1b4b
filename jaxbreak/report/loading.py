"""The line of Python that loads a trained model, for a reader to paste."""

from pathlib import Path

from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder


def load_line(folder: Path, checkpoint: str) -> str | None:
    """Return the call of `load_model` for a checkpoint of a run folder.

    It names a user's own network or problem, which `load_model` never imports unasked.
    A bundle has no weights, and so no such line.
    """
    if folder.is_file():
        return None
    weights = formats.weights(RunFolder(folder), checkpoint)
    arguments = [repr(str(folder)), repr(checkpoint)]
    if ":" in weights.model:
        arguments.append(f"model={weights.model!r}")
    if weights.problem and weights.problem.is_own_code:
        arguments.append(f"problem={weights.problem.declared!r}")
    return f"jaxbreak.load_model({', '.join(arguments)})"
