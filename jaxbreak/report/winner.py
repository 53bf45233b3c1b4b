"""Which trained model a run folder recommends."""

from pathlib import Path

from jaxbreak.analysis.results import Analysis
from jaxbreak.core.errors import InputError
from jaxbreak.report import search, verdicts
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder


def of_verdict(folder: Path) -> tuple[str, str]:
    """The problem and weights of the model that a search chose, or a verdict names."""
    analyses = [Analysis(one) for one in formats.comparisons(RunFolder(folder))]
    if not any(analysis.models for analysis in analyses):
        raise InputError(
            f"no model was trained in {folder}; train one by `jaxbreak run` on a study "
            "that names its `models` and `budgets`"
        )
    trained = {}
    for analysis in analyses:
        answers = search.answers(analysis, folder)
        best = answers[0].best if answers else verdicts.winner(analysis)
        if best and best.checkpoint:
            trained[analysis.label] = best.checkpoint
    if len({*trained.values()}) == 1:
        return next(iter(trained.items()))
    if trained:
        listed = ", ".join(f"{key} for {label}" for label, key in trained.items())
        raise InputError(f"{folder} has several verdicts; give --checkpoint {listed}")
    raise InputError(
        f"no model that was trained in {folder} pays off; to export one all the same, "
        "give a --checkpoint from its results.csv"
    )
