"""The shortcuts of the search save computing, and change no error."""

import jax
import numpy as np
import pytest

from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers import search
from jaxbreak.solvers.ladder import FINE_STEP
from jaxbreak.solvers.problem import seeds
from jaxbreak.solvers.registry import resolve
from jaxbreak.solvers.spectral import screening
from jaxbreak.solvers.spectral.arrays import scan_on_host, scan_while_finite
from jaxbreak.solvers.spectral.rollout import Rollout


@pytest.fixture(scope="module")
def problem():
    return resolve("ks_1d", "small", {})


def trials(problem):
    starts = {START: problem.sampler()(seeds(0, "test", range(4)))}
    data = InMemory(starts | problem.method(problem.ladder().reference)(starts))
    return search.Screening(problem.task(), data, problem.method)


def test_a_compiled_candidate_has_the_error_of_its_timed_form(problem, monkeypatch):
    monkeypatch.setattr(screening, "HOST_WORK", 0)
    whole = trials(problem)
    rung = problem.ladder().rung("n16_dt0.25_ab2_f1_g2")
    quick = screening.QuickScreener(problem.paths, whole).solve(rung)[1]
    timed = whole.solve(rung)[1]
    np.testing.assert_allclose(quick.squared_error, timed.squared_error, 1e-2, 1e-8)


def test_no_step_is_taken_once_every_value_has_diverged():
    def step(state, _):
        values, steps = state
        return (values * 1e20, steps + 1), values

    start = (np.float32([1, 1e-30]), 0)
    (_, steps), outputs = jax.jit(lambda: scan_while_finite(step, start, 9))()
    assert steps == 4
    assert outputs[3, 1] == pytest.approx(1e30) and np.isnan(outputs[4:]).all()


def test_one_trajectory_that_diverges_leaves_no_other_with_made_up_frames():
    def step(state, _):
        return (state[0] * np.float32([np.inf, 2]),), state[0]

    _, outputs = scan_on_host(step, (np.float32([1, 1]),), 4)
    np.testing.assert_array_equal(outputs[:, 1], [1, 2, np.nan, np.nan])


def test_a_rung_that_is_lucky_on_one_trajectory_hides_no_better_one(
    problem, monkeypatch
):
    monkeypatch.setattr(screening, "_FIRST_SAMPLE_WORK", 0)
    quick = screening.QuickScreener(problem.paths, whole := trials(problem))
    lucky, steady = map(problem.ladder().rung, ["n8_dt0.5_rk1_f1", "n16_dt0.1_rk4_f1"])
    outputs, _ = quick.solve(lucky)
    exact = problem.method(problem.ladder().reference)(whole.inputs)[FIELDS]
    frames = np.concatenate([exact[:1], 1.2 * exact[1:]])
    monkeypatch.setattr(quick, "_outputs", lambda rung: outputs | {FIELDS: frames})
    quick.solve(lucky)
    assert quick.promising([steady], [lucky]) == [steady]


@pytest.mark.parametrize("host_work", [0, np.inf], ids=["compiled", "in NumPy"])
def test_the_first_sample_drops_only_what_a_cheaper_rung_beats(
    problem, monkeypatch, host_work
):
    monkeypatch.setattr(screening, "_FIRST_SAMPLE_WORK", 0)
    quick = screening.QuickScreener(problem.paths, trials(problem))
    on_front, worse, better, cheaper = map(
        problem.ladder().rung,
        [
            "n16_dt0.25_rk4_f1",
            "n8_dt0.01_rk4_f1",
            "n24_dt0.1_rk4_f1",
            "n8_dt0.5_rk1_f1",
        ],
    )
    quick.solve(on_front)
    monkeypatch.setattr(screening, "HOST_WORK", host_work)
    assert quick.promising([worse, better, cheaper], [on_front]) == [better, cheaper]


@pytest.mark.slow
def test_first_samples_leave_the_front_nearly_as_it_is(problem, monkeypatch):
    def least_work(first_sample_work):
        monkeypatch.setattr(screening, "_FIRST_SAMPLE_WORK", first_sample_work)
        problem.ladder().search(found := trials(problem))
        return np.array(
            [
                min(one.work for one in found.screened if one.nrmse_avg < error)
                for error in np.geomspace(3e-4, 0.1, 12)
            ]
        )

    assert (least_work(0) / least_work(np.inf)).max() < FINE_STEP


def test_a_candidate_that_raises_is_a_failed_rung(problem, monkeypatch):
    whole = trials(problem)
    monkeypatch.setattr(screening, "_FIRST_SAMPLE_WORK", 0)
    monkeypatch.setattr(Rollout, "_solve", lambda *_: 1 / 0)
    quick = screening.QuickScreener(problem.paths, whole)
    rung = problem.ladder().rung("n10_dt0.5_rk3_f1")
    assert quick.promising([rung], []) == [rung]
    assert quick.solve(rung) is None and whole.failed == [rung.name]
