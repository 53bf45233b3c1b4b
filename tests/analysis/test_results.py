import math

import numpy as np
import pytest

import jaxbreak
from jaxbreak.analysis.ladders import ladders
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.measurement import Pretraining
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO
from jaxbreak.storage import format_1, formats, records
from jaxbreak.storage.comparison import COMPILATION, TRAINING
from jaxbreak.storage.manifest import Entry
from jaxbreak.storage.records import Screened
from tests.helpers import HARDWARE, comparison, run, timing, write_folder

PAPER = {"fine": (0.01, 6.0), "coarse": (0.125, 3.0), "coarsest": (0.5, 2.0)}


def results(measured):
    return Analysis(measured).results


def row(measured, ladder="paper", case="avg"):
    (found,) = [r for r in results(measured) if (r.ladder, r.case) == (ladder, case)]
    return found


@pytest.mark.parametrize(
    ("inference", "classical", "expected"),
    [(1, 5, 25), (0, 4, 25), (5, 5, math.inf), (6, 5, math.inf)],
)
def test_equation_1(inference, classical, expected):
    assert jaxbreak.breakeven(100, inference, classical) == expected


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf])
def test_a_cost_that_cannot_be_is_refused(bad):
    with pytest.raises(jaxbreak.InputError, match="inference_cost"):
        jaxbreak.breakeven(100, bad, 5)


@pytest.mark.parametrize(
    ("error", "rung", "n_star", "flags"),
    [
        (0.1, "fine", 100 / 5, ()),
        (0.125, "coarse", 100 / 2, ()),  # a tie in error matches
        (0.001, "reference", 100 / 9, ()),
        (1e-5, "reference", 100 / 9, ("below_reference_error",)),
        (0.6, "coarsest", 100 / 1, ("coarsest_rung",)),
        (0.9, "coarsest", 100 / 1, ("trivial", "coarsest_rung")),
        (math.inf, None, math.inf, ("diverged",)),
    ],
)
def test_the_match_is_the_cheapest_rung_that_is_as_accurate(error, rung, n_star, flags):
    result = row(comparison([run(error)], PAPER))
    assert (result.rung, result.n_star, result.flags) == (rung, n_star, flags)
    assert result.n_star_low == result.n_star_high == n_star


@pytest.mark.parametrize("inference_s", [6.0, 7.0])
def test_inference_that_is_not_cheaper_never_breaks_even(inference_s):
    result = row(comparison([run(0.1, inference_s)], PAPER))
    assert (result.rung, result.n_star) == ("fine", math.inf)


def test_of_two_rungs_of_one_cost_the_more_accurate_is_named():
    assert row(comparison([run(0.3)], {"a": (0.2, 3.0), "b": (0.1, 3.0)})).rung == "b"


def test_a_rung_that_diverges_on_one_trajectory_matches_nothing():
    measured = comparison(
        [run([0.3, 0.3])],
        {"unstable": ([0.01, math.inf], 2.0), "stable": ([0.2, 0.2], 5.0)},
    )
    assert {
        (r.rung, r.n_star, r.n_star_low, r.n_star_high) for r in results(measured)
    } == {("stable", 25, 25, 25)}


def test_the_worst_case_compares_the_worst_trajectory_of_each_side():
    measured = comparison(
        [run([0.1, 0.3])],
        {"steady": ([0.25, 0.25], 2.0), "erratic": ([0.0, 0.35], 3.0)},
    )
    assert (row(measured, case="avg").rung, row(measured, case="worst").rung) == (
        "erratic",
        "steady",
    )


def test_the_tuned_ladder_has_the_paper_rungs_and_repeating_frame_0_for_free():
    tuned = {"clever": (0.05, 1.5)}
    assert row(comparison([run(0.1)], PAPER, tuned), "tuned").n_star == 100 / 0.5
    assert row(comparison([run(0.1)], PAPER, tuned), "paper").n_star == 100 / 5
    assert row(comparison([run(0.02)], PAPER, tuned), "tuned").rung == "fine"
    trivial = row(comparison([run(0.95)], PAPER, tuned), "tuned")
    assert (trivial.rung, trivial.rung_s, trivial.n_star) == (
        "repeat_frame_0",
        0,
        math.inf,
    )
    ladder = ladders(comparison([], PAPER, tuned))[1]
    assert [ladder.rungs[i] for i in ladder.front("avg")] == [
        "repeat_frame_0",
        "clever",
        "fine",
        "reference",
    ]


@pytest.mark.parametrize(("work", "flags"), [(1, ()), (3, ("coarsest_rung",))])
def test_a_rung_is_not_the_coarsest_if_the_search_tried_a_cheaper_one(work, flags):
    rows = [("clever", 2, 0.05), ("unstable", work, math.inf)]
    screened = [
        Screened(rung=name, work=w, nrmse_avg=error, nrmse_worst=error)
        for name, w, error in rows
    ]
    measured = comparison([run(0.1)], PAPER, {"clever": (0.05, 1.5)}, screened=screened)
    assert row(measured, "tuned").flags == flags


def test_n_star_uses_what_was_really_spent():
    assert (
        row(comparison([run(0.1, data_s=20, train_s=81.5)], PAPER)).n_star == 101.5 / 5
    )


def test_the_allocation_is_chosen_on_validation_error_for_each_case():
    steady = run([0.4, 0.4], validation=[0.2, 0.2], data_share=0.1, n_train=1)
    erratic = run([0.3, 0.3], validation=[0.0, 0.3], data_share=0.2, n_train=2)
    lucky = run([0.01, 0.01], validation=[0.5, 0.5], data_share=0.3, n_train=3)
    measured = comparison([steady, erratic, lucky], {"a": ([0.1, 0.1], 3.0)})
    assert (row(measured, case="avg").n_train, row(measured, case="worst").n_train) == (
        2,
        1,
    )


def test_given_frames_are_charged_to_inference():
    assert row(comparison([run(0.1)], PAPER, given_frames=2)).inference_s == 1 + 10 / 4


def test_seeds_are_averaged_and_widen_the_interval():
    result = row(comparison([run(0.05, seed=0), run(0.15, seed=1)], PAPER))
    assert (result.nrmse, result.seeds) == (pytest.approx(0.1), 2)
    assert (result.n_star_low, result.n_star, result.n_star_high) == (20, 20, 50)


def test_the_bootstrap_pairs_trajectories():
    errors = np.geomspace(0.001, 0.5, 12)
    result = row(
        comparison([run(errors)], {"always a little better": (0.99 * errors, 3.0)})
    )
    assert result.n_star_low == result.n_star_high == 50


def test_only_the_average_case_resamples_trajectories():
    measured = comparison([run([0.05, 0.05, 0.3])], {"a": ([0.125] * 3, 3.0)})
    assert (row(measured).n_star_low, row(measured).n_star_high) == (100 / 9, 50)
    assert (
        row(measured, case="worst").n_star_low
        == row(measured, case="worst").n_star_high
        == 50
    )


def test_scattered_timings_can_make_one_end_infinite_and_are_flagged():
    result = row(
        comparison(
            [run(0.2)], {"a": (0.1, timing(0.5, 2.0, 3.0, noisy=True)), "b": (0.5, 0.1)}
        )
    )
    assert (result.n_star_low, result.n_star, result.n_star_high, result.flags) == (
        50,
        100,
        math.inf,
        ("noisy",),
    )


def test_timings_that_differ_between_jobs_widen_the_interval_of_both_sides():
    def result(**options):
        runs = [run(0.1, 1.0), run(0.2, 1.2, data_share=0.5, options=options)]
        return row(comparison(runs, PAPER, repeats=format_1._repeats(runs)))

    same, off = result(), np.exp(np.log([1.0, 1.2]).std(ddof=1))
    assert same.n_star == 20
    assert same.n_star_low == pytest.approx(100 / (6 * off - 1 / off))
    assert same.n_star_high == pytest.approx(100 / (6 / off - off))
    other_size = result(width=64)
    assert other_size.n_star_low == other_size.n_star_high == 20


def test_timings_from_different_hardware_are_never_combined():
    elsewhere = timing(1.0, hardware=HARDWARE.model_copy(update={"device": "other"}))
    with pytest.raises(jaxbreak.InputError, match="mixes timings"):
        results(comparison([run(0.1, inference=elsewhere)], PAPER))


def test_a_run_that_lost_the_sweep_is_reported_as_uncharged(tmp_path):
    runs = [run(0.1), run(0.2, data_share=0.5)]
    folder = write_folder(tmp_path, comparison(runs, PAPER))
    entry = Entry.model_validate(folder.manifest().entries[0])
    times = [{"wall_s": 107, "compile_s": 4}, {"wall_s": 60}]
    for keys, took in zip(entry.runs["net"], times, strict=True):
        weights = folder.read(keys.weights, records.ModelRecord)
        folder.write(keys.weights, weights.model_copy(update=took))
    spent = Analysis(*formats.comparisons(folder)).uncharged_s()
    assert (spent[TRAINING], spent[COMPILATION]) == (63, 4)


def test_data_pay_for_start_up_at_throughput_and_solves_at_latency():
    busy, alone = timing(5.0, end_to_end=(10.0,)), timing(10.0, end_to_end=(20.0,))
    generation = records.Generation(solve=busy, draw=None, latency=alone)
    rungs = {"coarse": (0.01, timing(2.0, end_to_end=(8.0,)))}
    runs = [run(0.1, 1.0, n_train=2, form={"train_on": "coarse"})]
    measured = comparison(runs, rungs, generation=generation, cost="latency")
    assert results(measured)[0].n_star_end_to_end == (100 + 2 * 6 / 2) / (8 - 1)


def test_the_end_to_end_n_star_charges_start_up_to_the_data_and_matches_afresh():
    rungs = {
        "small_mesh": (0.01, timing(2.0, end_to_end=(9.0,))),
        "low_order": (0.01, timing(3.0, end_to_end=(5.0,))),
    }
    generation = records.Generation(solve=timing(10.0, end_to_end=(20.0,)), draw=None)
    result = results(
        comparison([run(0.1, 1.0, n_train=2)], rungs, generation=generation)
    )[0]
    assert (result.rung, result.n_star) == ("small_mesh", 100 / (2 - 1))
    assert result.n_star_end_to_end == (100 + 2 * 10) / (5 - 1)
    assert (
        results(comparison([run(0.1)], {"rung": (0.01, 2.0)}))[0].n_star_end_to_end
        is None
    )


@pytest.mark.parametrize(
    ("pretraining", "flagged"),
    [
        (None, False),
        (Pretraining(checkpoint="a/b"), False),
        (Pretraining(), True),
    ],
)
def test_only_a_foundation_model_with_random_weights_is_flagged_from_scratch(
    pretraining, flagged
):
    result = row(comparison([run(0.1, pretraining=pretraining)], PAPER))
    assert ("from_scratch" in result.flags) == flagged


def test_one_diverged_seed_makes_its_configuration_diverge():
    unstable = [run(0.01, seed=0), run(math.inf, seed=1)]
    result = row(comparison(unstable, PAPER, seeds=2))
    assert (result.nrmse, result.n_star, result.n_star_low) == (math.inf,) * 3
    assert (result.flags, result.speed_up) == (("diverged",), None)

    steady = [run(0.1, seed=seed, configuration="steady") for seed in (0, 1)]
    analysis = Analysis(comparison(unstable + steady, PAPER, seeds=2))
    assert {r.nrmse for r in analysis.results + analysis.front} == {0.1}


def test_weights_that_are_not_finite_count_as_infinite_error(tmp_path):
    runs = [run(0.01), run(0.01, seed=1, diverged=True)]
    folder = write_folder(tmp_path, comparison(runs, PAPER, seeds=2))
    assert row(*formats.comparisons(folder)).nrmse == math.inf


@pytest.mark.parametrize(("seeds", "flags"), [(2, ()), (3, ("missing_seeds",))])
def test_a_configuration_that_lacks_a_seed_is_flagged(seeds, flags):
    result = row(comparison([run(0.1), run(0.1, seed=1)], PAPER, seeds=seeds))
    assert (result.seeds, result.flags) == (2, flags)


def test_only_a_tuned_ladder_with_nothing_to_search_is_flagged_no_search():
    bare = comparison([run(0.1)], PAPER)
    assert (row(bare, "paper").flags, row(bare, "tuned").flags) == ((), ("no_search",))
    assert row(comparison([run(0.1)], PAPER, {"b": (0.05, 4.0)}), "tuned").flags == ()


def test_a_failed_rung_flags_the_ladders_that_it_belongs_to():
    tuned = comparison([run(0.1)], PAPER, failed_rungs={"lost": "it raised"})
    assert (row(tuned).flags, row(tuned, "tuned").flags) == ((), ("failed_rung",))
    both = tuned.model_copy(update={"paper": (*PAPER, "lost")})
    assert all("failed_rung" in result.flags for result in results(both))


@pytest.mark.parametrize(
    ("error", "mean", "rung"),
    [(1.0, 1.2, ZERO), (0.995, 1.2, ZERO), (0.7, 0.7, MEAN), (2.0, 0.7, MEAN)],
)
def test_a_model_no_better_than_a_free_baseline_never_pays(error, mean, rung):
    baselines = {PERSISTENCE: 1.4, ZERO: 1.0, MEAN: mean}
    result = row(comparison([run(error, 1e-6)], PAPER, baselines=baselines), "tuned")
    assert (result.rung, result.rung_s, result.speed_up) == (rung, 0, 0)
    assert result.n_star == result.n_star_low == math.inf
    assert "trivial" in result.flags


def test_a_model_a_little_better_than_every_baseline_is_matched_with_a_solver():
    baselines = {PERSISTENCE: 1.4, ZERO: 1.0, MEAN: 0.7}
    result = row(comparison([run(0.69)], PAPER, baselines=baselines), "tuned")
    assert (result.rung, result.n_star) == ("coarsest", 100)
    assert "trivial" not in result.flags


def test_repeating_a_given_frame_costs_what_that_frame_costs():
    baselines = {PERSISTENCE: 0.05, ZERO: 1.0}
    reference = timing(6.0, 10.0, 14.0)
    runs = [run(0.1, 1e-6)]
    measured = comparison(
        runs, PAPER, baselines=baselines, reference=reference, given_frames=3
    )
    result = row(measured, "tuned")
    assert (result.rung, result.rung_s) == (PERSISTENCE, 2 / 4 * 10)
    assert result.n_star == result.n_star_low == math.inf
    assert "trivial" in result.flags


def test_the_speed_up_is_the_matched_cost_over_inference_also_where_nothing_pays():
    assert row(comparison([run(0.1, 1.5)], PAPER)).speed_up == 4
    result = row(comparison([run(0.1, 12.0)], {"a": (0.1, timing(3.0, 6.0, 9.0))}))
    assert (result.n_star, result.speed_up) == (math.inf, 0.5)
    assert (result.speed_up_low, result.speed_up_high) == (0.25, 0.75)


def test_the_search_is_charged_for_all_training_and_the_largest_data_set():
    runs = [run(0.1), run(0.2, data_share=0.5, data_s=50, train_s=50)]
    measured = comparison({"net": runs, "other": [run(0.3, budget_s=900)]}, PAPER)
    net, other = (Analysis(measured).final(m, "paper", "avg") for m in measured.runs)
    assert (net.n_star, net.n_star_with_search) == (100 / 5, (50 + 80 + 50) / 5)
    assert other.n_star == other.n_star_with_search == 900 / 2


def test_a_setting_that_only_a_later_configuration_has_is_named():
    runs = [run(0.2), run(0.1, configuration="wide", options={"width": 64})]
    assert row(comparison(runs, PAPER)).swept == "width=64"


@pytest.mark.parametrize(
    ("below_s", "inference_s", "flags"),
    [(1.9, 1.0, ("wide_gap",)), (2.1, 1.0, ()), (1.9, 7.0, ())],
)
def test_a_win_above_a_gap_in_the_tuned_ladder_is_flagged(below_s, inference_s, flags):
    measured = comparison([run(0.1, inference_s)], PAPER, {"near": (0.11, below_s)})
    tuned = row(measured, "tuned")
    assert (tuned.rung, tuned.flags) == ("fine", flags)
    assert row(measured, "paper").flags == ()
