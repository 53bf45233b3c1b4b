"""Which trained model a run folder recommends, and the line that loads it."""

import math
from pathlib import Path

from jaxbreak.analysis.results import Analysis, foremost
from jaxbreak.core.errors import InputError
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder


def checkpoint_of_verdict(folder: Path) -> str:
    """The weights of the model that a run folder's verdict names."""
    trained = {}
    for analysis in map(Analysis, formats.comparisons(RunFolder(folder))):
        headlines = [analysis.headline(model)[1] for model in analysis.models]
        paying = [r for r in headlines if math.isfinite(r.n_star) and r.checkpoint]
        if paying:
            best = paying[foremost([(r.nrmse, r.n_star) for r in paying])]
            trained[analysis.label] = best.checkpoint
    if len(trained) == 1:
        return next(iter(trained.values()))
    if trained:
        listed = ", ".join(f"{key} for {label}" for label, key in trained.items())
        raise InputError(f"{folder} has several verdicts; give --checkpoint {listed}")
    raise InputError(
        f"no model that was trained in {folder} pays off; to export one all the same, "
        "give a --checkpoint from its results.csv"
    )


def load_line(folder: Path, checkpoint: str) -> str:
    """Return the call of `load_model` for a checkpoint of a run folder.

    It names a user's own network or problem, which `load_model` never imports unasked.
    """
    weights = formats.weights(RunFolder(folder), checkpoint)
    arguments = [repr(str(folder)), repr(checkpoint)]
    if ":" in weights.model:
        arguments.append(f"model={weights.model!r}")
    if weights.problem and weights.problem.is_own_code:
        arguments.append(f"problem={weights.problem.declared!r}")
    return f"jaxbreak.load_model({', '.join(arguments)})"
