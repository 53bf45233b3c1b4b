"""What paired rounds cancel, and what drift between jobs adds."""

import numpy as np
import pytest

from jaxbreak.analysis.results import Analysis
from tests.helpers import comparison, run, timing

ROUNDS = np.geomspace(0.5, 2, 25)
STEADY = (1.0,) * len(ROUNDS)


def result(inference, rung, **more):
    """Of a surrogate with a budget of 100 s, against the one rung that it matches."""
    measured = comparison([run(0.1, inference)], {"a": (0.01, rung)}, **more)
    return Analysis(measured).results[0]


def speed_up(row):
    return row.speed_up_low, row.speed_up_high


def in_turns(samples):
    return timing(*samples, in_turns=True)


def test_what_both_sides_share_in_a_round_cancels_in_the_speed_up():
    paired = result(in_turns(ROUNDS), in_turns(3 * ROUNDS), pace=STEADY)
    assert speed_up(paired) == pytest.approx((3, 3))
    apart = result(timing(*ROUNDS), timing(*3 * ROUNDS))
    assert apart.speed_up_low < 2.5 and apart.speed_up_high > 3.5


def test_the_pace_of_the_rounds_widens_n_star_but_not_the_speed_up():
    row = result(in_turns([1.0] * 3), in_turns([3.0] * 3), pace=(0.5, 1.0, 2.0))
    assert speed_up(row) == (3, 3)
    assert (row.n_star_low, row.n_star, row.n_star_high) == (100 / 4, 100 / 2, 100 / 1)


def test_the_cost_of_given_frames_shares_the_pace_of_its_round():
    row = result(
        in_turns([0.5] * 3),
        in_turns([6.0] * 3),
        reference=in_turns([10.0] * 3),
        pace=(0.5, 1.0, 2.0),
        given_frames=2,
    )
    assert speed_up(row) == pytest.approx((6 / (0.5 + 10 / 4),) * 2)


DRIFT = 2 ** np.sqrt(2)  # between the extremes, by a standard deviation from two values


@pytest.mark.parametrize(
    ("model_in_turns", "rung_in_turns", "factor"),
    [
        (True, True, 1),
        (True, False, DRIFT),
        (False, True, DRIFT),
        (False, False, DRIFT),
    ],
)
def test_drift_widens_only_what_was_not_timed_in_turns(
    model_in_turns, rung_in_turns, factor
):
    """One computation took twice as long in one job as in another."""
    row = result(
        timing(1.0, in_turns=model_in_turns),
        timing(4.0, in_turns=rung_in_turns),
        reference=in_turns([100.0]),
        pace=(1.0,),
        repeats=((2.0, 1.0),),
    )
    assert speed_up(row) == pytest.approx((4 / factor, 4 * factor))


def test_estimates_from_one_timing_drift_together():
    """Dearer multiples of the match's timing can then never be the match."""

    def against(*costs):
        rungs = {str(s): (0.01, timing(s, scaled_from="few")) for s in costs}
        runs, clock = [run(0.1, in_turns([1.0]))], {"pace": (1.0,)}
        measured = comparison(runs, rungs, repeats=((2.0, 1.0),), **clock)
        return speed_up(Analysis(measured).results[0])

    assert against(*np.linspace(4, 4.5, 12)) == against(4.0)
    assert against(4.0) == pytest.approx((4 / DRIFT, 4 * DRIFT))


def test_drift_between_jobs_widens_n_star_even_where_both_sides_took_turns():
    """The budget is in seconds, so a machine twice as slow halves N*."""
    row = result(in_turns([1.0]), in_turns([3.0]), pace=(1.0,), repeats=((2.0, 1.0),))
    assert speed_up(row) == pytest.approx((3, 3))
    expected = 50 / np.sqrt(DRIFT), 50 * np.sqrt(DRIFT)
    assert (row.n_star_low, row.n_star_high) == pytest.approx(expected)


@pytest.mark.parametrize("rounds", [40, 30], ids=["in every round", "in some"])
def test_a_ratio_that_held_for_a_third_of_the_rounds_is_within_the_interval(rounds):
    """The next timing may well find the machine as it was in that stretch."""
    rung = np.where(np.arange(rounds) < rounds / 3, 3.3, 3.0)
    row = result(in_turns([1.0] * 40), in_turns(rung), pace=(1.0,) * 40)
    assert (row.speed_up, *speed_up(row)) == pytest.approx((3, 3, 3.3))


def test_the_faster_part_of_a_hybrid_gives_the_interval_its_scatter_too():
    solver, network = in_turns([3.0] * len(ROUNDS)), in_turns(ROUNDS)
    hybrid = run(0.1, network.plus(solver))
    hybrid = hybrid.model_copy(update={"parts": (network, solver)})
    rungs = {"a": (0.01, in_turns([8.0] * len(ROUNDS)))}
    row = Analysis(comparison([hybrid], rungs, pace=STEADY)).results[0]
    alone = result(network, rungs["a"][1], pace=STEADY)
    assert row.speed_up == pytest.approx(2)
    assert speed_up(row) == pytest.approx([8 / (3 + 8 / s) for s in speed_up(alone)])
    assert row.speed_up_low < 1.95
