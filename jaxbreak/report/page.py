"""`report.html`: one page that holds its own figures.

Users' text is never read as markup.
"""

import base64
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import jinja2
import pandas as pd

from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.results import Analysis
from jaxbreak.experiments.paper import published
from jaxbreak.report import (
    channels,
    columns,
    legend,
    numbers,
    rungs,
    surrogates,
    tables,
)
from jaxbreak.report.figures import Picture
from jaxbreak.report.inversions import Section
from jaxbreak.report.search import Conclusion
from jaxbreak.storage.comparison import Comparison
from jaxbreak.storage.manifest import Manifest

_OPEN = 6  # with more pairs of problem and model than this, their details are folded


class Remarks(NamedTuple):
    """The sentences of a report.

    Attributes:
        answers: For each problem, its label, a short verdict and the reason.
        unfitted: For each sweep without a scaling law, the reason.
    """

    answers: list[tuple[str, str, str]]
    warnings: list[str]
    legend: list[str]
    laws: list[str]
    unfitted: list[str]
    inversions: Sequence[Section] = ()
    searches: Sequence[Conclusion] = ()


def render(
    manifest: Manifest,
    analyses: Sequence[Analysis],
    beside_paper: Sequence[pd.DataFrame | None],
    pictures: Mapping[str, Picture],
    remarks: Remarks,
    files: Collection[str] = (),
) -> str:
    loader = jinja2.PackageLoader("jaxbreak", "report")
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    rows = [row for one in analyses for row in [*one.results, *one.front]]
    names = {label: entry["name"] for label, entry in manifest.declared("models")}
    trained = [one for one in analyses if one.models]
    return environment.get_template("page.html").render(
        manifest=manifest,
        pictures=pictures,
        is_short=sum(len(one.models) for one in analyses) <= _OPEN,
        errors=list(dict.fromkeys(one.comparison.error for one in analyses)),
        example=_example(analyses),
        reduced=any(
            r.precision != "float32" and "external" not in r.flags for r in rows
        ),
        unsearched=[one.label for one in analyses if not one.comparison.searched],
        searched=any(one.comparison.searched for one in analyses),
        descriptions=[
            (one.label, [surrogates.describe(one, m, names) for m in one.models])
            for one in trained
        ],
        summaries=[(a.label, _summaries(a), legend.legend([a])) for a in trained],
        published=[
            published.table(one.label, frame)
            for one, frame in zip(analyses, beside_paper, strict=True)
            if frame is not None
        ],
        credit=published.CREDIT,
        problems=[
            (one.label, _facts(one.comparison), tables.rungs(one, detailed=True))
            for one in analyses
        ],
        columns={name: one for name, one in columns.FILES.items() if name in files},
        uncharged=_uncharged(analyses),
        **remarks._asdict(),
    )


def _example(analyses: Sequence[Analysis]) -> tuple[str, str] | None:
    """A rung's name and what it stands for, if any solver is a built-in one."""
    for analysis in analyses:
        name = analysis.comparison.reference.name
        if words := rungs.settings(analysis.comparison, name):
            return name, words
    return None


def _summaries(analysis: Analysis) -> list[tables.Table]:
    by_budget = tables.summary(analysis)
    return [*by_budget, *tables.front(analysis), *channels.table(analysis)]


def _uncharged(analyses: Sequence[Analysis]) -> dict[str, str]:
    spent: Counter[str] = Counter()
    for analysis in analyses:
        spent.update(analysis.uncharged_s())
    spent["total"] = spent.total()
    return {purpose: numbers.duration(seconds) for purpose, seconds in spent.items()}


def _facts(comparison: Comparison) -> dict[str, str]:
    floor = reference_error(comparison, "avg")
    refined = "not measured" if floor is None else numbers.error(floor)
    tried = {one.rung for one in comparison.screened}
    tried |= {rung.name for rung in comparison.rungs} - set(comparison.paper)
    search = f"{len(tried):,} settings tried" if comparison.searched else "none"
    rounds = f"{len(comparison.pace)} rounds" if comparison.pace else "no"
    return comparison.facts | {
        "given frames": str(comparison.given_frames),
        "error": comparison.error,
        "test trajectories": f"{len(comparison.reference.test.squared_error):,}",
        "cost of a training trajectory": numbers.duration(
            comparison.generation.seconds
        ),
        "reference against a refined run": refined,
        "search for cheap rungs": search,
        "timed in turns": rounds,
    }
