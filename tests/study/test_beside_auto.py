"""Other models in a study with `auto` are refined and named as they are without it."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import search
from jaxbreak.solvers.ladder import Rung
from jaxbreak.storage.manifest import Evidence, Family
from jaxbreak.study.plan import ladder
from tests.helpers import comparison, run

OPEN = Evidence(
    error=0.1,
    solves=1e6,
    families=(Family(name="gp", standing="open"),),
    minutes_to_decide=5,
)
RUNGS = {"fine": (0.01, 6.0), "crude": (0.5, 0.1)}


def analysis(model, **training):
    runs = {"auto": [], model: [run(0.05, 0.01, **training)]}
    return Analysis(comparison(runs, RUNGS, evidence={"auto": OPEN}))


@pytest.mark.parametrize(("model", "names"), [("auto", []), ("fno", ["between"])])
def test_the_end_of_the_minutes_stops_refinement_for_the_search_alone(model, names):
    rungs = SimpleNamespace(
        rung=lambda name: Rung(name, None), between=lambda *_: [Rung("between", None)]
    )
    ledger = SimpleNamespace(
        setup=SimpleNamespace(ladder=rungs, study=SimpleNamespace(target_error=0.1)),
        search=SimpleNamespace(result=lambda: SimpleNamespace(tuned=())),
    )
    found = ladder._next_rungs(ledger, analysis(model), None, is_late=True)
    assert [rung.name for rung in found] == names


@pytest.mark.parametrize("training", [{}, {"checkpoint": ""}])
def test_another_model_that_wins_is_named_even_without_weights(training, monkeypatch):
    monkeypatch.setattr(search, "load_line", lambda *_: "")
    (answer,) = search.answers(analysis("fno", **training), Path("out"))
    assert answer.outcome == "surrogate"
    assert answer.verdict.startswith("Cheapest: fno on 2 samples (")
