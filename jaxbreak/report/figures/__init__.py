"""Which figures a study has, and their files."""

import gc
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

import matplotlib.style
from matplotlib.figure import Figure

from jaxbreak.analysis.inversions import InverseAnalysis
from jaxbreak.analysis.results import Analysis
from jaxbreak.report.figures import (
    costs,
    errors,
    fields,
    font,
    inversions,
    ladders,
    landscape,
    learning,
    speed_up,
    style,
    training,
    trends,
)
from jaxbreak.report.laws import Landscape
from jaxbreak.storage.manifest import Manifest

_Named: TypeAlias = Iterator[tuple[str, Figure | None]]


@dataclass(frozen=True)
class Picture:
    """A figure's files.

    Attributes:
        inches: The figure's width.
        narrow_png: The figure with its panels above one another, for a phone.
    """

    png: bytes
    pdf: bytes
    inches: float
    narrow_png: bytes | None = None


def pictures(
    manifest: Manifest,
    analyses: Sequence[Analysis],
    laws: Sequence[Landscape],
    inverse: Sequence[InverseAnalysis] = (),
) -> dict[str, Picture]:
    """Render all of a study's figures, by name.

    Their margins are fixed, so a user's own Matplotlib settings are ignored.
    """
    with matplotlib.style.context(["default", style.RC]), font.abridged(), _no_gc():
        drawn = draw(manifest, analyses, laws, inverse)
        made = {name: _picture(figure) for name, figure in drawn}
        for name, figure in _leading(analyses, _looks(manifest, analyses), narrow=True):
            if figure:
                made[name] = replace(made[name], narrow_png=_png(figure))
    return made


def draw(
    manifest: Manifest,
    analyses: Sequence[Analysis],
    laws: Sequence[Landscape],
    inverse: Sequence[InverseAnalysis] = (),
) -> Iterator[tuple[str, Figure]]:
    """Draw each figure for which the study has something to show, with its name."""
    looks = _looks(manifest, analyses)
    candidates = itertools.chain(
        [("learning", learning.figure(analyses))],
        _leading(analyses, looks, narrow=False),
        _of_models([one for one in analyses if one.models], looks, manifest.axis),
        _others(analyses, looks, laws),
        inversions.figures(inverse, looks),
    )
    return ((name, figure) for name, figure in candidates if figure)


def _looks(manifest: Manifest, analyses: Sequence[Analysis]) -> style.Looks:
    models = dict.fromkeys(model for one in analyses for model in one.models)
    names = {label: entry["name"] for label, entry in manifest.declared("models")}
    return style.looks(list(models), names)


def _leading(analyses: Sequence[Analysis], looks: style.Looks, narrow: bool) -> _Named:
    yield "work_precision", ladders.work_precision(analyses, looks, narrow)
    yield "speed_up", speed_up.figure(analyses, narrow)


def _of_models(trained: Sequence[Analysis], looks: style.Looks, axis: str) -> _Named:
    yield "training", training.figure(trained, looks)
    yield "cheapest", costs.cheapest(trained, looks)
    yield "crossing", costs.crossing(trained, looks)
    along = {}
    if swept := [one for one in trained if len(trends.budgets(one)) > 1]:
        groups = trends.case_groups(looks)
        for name, cases in zip(("budget", "budget_worst"), groups, strict=False):
            along[name] = trends.budget(swept, looks, cases)
    if len(trained) > 1:
        along["problems"] = trends.problems(trained, looks, axis)
        if swept:
            along["difficulty"] = trends.difficulty(trained, looks, axis)
    for name, trend in along.items():
        yield name, trend.of_speed_up()
        yield f"{name}_n_star", trend.of_n_star()
    if rolled_out := list(filter(errors.has_rollout, trained)):
        yield "rollout", errors.rollout(rolled_out, looks)
    if spread := list(filter(errors.has_spread, trained)):
        yield "robustness", errors.robustness(spread, looks)


def _others(
    analyses: Sequence[Analysis], looks: style.Looks, laws: Sequence[Landscape]
) -> _Named:
    if with_rungs := [one for one in analyses if one.comparison.rungs]:
        yield "savings", ladders.savings(with_rungs)
    if laws:
        yield "landscape", landscape.figure(laws)
    if with_fields := [a for a in analyses if not a.comparison.layout.is_quantity]:
        yield "fields", fields.figure(with_fields, looks)
    yield "vorticity", fields.vorticity([analysis.comparison for analysis in analyses])


@contextmanager
def _no_gc() -> Iterator[None]:
    """Without collecting garbage, which would search each figure many times over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _picture(figure: Figure) -> Picture:
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(_png(figure), pdf.getvalue(), figure.get_figwidth())


def _png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return png.getvalue()
