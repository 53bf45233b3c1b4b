"""Which figures a study has, and their files."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib.style
from matplotlib.figure import Figure

from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import (
    cheapest,
    crossing,
    fields,
    ladders,
    landscape,
    robustness,
    rollout,
    style,
    trends,
    vorticity,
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
        return {
            name: _picture(figure) for name, figure in draw(manifest, analyses, laws)
        }


def draw(
    manifest: Manifest, analyses: Sequence[Analysis], laws: Sequence[Landscape]
) -> Iterator[tuple[str, Figure]]:
    trained = [analysis for analysis in analyses if analysis.results]
    models = list(
        dict.fromkeys(model for analysis in trained for model in analysis.models)
    )
    looks = style.looks(
        models, {label: entry["name"] for label, entry in manifest.declared("models")}
    )
    yield "cheapest", cheapest.figure(analyses, looks)
    yield "work_precision", ladders.work_precision(analyses, looks)
    if trained:
        for name, cases in zip(
            ("budget", "budget_worst"), trends.case_groups(looks), strict=False
        ):
            yield name, trends.budget(trained, looks, cases)
        yield "rollout", rollout.figure(trained, looks)
        yield "robustness", robustness.figure(trained, looks)
        yield "crossing", crossing.figure(trained, looks)
    if len(trained) > 1:
        yield "problems", trends.problems(trained, looks, manifest.axis)
        yield "difficulty", trends.difficulty(trained, looks, manifest.axis)
    yield "savings", ladders.savings(analyses)
    if laws:
        yield "landscape", landscape.figure(laws)
    yield "fields", fields.figure(analyses, looks)
    if flow := vorticity.figure([analysis.comparison for analysis in analyses]):
        yield "vorticity", flow


def _picture(figure: Figure) -> Picture:
    figure.savefig(
        png := io.BytesIO(), format="png", dpi=130, pil_kwargs={"compress_level": 3}
    )
    figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return Picture(png.getvalue(), pdf.getvalue(), figure.get_figwidth())
