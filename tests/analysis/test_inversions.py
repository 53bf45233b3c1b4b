"""The match, the flags and the verdict of hand-made inversions."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from jaxbreak.analysis.inversions import InverseAnalysis
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.measurement import Measurement
from jaxbreak.core.task import PRIOR_MEAN
from jaxbreak.report import inversions as report
from jaxbreak.report import screen
from jaxbreak.storage.inversions import Inversions, corrections, stopped
from jaxbreak.storage.manifest import InverseKeys
from jaxbreak.storage.records import Cost, Turns
from tests.helpers import comparison, errors, run, timing, write_folder

CAP = 50


def analysed(surrogate, coarse, reference, coarse_iterations=10):
    """Each inversion is an error and a cost; the surrogate's are by iterations."""
    checkpoint = "checkpoints/net"
    runs = [
        run(*own, configuration=str(n), form={"iterations": n}, checkpoint=checkpoint)
        for n, own in surrogate.items()
    ]
    inverse = comparison(runs, {"coarse": coarse}, {}, baselines={PRIOR_MEAN: 1.0})
    error, cost = reference
    inverted = Measurement(name="reference", test=errors(error), timing=timing(cost))
    inverse = inverse.model_copy(update={"reference": inverted, "refined": None})
    scored = SimpleNamespace(test={CAP: None}, gradients=np.ones((1, 2)), slope_error=0)
    stops = {"coarse": ("coarse", coarse_iterations), "reference": ("reference", 10)}
    rungs = dict.fromkeys(stops, scored)
    measured = Inversions(None, None, inverse, rungs, {checkpoint: scored}, stops)
    forward = comparison([run(0.1, checkpoint=checkpoint)], {"coarse": (0.2, 2.0)})
    return InverseAnalysis(measured, Analysis(forward))


@pytest.mark.parametrize(
    ("error", "best", "rung", "is_unmatched"),
    [
        (0.299, 0.3, "coarse", False),
        (0.299, 0.2989, "coarse", False),
        (0.29, 0.29, "reference", False),
        (0.2, 0.3, "coarse", True),
        (0.2, 0.29, "reference", True),
    ],
)
def test_errors_within_two_percent_are_alike(error, best, rung, is_unmatched):
    analysis = analysed({10: (error, 5.0)}, (0.3001, 1.0), (best, 1000.0))
    speed_up = {"coarse": 0.2, "reference": 200}[rung]
    assert len(analysis.results) == 2
    for result in analysis.results:
        own = result.inverse
        assert (result.rung, "no_match" in result.flags) == (rung, is_unmatched)
        speed_ups = own.speed_up_low, own.speed_up, own.speed_up_high
        assert speed_ups == pytest.approx([speed_up] * 3)


def test_a_forward_match_has_no_tolerance():
    forward = Analysis(comparison([run(0.299, 5.0)], {"coarse": (0.3001, 1.0)}))
    assert {(r.rung, r.speed_up_low) for r in forward.results} == {("reference", 2)}


def test_there_is_no_race_against_rungs_that_all_diverged():
    analysis = analysed({10: (0.3, 1.0)}, (math.nan, 5.0), (math.nan, 50.0))
    for result in analysis.results:
        own = result.inverse
        assert own.n_star == own.n_star_low == own.n_star_with_search == math.inf
        assert not own.speed_up and not own.speed_up_high
        assert "no_race" in result.flags and "no_match" not in result.flags
    (row,) = report._races(analysis).rows
    assert all(cell.startswith("no race") for cell in row[-2:])
    assert "there is no race" in report._verdict(analysis, "net")


@pytest.mark.parametrize(
    ("iterations", "coarse", "coarse_iterations", "is_limited"),
    [
        (10, (0.3, 1.0), 10, False),
        (CAP, (0.3, 1.0), 10, True),
        (10, (0.3, 1.0), CAP, True),
        (10, (0.4, 1.0), CAP, True),
        (10, (0.4, 2000.0), CAP, False),
    ],
)
def test_the_iteration_limit_is_flagged_up_to_the_cost_of_the_match(
    iterations, coarse, coarse_iterations, is_limited
):
    own = {iterations: (0.3, 5.0)}
    analysis = analysed(own, coarse, (0.3, 1000.0), coarse_iterations)
    assert {"iteration_limit" in r.flags for r in analysis.results} == {is_limited}


def test_a_verdict_begins_with_the_most_accurate_inversion():
    def verdict(each_s):
        own = {2: (0.8, 2 * each_s), 20: (0.3, 20 * each_s)}
        return report._verdict(analysed(own, (0.3, 10.0), (0.3, 1000.0)), "net")

    first, second = verdict(1.0).split("A less accurate inversion does pay off.")
    assert " 20 iterations" in first and "never pays off" in first
    assert " 2 iterations" in second and "pays off after" in second
    assert " 20 iterations" in verdict(0.1) and " 2 iterations" not in verdict(0.1)


def test_the_screen_has_the_best_inversion_and_the_best_that_pays(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "warnings", lambda _: [])
    analysis = analysed({10: (0.4, 0.5), CAP: (0.31, 5.0)}, (0.3, 1.0), (0.29, 1000.0))
    manifest = write_folder(tmp_path, analysis.forward.comparison).manifest()
    text = screen.text(manifest, [analysis.forward], [analysis], tmp_path).plain()
    _, inverting = text.split("Inverting pde\n")
    assert "never pays off: 5× slower" in inverting
    assert "200 inversions" in inverting and "limit of `iterations`" in inverting


def test_the_screen_says_that_a_caution_is_for_forward_solves_alone(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "warnings", lambda _: [])
    analysis = analysed({10: (0.4, 0.5)}, (0.3, 1.0), (0.29, 1000.0))
    noisy = run(0.1, timing(1.0, noisy=True))
    forward = Analysis(comparison([noisy], {"coarse": (0.2, 2.0)}))
    manifest = write_folder(tmp_path, forward.comparison).manifest()
    text = screen.text(manifest, [forward], [analysis], tmp_path).plain()
    assert "Forward solves: Timings were noisy" in text
    assert text.count("Forward solves") == 1 and "one training seed" in text


def test_an_estimate_follows_its_own_method_in_turns_and_else_all_of_them():
    folder = SimpleNamespace(read=lambda *_: Cost(timing=timing(6.0)))
    methods = [
        InverseKeys(score="", cost=n, iterations=(12, 24), timed=6) for n in "abc"
    ]
    raced = {stopped("a", 24): timing(12.0), stopped("b", 12): timing(18.0)}
    found = corrections(folder, methods, Turns(timings=raced, pace=()))
    assert found == {"a": 0.5, "b": 1.5, "c": 1}
