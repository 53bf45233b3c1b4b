"""What a user is told while a study runs."""

import io
import time

import pytest
from rich.console import Console

import jaxbreak
from jaxbreak.analysis.results import Analysis
from jaxbreak.core import activity
from jaxbreak.report import early, progress
from tests import helpers
from tests.study.test_fairness import FEW, euler, initial


def test_a_long_job_speaks_up_and_its_share_corrects_the_estimate(monkeypatch):
    now, log = [time.monotonic()], io.StringIO()
    monkeypatch.setattr(progress, "_SILENCE_S", 0.01)
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    tracker = progress.Progress(Console(file=log))
    tracker.stage("Data", [10.0])
    with tracker.job("generate"):
        now[0] += 60
        activity.note("1 of 4 trajectories", 0.25)
        for _ in range(1000):
            if "1 of 4" in log.getvalue():
                break
            time.sleep(0.01)
    first, *_, last = log.getvalue().splitlines()
    assert first == "Data (at least 0:10 left)"
    assert last.endswith("at least 3:00 left: generate (1 of 4 trajectories)")


def test_an_early_verdict_is_given_only_where_refinement_cannot_overturn_it():
    runs = {
        "slow": [helpers.run(0.1, 5.0)],
        "close": [helpers.run(0.1, 3.0)],
        "useless": [helpers.run(0.95, 0.001)],
        "disturbed": [helpers.run(0.1, helpers.timing(5.0, noisy=True))],
        "hopeless": [helpers.run(0.1, helpers.timing(50.0, noisy=True))],
        "unstable": [helpers.run(float("inf"), 0.001)],
    }
    said = early.outlook(Analysis(helpers.comparison(runs, {"a": (0.01, 1.0)})))
    assert "slow never pays off: it is about 5× slower" in said[0]
    assert "close may pay off" in said[1]
    assert "useless is no better than a free baseline" in said[2]
    assert "disturbed may pay off" in said[3]
    assert "hopeless never pays off" in said[4]
    assert "unstable diverges" in said[5]


@pytest.mark.parametrize(
    ("scale", "stages"),
    [
        ("small", ["steps_4: timing in turns", "steps_8: ladder search"]),
        ("smoke", ["steps_4, steps_8: ladder search", "steps_8: timing in turns"]),
    ],
)
def test_one_problem_is_finished_before_the_next_is_searched_unless_all_are_brief(
    tmp_path, capsys, scale, stages
):
    def entry(steps):
        problem = jaxbreak.FunctionProblem(
            initial=initial, solver=euler, fidelities=[steps, 2]
        )
        return {"name": problem, "label": f"steps_{steps}"}

    study = jaxbreak.Study(problems=[entry(4), entry(8)], scale=scale, **FEW)
    jaxbreak.run_study(study, tmp_path)
    log = capsys.readouterr().err
    order = ["steps_4, steps_8: costing", *stages]
    assert len(log.splitlines()) <= 14
    assert sorted(order, key=log.index) == order
    assert jaxbreak.status(tmp_path).summary == "The study has ended."
