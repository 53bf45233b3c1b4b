"""What the terminal, the page and the advice say, and what they must not claim."""

import pandas as pd
import pytest
from matplotlib.text import Text

from jaxbreak import advise, compute, write_report
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO
from jaxbreak.report import caveats, figures, tables
from jaxbreak.report.verdicts import answer, verdict
from jaxbreak.storage.records import Failure
from tests.helpers import comparison, run, timing, write_folder
from tests.report.studies import PAPER, TUNED, hidden_winner

pytestmark = pytest.mark.filterwarnings("error")


def test_a_slightly_worse_and_much_faster_configuration_is_not_hidden(tmp_path):
    wide, narrow = (one.training.checkpoint for one in hidden_winner())
    write_folder(tmp_path, comparison(hidden_winner(), PAPER, TUNED))
    report = write_report(tmp_path)

    results = pd.read_csv(tmp_path / "results.csv")
    front = pd.read_csv(tmp_path / "front.csv")
    assert list(front.columns) == list(results.columns)
    assert set(results.checkpoint) == {wide}
    tuned = front.query("ladder == 'tuned' and case == 'avg'")
    n_star = dict(zip(tuned.checkpoint, tuned.n_star, strict=True))
    assert n_star == {wide: float("inf"), narrow: 250}

    (sentence,) = report.verdicts
    assert "(width=8, 2 trajectories; see verdicts.csv)" in sentence
    assert "pays off against a tuned solver after 250 solves" in sentence
    page = report.page.read_text(encoding="utf-8")
    assert "net pays off after 250 solves, at an error of 0.07." in page
    assert "pde, net: other configurations" in page

    (advice,) = advise(tmp_path, 1000, 0.1)
    assert (advice.method, advice.checkpoint, advice.total_s) == ("net", narrow, 200)
    assert "net (width=8)" in str(advice) and narrow in str(advice)


def test_a_verdict_has_its_row_even_if_another_model_beats_it():
    runs = {"net": hidden_winner(), "better": [run(0.055, 0.05)]}
    analysis = Analysis(comparison(runs, PAPER, TUNED))
    assert "(width=8, 2 trajectories; see verdicts.csv)" in verdict(analysis, "net")
    assert [r.swept for r in analysis.verdicts if r.model == "net"] == ["width=8"] * 2
    assert "width=8" in [surrogate.swept for surrogate in analysis.reported("avg")]


def test_a_verdict_is_no_surer_than_its_interval():
    close = timing(0.45, 0.3, 0.4, 0.7, 0.6)
    analysis = Analysis(comparison([run(0.06, close)], PAPER, TUNED))
    assert answer(analysis)[0].startswith("net probably pays off after")
    assert "and probably pays off against" in verdict(analysis, "net")
    assert "it breaks even" in verdict(analysis, "net")
    alike = Analysis(comparison([run(0.06, close)], TUNED, TUNED))
    assert "it probably breaks even" in verdict(alike, "net")


def test_a_speed_up_over_the_cheapest_rung_is_a_bound():
    _, reason = answer(Analysis(comparison([run(0.6, 0.01)], PAPER, TUNED)))
    assert "it is at most" in reason


def test_without_a_search_nothing_claims_one(tmp_path):
    measured = comparison([run(0.1)], PAPER)
    folder = write_folder(tmp_path, measured)
    report = write_report(tmp_path)
    page = report.page.read_text(encoding="utf-8")
    for text in (str(report), page, str(*advise(tmp_path, 1000, 0.1))):
        text = " ".join(text.split())
        assert "settings were not searched" in text
        assert "tuned solver" not in text
    assert "a search of" not in page and "settings tried" not in page
    assert "No settings were searched for pde." in page
    for _, figure in figures.draw(folder.manifest(), [Analysis(measured)], []):
        assert not any("tuned" in text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("inference_s", [0.1, 1.0])
@pytest.mark.parametrize(
    ("cause", "named"),
    [("max_steps was reached:\nat t = 3", "n8 (max_steps was reached)"), ("", "n8")],
)
def test_a_failed_rung_is_named_with_its_reason(tmp_path, inference_s, cause, named):
    runs = [run(0.1, inference_s)]
    measured = comparison(runs, PAPER, TUNED, failed_rungs={"n8": cause})
    analysis = Analysis(measured)
    advice = str(*advise(write_folder(tmp_path, measured).path, 1000, 0.1))
    for text in (verdict(analysis, "net"), answer(analysis)[1], advice):
        assert f"A rung failed, so a cheaper solver may exist: {named}" in text


def test_rungs_that_failed_alike_are_listed_together(tmp_path):
    failed = {n: f"solver at fidelity {n} raised ValueError: odd" for n in ("3", "33")}
    failed["1"] = "out of steps"
    folder = write_folder(tmp_path, comparison([], PAPER, TUNED, failed_rungs=failed))
    jobs = [
        Failure(job=f"pde: score rung {n}", cause=why, details="")
        for n, why in failed.items()
    ]
    jobs.append(Failure(job="pde: train net", cause="no room", details=""))
    failures = {"failures": tuple(map(str, jobs))}
    folder.write_manifest(folder.manifest().model_copy(update=failures))
    report = " ".join(str(write_report(tmp_path)).split())
    for text in (report, str(*advise(tmp_path, 1000, 0.1))):
        assert "3, 33 (solver at fidelity 3 raised ValueError: odd); 1 (out of" in text
    assert "score rung" not in report and "train net: no room" in report


def test_a_trivial_model_is_flagged_by_the_adviser_and_the_calculator(tmp_path):
    write_folder(tmp_path, comparison([run(0.895, 0.001)], PAPER, TUNED))
    assert "A free baseline is as accurate as net" in str(*advise(tmp_path, 1e9, 0.897))
    model = {"model": "net", "budget_s": 100, "inference_s": 0.001, "nrmse_avg": 0.895}
    ladders = tables.ladder_frame([Analysis(comparison([], PAPER, TUNED))])
    answers = compute(pd.DataFrame([model]), ladders)
    assert {a.ladder for a in answers if "trivial" in a.flags} == {"paper", "tuned"}


def test_missing_seeds_qualify_a_model_that_pays(tmp_path):
    measured = comparison([run(0.1, 0.1)], PAPER, TUNED, seeds=2)
    analysis = Analysis(measured)
    advice = str(*advise(write_folder(tmp_path, measured).path, 1000, 0.1))
    for text in (verdict(analysis, "net"), answer(analysis)[1], advice):
        assert "The runs of some seeds failed for net." in text


@pytest.mark.parametrize(
    ("errors", "given_frames", "baseline"),
    [
        ((1.4, 1.0, 1.1), 1, "answering zero"),
        ((1.4, 1.0, 0.8), 1, "the mean of the validation set"),
        ((0.001, 1.0, 1.1), 3, "repeating frame 2"),
    ],
)
def test_a_trivial_model_is_told_which_baseline_equals_it(
    tmp_path, errors, given_frames, baseline
):
    baselines = dict(zip((PERSISTENCE, ZERO, MEAN), errors, strict=True))
    runs = [run(min(errors), 1e-6)]
    measured = comparison(
        runs, PAPER, TUNED, baselines=baselines, given_frames=given_frames
    )
    analysis = Analysis(measured)
    assert f"no better than {baseline}, so it never pays" in verdict(analysis, "net")
    short, reason = answer(analysis)
    assert short == "use the classical solver." and baseline in reason
    advice = advise(write_folder(tmp_path, measured).path, 1e9, 1.001 * min(errors))
    assert f"Cheapest: {baseline}" in str(*advice)
    assert set(baselines) < {row[1] for row in tables.rungs(analysis).rows}


def test_data_with_a_solver_are_not_said_to_have_only_their_files():
    declared = timing(10.0, declared=True)
    files = {"coarse": (0.1, timing(1.0, declared=True))}
    for solver, count in ({}, 1), (TUNED, 0):
        said = caveats.on_ladder(comparison([], files, solver, reference=declared))
        assert len(said) == sum("came with the data" in one for one in said) == count
