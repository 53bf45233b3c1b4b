"""What the flags and marks in a table of results mean."""

from collections.abc import Iterable, Sequence

from jaxbreak.analysis.flags import FLAGS
from jaxbreak.analysis.results import Analysis, Result
from jaxbreak.core.measurement import Pretraining
from jaxbreak.report import caveats


def legend(analyses: Sequence[Analysis]) -> list[str]:
    """Explain the flags and marks of these results, and name pretrained weights."""
    rows = [
        (a.label, row) for a in analyses for row in [*a.results, *a.front, *a.verdicts]
    ]
    lines = []
    if any(row.allocation == "power_law" for _, row in rows):
        lines.append(
            "†: the amount of data was extrapolated from the smaller budgets by a "
            "power law; the model was really trained."
        )
    lines += flags(row for _, row in rows)
    if any(row.n_star_end_to_end is not None for _, row in rows):
        lines.append(
            "end to end: N* if the solver also pays for start-up, meshing and "
            "sampling in every run."
        )
    lines += [
        f"{row.model} on {label} at {row.budget_s:g} s: products in {row.precision}."
        for label, row in rows
        if row.precision != "float32" and "external" not in row.flags
    ]
    for analysis in analyses:
        lines += caveats.on_seeds(analysis.comparison)
        for model in analysis.models:
            start = analysis.comparison.runs[model][0].training.pretraining
            if start and start.checkpoint:
                lines.append(f"{model} on {analysis.label}: {pretraining(start)}.")
    return list(dict.fromkeys(lines))


def flags(results: Iterable[Result]) -> list[str]:
    raised = {flag for result in results for flag in result.flags}
    return [f"{name}: {flag}." for name, flag in FLAGS.items() if name in raised]


def pretraining(account: Pretraining) -> str:
    """Which of a checkpoint's tensors a foundation model took."""
    replaced = ", ".join(account.replaced) or "none"
    return (
        f"fine-tuned from {account.checkpoint}; loaded {len(account.loaded):,} tensors "
        f"and replaced {replaced}"
    )
