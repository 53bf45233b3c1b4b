"""What the page says of each surrogate, and of each rung."""

import math

import pytest

from jaxbreak.analysis.results import Analysis
from jaxbreak.report import rungs, surrogates
from jaxbreak.report.verdicts import answer
from jaxbreak.solvers.darcy.rungs import DarcyLadder
from jaxbreak.solvers.spectral.fidelity import ORDERS
from jaxbreak.study import setup
from jaxbreak.study.spec import Study
from jaxbreak.surrogates.registry import MODELS
from tests.helpers import comparison, run
from tests.report.studies import PAPER, TUNED


def analysed(runs, **more):
    return Analysis(comparison(runs, PAPER, TUNED, **more))


def n_star(error, inference_s):
    return analysed([run(error, inference_s)]).headline("net")[1].n_star


def test_a_far_larger_budget_that_gains_next_to_nothing_is_not_the_headline():
    def headline(*errors):
        budgets = 1, 3, 12
        runs = [run(e, 0.4, budget_s=b) for e, b in zip(errors, budgets, strict=True)]
        return answer(analysed(runs))[0]

    assert "after 10 solves, at an error of 0.074" in headline(0.074, 0.073, 0.072)
    assert "after 30 solves, at an error of 0.073" in headline(0.09, 0.073, 0.072)
    assert "after 120 solves, at an error of 0.06" in headline(0.09, 0.073, 0.06)


def test_an_answer_adds_what_pays_off_far_sooner_at_a_somewhat_larger_error():
    def reason(error):
        return answer(analysed([run(error, 0.4, budget_s=1), run(0.06, 0.4)]))[1]

    assert "With 1 s, net pays off after 10 solves, at an error of 0.09." in reason(
        0.09
    )
    assert "after 10 solves" not in reason(0.3)


@pytest.mark.parametrize(
    ("error", "inference_s", "more", "phrases"),
    [
        (0.1, 0.4, {}, ["more than about 1,000 solves"]),
        (0.1, 1.55, {}, ["more than 3.1× faster", "must fall below 0.05."]),
        (0.1, 7.0, {"refined": 0.02}, ["below 0.01. That is less than the reference"]),
        (0.1, 12.0, {}, ["24× faster", "More accuracy alone cannot help"]),
        (0.95, 0.2, {}, ["baseline's error of 0.9", "must fall below 0.5."]),
        (math.inf, 0.1, {}, ["stay finite"]),
        # One of four frames from a reference of 10 s is given, at 2.5 s.
        (0.1, 0.1, {"given_frames": 2}, ["the frames that it is given cost as much"]),
        (0.02, 7.0, {"given_frames": 2}, ["more than 2× faster"]),
    ],
)
def test_what_would_have_to_change(error, inference_s, more, phrases):
    described = surrogates.describe(
        analysed([run(error, inference_s)], **more), "net", {}
    )
    text = described.facts["To pay off"]
    assert all(phrase in text for phrase in phrases), text


def test_those_changes_are_just_enough():
    assert n_star(0.0501, 1.55) == n_star(0.1, 1.55 / 3.09) == math.inf
    assert max(n_star(0.0499, 1.55), n_star(0.1, 1.55 / 3.11)) < math.inf


def test_a_description_is_of_the_configuration_in_the_verdict():
    form = {"mode": "direct", "grid": [8, 4], "stride": 2, "train_on": "fine"}
    small = {"parameters": 1234, "options": {"width": 8}, "form": form, "n_train": 7}
    runs = [run(0.07, 0.1, seed=i, steps=100 + 200 * i, **small) for i in (0, 1)]
    runs.append(run(0.06, 1.0, configuration="wide", parameters=10**6))
    facts = surrogates.describe(analysed(runs), "net", {"net": "unet"}).facts
    assert facts["Kind"] == (
        "A U-Net. It gives the whole answer in one call. It works on a grid of 8 × 4 "
        "points. It predicts one frame in 2."
    )
    assert facts["Size"] == "1,234 parameters (width = 8)."
    assert facts["Data"] == "7 trajectories from rung fine, charged at 20 s."
    assert facts["Training"] == "200 steps in 80 s, as the mean of 2 seeds."
    assert facts["Matched solver"] == "500 ms a solve, at rung clever."


def test_nothing_is_made_up_about_a_model_that_was_trained_elsewhere():
    outside = run(0.1, external="call", parameters=0, steps=0)
    facts = surrogates.describe(analysed([outside]), "net", {}).facts
    assert not facts.keys() & {"Size", "Data", "Training"}
    assert "declared" in facts["Budget"] and "XLA" in facts["Flag: external"]


def test_every_built_in_model_has_a_kind():
    assert set(surrogates.KINDS) == set(MODELS)


def test_the_rungs_of_built_in_solvers_are_spelled_out():
    spectral, darcy, pyfr = setup.resolve(
        Study(problems=["ks_1d", "darcy", "breakflow"])
    )

    def words(found, name):
        return rungs.settings(comparison([], PAPER, facts=found.problem.facts()), name)

    assert words(spectral, "n20_dt0.5_rk3_f1") == (
        "20 grid points per axis, time step 0.5, exponential Runge-Kutta scheme ETDRK3, "
        "dealiasing fraction 1"
    )
    assert words(spectral, "repeat_frame_0") == "repeating frame 0"
    schemes = [f"{kind}{order}" for kind in ORDERS for order in ORDERS[kind]]
    for found, names in [
        (spectral, [f"n24_dt2.5e-05_{one}_f0.834_s4_g2_c32_b" for one in schemes]),
        (darcy, [rung.name for rung in DarcyLadder(128).candidates()]),
        (pyfr, [rung.name for rung in pyfr.ladder.candidates()]),
    ]:
        for name in names:
            parts = words(found, name).split(", ")
            assert len(parts) == len(name.split("_")), name
            assert not set(parts) & set(name.split("_")), name


def test_a_users_rung_that_looks_like_a_built_in_one_is_left_alone():
    own = comparison([], PAPER, facts={"equation": "u_t = 0", "solver": "mine"})
    assert rungs.spelled(own, "n20_dt0.5_rk3_f1") == "n20_dt0.5_rk3_f1"
