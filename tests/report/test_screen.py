"""What a study prints."""

import math

import pytest

from jaxbreak import advise, write_report
from jaxbreak.storage.records import Failure
from tests.helpers import comparison, run, timing, write_folder
from tests.report.studies import PAPER, TUNED


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr("jaxbreak.report.figures.pictures", lambda *_: {})
    monkeypatch.setattr("jaxbreak.report.page.render", lambda *_: "")


def printed(folder):
    return [" ".join(line.split()) for line in str(write_report(folder)).splitlines()]


def test_three_problems_and_two_models_fit_one_screen(tmp_path):
    def problem(name, noisy):
        slow = timing(25.0).model_copy(update={"noisy": noisy})
        runs = {
            model: [run(0.06, cost, budget_s=budget) for budget in (100, 150, 200)]
            for model, cost in {"ffno": slow, "learned_solver": 0.1}.items()
        }
        return comparison(runs, PAPER, TUNED, problem=name)

    write_folder(tmp_path, *(problem(f"ks_{n}d", n > 1) for n in (1, 2, 3)))
    lines = printed(tmp_path)
    assert len(lines) <= 24
    for name in ("ks_1d", "ks_2d", "ks_3d"):
        never = "ffno 200 s 0.06 0.020× never pays off: 50× slower"
        pays = "learned_solver 100 s 0.06 5.0× pays off after 250 solves"
        assert f"{name} {never}" in lines
        assert f"{name} {pays}" in lines
    noisy = "Timings were noisy for ffno on ks_2d, ks_3d, so the costs are uncertain."
    assert noisy in lines
    assert sum("one training seed" in line for line in lines) == 1
    assert "".join(lines).endswith(f"{tmp_path / 'report.html'}")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (0.08, "net is the first to pay off, after 250 solves"),
        (0.03, None),
        (0.6, None),
    ],
)
def test_a_target_error_gets_the_advisers_answer(tmp_path, error, outcome):
    """The model is too rough for the least error, and a rung is cheaper at the most."""
    rungs = TUNED | {"rough": (0.5, 0.05)}
    folder = write_folder(tmp_path, comparison([run(0.06, 0.1)], PAPER, rungs))
    assert "target error" not in " ".join(printed(tmp_path))
    study = {"target_error": 0.5, "problems": [{"name": "pde", "target_error": error}]}
    folder.write_manifest(folder.manifest().replace(study=study))
    said = (
        f"At the target error of {error} on pde, {outcome or 'no surrogate pays off'}."
    )
    assert said in printed(tmp_path)
    assert (advise(tmp_path, 1e9, error)[0].method == "net") == bool(outcome)


def test_a_budget_that_was_hardly_used_says_what_was_spent(tmp_path):
    fit = run(0.06, 0.1, budget_s=100, data_s=1, train_s=1)
    write_folder(tmp_path, comparison([fit], PAPER, TUNED))
    text = " ".join(printed(tmp_path))
    assert "(2 s spent)" in text and "pays off after 5 solves" in text


@pytest.mark.parametrize(
    ("trained", "phrases"),
    [
        (run(math.inf), ["– never pays off: it diverges"]),
        (run(0.95, 0.001), ["– never pays off: no better than repeating frame 0"]),
        (run(0.6, 0.01), ["≤10×", "after ≥1,100 solves", "N* is a lower bound"]),
        (run(0.06, timing(0.45, 0.3, 0.4, 0.7, 0.6)), ["probably pays off"]),
        (run(0.06, timing(0.55, 0.3, 0.4, 0.7, 0.6)), ["never pays", "perhaps from"]),
        (run(0.06, 0.1, external="call"), ["results of net were declared"]),
    ],
)
def test_a_verdict_says_why_or_how_surely(tmp_path, trained, phrases):
    write_folder(tmp_path, comparison([trained], PAPER, TUNED))
    text = " ".join(printed(tmp_path))
    assert all(phrase in text for phrase in phrases), text


def test_many_failures_take_a_few_lines(tmp_path):
    folder = write_folder(tmp_path, comparison([run(0.1)], PAPER, TUNED))
    failures = [Failure(job=f"train {n}", cause="no room\nat all") for n in range(40)]
    failed = {"failures": tuple(map(str, failures))}
    folder.write_manifest(folder.manifest().model_copy(update=failed))
    lines = printed(tmp_path)
    assert "Failed: train 0: no room" in lines and len(lines) < 20
    assert "The report lists 37 more failures." in lines
