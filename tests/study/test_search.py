"""`find` on a solver that is slow, and that a few numbers determine."""

import re
import shutil
import time

import numpy as np
import pytest

import jaxbreak
from jaxbreak.analysis.results import Analysis
from jaxbreak.report import early
from jaxbreak.study import api
from jaxbreak.study.plan.search.auto import Auto
from jaxbreak.study.question import Question
from tests.study import tiny


def design(seed, fidelity):
    return dict(zip("abc", np.random.default_rng(seed).uniform(1, 2, 3), strict=True))


def smooth(case):
    return case["a"] * np.exp(case["b"] / case["c"])


def rough(case):
    return 2 + np.sin(1e4 * case["a"] * case["b"])


def slow(answer, seconds):
    def solve(case, fidelity):
        time.sleep(seconds)
        return answer(case)

    return jaxbreak.SteadyProblem(
        inputs=design, solver=solve, jit=False, processes=1, fidelities=[1]
    )


@pytest.fixture(scope="module")
def won(tmp_path_factory):
    out = tmp_path_factory.mktemp("won")
    return out, jaxbreak.find(slow(smooth, 0.01), 0.02, out, solves=5e4, progress=False)


def test_a_few_solves_give_a_surrogate_whose_error_holds(won):
    out, found = won
    assert (found.outcome, found.method[:2]) == ("surrogate", "gp")
    assert found.report.results.n_train.max() <= 32
    cases = [design(seed, 1) for seed in range(200)]
    model = jaxbreak.load_model(out, found.checkpoint)
    predicted = model({name: [case[name] for case in cases] for name in "abc"})
    assert np.abs(predicted[:, 0] / [*map(smooth, cases)] - 1).mean() < 0.02


def test_a_winner_is_announced_while_other_problems_are_under_way(won):
    (said,) = early.conclusion(Analysis(tiny.comparison(won[0])))
    assert "Cheapest: gp" in said


def test_nothing_is_trained_that_costs_more_than_the_winner(won):
    runs = tiny.comparison(won[0]).runs["surrogate"]
    assert {run.choice.split(",")[0] for run in runs} == {"gp"}
    assert all(len(r.cross_validated.squared_error) == r.training.n_train for r in runs)


def test_find_the_adviser_and_the_page_name_one_winner(won):
    out, found = won
    (advice,) = jaxbreak.advise(out, 5e4, 0.02)
    assert advice.checkpoint == found.checkpoint
    assert set(found.report.results.checkpoint) == {found.checkpoint}
    opening = found.report.page.read_text().partition('id="work_precision"')[0]
    parts = "50,000 solves", "validation error", 'id="learning"', found.checkpoint
    assert 0 < opening.find(parts[0]) < opening.find(parts[1])
    assert opening.find(parts[1]) < opening.find(parts[2]) < opening.find(parts[3])


def test_more_minutes_go_on_from_the_earlier_search(won, tmp_path, monkeypatch):
    out, allowed, rounds = shutil.copytree(won[0], tmp_path / "out"), [], Auto.rounds
    monkeypatch.setattr(Auto, "rounds", lambda s, m: allowed.append(m) or rounds(s, m))
    for minutes in (30, 10, 20, 25, 30):
        keys = {"solves": 5e4, "minutes": minutes, "progress": False}
        found = jaxbreak.find(slow(smooth, 0.01), 0.02, out, **keys)
        assert found.checkpoint == won[1].checkpoint
    assert allowed == [(10, 30), (10,), (10, 20), (10, 20, 25), (10, 30)]


@pytest.mark.parametrize("cost", [None, "latency"])
def test_only_the_user_fixes_the_number_of_held_out_samples(cost):
    study = jaxbreak.Study(problems="ks_1d", test_trajectories=5)
    (entry,) = Question(0.02, None, 1, None, cost).posed(study).problems
    assert (entry.test_trajectories, entry.validation_trajectories) == (5, None)


def test_a_free_baseline_may_win(tmp_path):
    found = jaxbreak.find(
        slow(lambda c: 100 + c["a"], 0), 0.02, tmp_path, progress=False
    )
    assert (found.outcome, found.method) == ("solver", "validation_mean")


def test_a_small_data_set_keeps_most_samples_for_training(tmp_path):
    a = np.random.default_rng(0).uniform(1, 2, 30)
    np.savez(tmp_path / "few.npz", a=a, u=np.exp(a[:, None] * np.linspace(0, 1, 8)))
    problem = jaxbreak.DataProblem(
        path=tmp_path / "few.npz", inputs="a", outputs="u", axes="sample x", cost_s=60
    )
    found = jaxbreak.find(problem, 0.02, tmp_path / "out", solves=1e4, progress=False)
    assert found.method.startswith("gp")
    assert found.report.results.n_train[0] >= 8


@pytest.mark.slow
def test_what_cannot_be_learnt_is_undecided_until_there_is_evidence(tmp_path):
    problem, keys = slow(rough, 0.002), {"solves": 1e5, "progress": False}
    first = jaxbreak.find(problem, 0.02, tmp_path, minutes=0.2, **keys)
    assert (first.outcome, first.checkpoint) == ("undecided", None)
    assert f"--minutes {first.minutes}" in str(first)
    (said,) = early.conclusion(Analysis(tiny.comparison(tmp_path)))
    assert "Undecided" in said

    before = tiny.records(tmp_path)
    second = jaxbreak.find(problem, 0.02, tmp_path, minutes=first.minutes + 2, **keys)
    assert (second.outcome, second.checkpoint) == ("solver", None)
    assert re.search(r"gp: (has stopped improving|would cost more)", str(second))
    jobs = {name: record for name, record in before.items() if "minutes" not in name}
    assert jobs.items() <= tiny.records(tmp_path).items()


def test_a_search_that_the_minutes_cannot_hold_is_refused_at_once(tmp_path):
    problem = slow(smooth, 0.1)
    with pytest.raises(jaxbreak.InputError, match="least useful search takes about"):
        jaxbreak.find(problem, 0.02, tmp_path, minutes=0.01, progress=False)
    assert not list(tmp_path.iterdir())
    said = api.preview_search(problem, Question(0.02, None, 0.01, None))
    assert "more than --minutes 0.01" in said
