"""Other models in a study with `auto` are refined and named as they are without it."""

from pathlib import Path

import pytest

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import search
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


@pytest.mark.parametrize(("model", "count"), [("auto", 0), ("fno", 1)])
def test_the_end_of_the_minutes_stops_refinement_for_the_search_alone(model, count):
    measured = analysis(model)
    targets = [("avg", one) for one in measured.reported("avg")]
    assert len(ladder._urgent(measured, targets)) == count


def test_the_results_show_what_the_final_timings_choose():
    runs = [run(0.05, s, configuration=f"net{s}") for s in (0.02, 0.01)]
    runs.append(run(0.2, 0.001, configuration="inaccurate"))
    measured = Analysis(comparison({"auto": runs}, RUNGS, evidence={"auto": OPEN}))
    assert {row.inference_s for row in (*measured.results, *measured.front)} == {0.01}


@pytest.mark.parametrize(
    ("form", "unroll", "data"),
    [
        ({"rung": "crude"}, 4, "short windows of 2 samples"),
        ({"rung": "crude"}, 1, "2 samples"),
        ({}, 4, "2 samples"),
    ],
)
def test_a_hybrid_that_was_trained_on_windows_is_named_so(form, unroll, data):
    (answer,) = search.answers(analysis("fno", form=form, recipe={"unroll": unroll}))
    assert answer.verdict.startswith(f"Cheapest: fno on {data} (")


@pytest.mark.parametrize(
    ("names", "listed"),
    [("a", "a"), ("ab", "a or b"), ("abc", "a, b or c")],
)
def test_open_families_are_listed_as_in_a_sentence(names, listed):
    families = tuple(Family(name=name, standing="open") for name in names)
    evidence = {"auto": OPEN.replace(families=families, is_cut_short=True)}
    measured = comparison({"auto": [run(0.05, 0.01)]}, RUNGS, evidence=evidence)
    (answer,) = search.answers(Analysis(measured))
    assert f"With more minutes, {listed} may prove cheaper." in answer.reasons


@pytest.mark.parametrize("training", [{}, {"checkpoint": ""}])
def test_another_model_that_wins_is_named_even_without_weights(training, monkeypatch):
    monkeypatch.setattr(search, "load_line", lambda *_: "")
    (answer,) = search.answers(analysis("fno", **training), Path("out"))
    assert answer.outcome == "surrogate"
    assert answer.verdict.startswith("Cheapest: fno on 2 samples (")
