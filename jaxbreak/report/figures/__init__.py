"""Which figures a study has, and their files."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib.style
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import (
    costs,
    errors,
    fields,
    ladders,
    landscape,
    style,
    trends,
)
from jaxbreak.report.laws import Landscape
from jaxbreak.storage.manifest import Manifest


@dataclass(frozen=True)
class Picture:
    png: bytes
    pdf: bytes
    inches: float


def pictures(
    manifest: Manifest, analyses: Sequence[Analysis], laws: Sequence[Landscape]
) -> dict[str, Picture]:
    """The margins are fixed, so a user's own Matplotlib settings are set aside."""
    with matplotlib.style.context(["default", style.RC]):
        drawn = draw(manifest, analyses, laws)
        return {name: _picture(figure) for name, figure in drawn}


def draw(
    manifest: Manifest, analyses: Sequence[Analysis], laws: Sequence[Landscape]
) -> Iterator[tuple[str, Figure]]:
    """The figures that the study has something to show in, by name."""
    trained = [analysis for analysis in analyses if analysis.models]
    models = dict.fromkeys(model for analysis in trained for model in analysis.models)
    names = {label: entry["name"] for label, entry in manifest.declared("models")}
    looks = style.looks(list(models), names)
    yield "cheapest", costs.cheapest(analyses, looks)
    yield "work_precision", ladders.work_precision(analyses, looks)
    if trained:
        groups = trends.case_groups(looks)
        for name, cases in zip(("budget", "budget_worst"), groups, strict=False):
            yield name, trends.budget(trained, looks, cases)
        if rolled_out := [one for one in trained if errors.has_rollout(one)]:
            yield "rollout", errors.rollout(rolled_out, looks)
        yield "robustness", errors.robustness(trained, looks)
        yield "crossing", costs.crossing(trained, looks)
    if len(trained) > 1:
        yield "problems", trends.problems(trained, looks, manifest.axis)
        yield "difficulty", trends.difficulty(trained, looks, manifest.axis)
    yield "savings", ladders.savings(analyses)
    if laws:
        yield "landscape", landscape.figure(laws)
    if with_fields := [a for a in analyses if not a.comparison.layout.is_quantity]:
        yield "fields", fields.figure(with_fields, looks)
    if flow := fields.vorticity([analysis.comparison for analysis in analyses]):
        yield "vorticity", flow


def _picture(figure: Figure) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(png.getvalue(), pdf.getvalue(), figure.get_figwidth())
