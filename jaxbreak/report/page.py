"""`report.html`: one page that holds its own figures.

Users' text is never read as markup.
"""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import pandas as pd

from jaxbreak.analysis.ladders import reference_error
from jaxbreak.analysis.overhead import uncharged
from jaxbreak.report import numbers, published, tables
from jaxbreak.report.figures import Picture
from jaxbreak.report.scored import Scored
from jaxbreak.storage.manifest import Manifest
from jaxbreak.storage.records import Race


def render(
    manifest: Manifest,
    scored: Sequence[Scored],
    comparisons: Sequence[pd.DataFrame | None],
    pictures: Mapping[str, Picture],
    **sentences: Any,
) -> str:
    """`sentences` are those that the terminal shows too, by their names in
    `page.html`.
    """
    races = [s.race for s in scored]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxbreak", "report"), autoescape=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template("page.html").render(
        manifest=manifest,
        reduced=any(row.precision != "float32" for s in scored for row in s.results),
        pictures=pictures,
        summaries=[
            (s.race.label, tables.summary(s.race, s.results, detailed=True))
            for s in scored
            if s.results
        ],
        published=[
            published.table(r, frame)
            for r, frame in zip(races, comparisons, strict=True)
            if frame is not None
        ],
        credit=published.CREDIT,
        problems=[(race.label, _facts(race), tables.front(race)) for race in races],
        uncharged=_uncharged(races),
        **sentences,
    )


def _uncharged(races: Sequence[Race]) -> dict[str, str]:
    spent: Counter[str] = Counter()
    for race in races:
        spent.update(uncharged(race))
    return {
        name: numbers.duration(s)
        for name, s in [*spent.items(), ("total", sum(spent.values()))]
    }


def _facts(race: Race) -> dict[str, str]:
    floor = reference_error(race, "avg")
    return race.facts | {
        "given frames": str(race.given_frames),
        "test trajectories": f"{len(race.calibration.persistence.squared_error):,}",
        "cost of a training trajectory": numbers.duration(race.generation.seconds),
        "reference against a refined run": "not measured"
        if floor is None
        else numbers.error(floor),
    }
