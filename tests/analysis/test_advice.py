import math
import types

import pandas as pd
import pytest

from jaxbreak import InputError, advise, compute, write_report
from jaxbreak.core.measurement import Pretraining
from jaxbreak.storage import records
from tests.helpers import comparison, python, run, timing, write_folder
from tests.report.studies import searched

PAPER, TUNED = {"fine": (0.01, 6.0)}, {"clever": (0.05, 2.0)}


@pytest.fixture
def folder(tmp_path):
    write_folder(
        tmp_path,
        comparison(
            [run(0.06, 1.0, budget_s=100), run(0.02, 0.5, budget_s=1000)], PAPER, TUNED
        ),
    )
    return tmp_path


@pytest.mark.parametrize(
    ("solves", "error", "method", "total_s", "phrases"),
    [
        (
            50,
            0.1,
            ("clever", None),
            100,
            ["Runner-up: net with a budget of 100 s, 150 s", "Above 100 solves, net"],
        ),
        (
            500,
            0.1,
            ("net", 100),
            600,
            ["Below 100 solves, the solver at rung clever", "Above 1,800 solves"],
        ),
        (500, 0.03, ("net", 1000), 1250, ["Below 180 solves, the solver at rung fine"]),
        (
            500,
            0.01,
            ("fine", None),
            3000,
            ["same for any number", "the best error is 0.02"],
        ),
        (
            500,
            1e-5,
            ("reference", None),
            5000,
            ["Nothing else", "itself 0.0001 from a finer run"],
        ),
        (500, 0.95, ("repeat_frame_0", None), 0, ["No surrogate can be cheaper"]),
    ],
)
def test_advice_worked_by_hand(folder, solves, error, method, total_s, phrases):
    (advice,) = advise(folder, solves, error)
    assert ((advice.method, advice.budget_s), advice.total_s) == (method, total_s)
    assert all(phrase in str(advice) for phrase in phrases), str(advice)


@pytest.mark.parametrize(
    ("error", "target", "warning"),
    [
        (0.03, None, "the next rung below fine is 3× faster"),
        (0.03, 0.03, None),
        (0.03, 0.02, "the next rung below fine is 3× faster"),
        (0.005, None, None),  # `fine` is only 1.2 times faster than `finer`
        (0.1, None, "No rung cheaper than clever was tried"),
        (0.95, None, None),
    ],
)
def test_advice_warns_where_the_ladder_is_coarse(tmp_path, error, target, warning):
    tuned = TUNED | {"finer": (0.004, 7.2)}
    folder = write_folder(tmp_path, comparison([run(0.02, 0.5)], PAPER, tuned))
    study = {"study": {"target_error": target}}
    folder.write_manifest(folder.manifest().model_copy(update=study))
    lines = str(*advise(tmp_path, 500, error)).splitlines()
    warnings = [line for line in lines if "may suffice" in line]
    assert [warning in line for line in warnings] == [True] * bool(warning)


def test_a_ladder_alone_says_what_a_surrogate_would_have_to_do(tmp_path):
    write_folder(tmp_path, comparison([], PAPER, TUNED))
    out, _ = python(
        "-m", "jaxbreak", "advise", tmp_path, "--solves", "1e2", "--error", 0.05
    )
    assert "take under 2 s a solve, and cost under 200 s" in out
    assert "a budget of 180 s, the price of 18 training trajectories" in out


def test_what_qualifies_a_result_goes_with_the_advice_and_the_tables(tmp_path):
    runs = [run(0.06, pretraining=Pretraining(), noisy_data=True)]
    generation = records.Generation(solve=timing(10.0, end_to_end=(13.0,)), draw=None)
    write_folder(
        tmp_path,
        comparison(
            runs, PAPER, TUNED, facts={"caveat": "it is coarse"}, generation=generation
        ),
    )
    page = write_report(tmp_path).page.read_text(encoding="utf-8")
    advice = str(*advise(tmp_path, 500, 0.1))
    assert "all else adds 3 s a solve" in advice
    for text in (
        advice,
        page,
        (tmp_path / "tables/pde.tex").read_text(encoding="utf-8"),
    ):
        assert "not pretrained ones, for net." in text
        assert "Timings were noisy for net, so the costs are uncertain." in text
        assert "it is coarse" in text


def test_configurations_that_differ_only_in_their_data_are_told_apart(tmp_path):
    runs = [run(0.06, 0.5), run(0.05, 1.0, data_share=0.5, n_train=5)]
    write_folder(tmp_path, comparison(runs, PAPER, TUNED))
    text = str(*advise(tmp_path, 500, 0.1))
    assert "Cheapest: net with a budget of 100 s and 2 trajectories" in text
    assert "Runner-up: net with a budget of 100 s and 5 trajectories" in text


def test_a_noisy_rung_is_named_where_the_advice_rests_on_it(tmp_path):
    tuned = {"clever": (0.05, timing(2.0, noisy=True))}
    write_folder(tmp_path, comparison([], PAPER, tuned))
    advice = str(*advise(tmp_path, 500, 0.1))
    assert "Timings were noisy for the solver at rung clever, so the costs" in advice
    assert "noisy" not in str(*advise(tmp_path, 500, 0.01))


def test_without_a_finer_run_the_references_error_is_said_to_be_unknown(tmp_path):
    caveat = "measured against the reference, whose own error is unknown"
    measured = comparison([], PAPER, TUNED)
    write_folder(tmp_path / "finer", measured)
    write_folder(tmp_path / "none", measured.model_copy(update={"refined": None}))
    assert caveat not in str(*advise(tmp_path / "finer", 500, 1e-3))
    advice = str(*advise(tmp_path / "none", 500, 1e-3))
    assert "error 0)" in advice and caveat in advice


@pytest.mark.parametrize(
    ("model", "keywords"), [("fno", {}), ("mine:Net", {"model": "mine:Net"})]
)
def test_advice_gives_the_line_that_loads_its_model(tmp_path, model, keywords):
    write_folder(tmp_path, comparison([run(0.06)], PAPER, TUNED, model=model))
    (advice,) = advise(tmp_path, 500, 0.1)
    line = str(advice).split(f"To load {model} with a budget of 100 s: ")[1]
    library = types.SimpleNamespace(load_model=lambda *given, **named: (given, named))
    called = eval(line.splitlines()[0], {"jaxbreak": library})
    assert called == ((str(tmp_path), advice.checkpoint), keywords)


def test_nothing_changes_below_one_solve(tmp_path):
    write_folder(tmp_path, comparison([run(0.06, budget_s=0.5)], PAPER, TUNED))
    assert "same for any number" in str(*advise(tmp_path, 500, 0.1))


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({"solves": 0}, "at least 1"),
        ({"solves": math.nan}, "at least 1"),
        ({"solves": (10, math.inf)}, "finite"),
        ({"solves": (100, 10)}, "the fewest and then the most"),
        ({"solves": (10, 1e16)}, "up to 1e.15"),
        ({"solves": (1, 2, 3)}, "as a pair"),
        ({"solves": "10:100"}, "as a pair"),
        ({"error": -1}, "should be an nRMSE"),
        ({"solver_price": 1}, "for both"),
        ({"solver_price": 1, "surrogate_price": 0}, "positive"),
    ],
)
def test_a_senseless_question_is_refused(folder, question, cause):
    with pytest.raises(InputError, match=cause):
        advise(folder, **{"solves": 10, "error": 0.1} | question)


def test_a_range_of_solves_worked_by_hand(tmp_path):
    """The example of docs/deciding.md."""
    write_folder(tmp_path, comparison([run(0.06, 0.1)], PAPER, TUNED))
    (advice,) = advise(tmp_path, (10, 10_000), 0.1)
    assert (advice.method, advice.total_s) == ("net", 1100)
    assert advice.regret == pytest.approx(101 / 20)
    assert (advice.switch_after, advice.switch_method) == (52, "net")
    assert advice.switch_regret == pytest.approx(204.1 / 105.3)
    arguments = "--solves", 10, "--up-to", "1e4", "--error", 0.1
    out, _ = python("-m", "jaxbreak", "advise", tmp_path, *arguments)
    assert out == f"{advice}\n"
    assert "for 10,000 solves, that is 18× the cost of net" in out
    assert "the solver at rung clever for the first 52 solves" in out

    (narrow,) = advise(tmp_path, (40, 60), 0.1)
    assert (narrow.method, narrow.regret) == ("clever", pytest.approx(120 / 106))
    assert narrow.switch_after is None and "no less regret" in str(narrow)


@pytest.mark.parametrize(
    ("solves", "error", "method"),
    [
        ((2, 90), 0.1, "clever"),
        ((200, 1000), 0.1, "net"),
        ((1, 1e9), 0.95, "repeat_frame_0"),
    ],
)
def test_a_method_that_wins_throughout_has_no_regret(folder, solves, error, method):
    (advice,) = advise(folder, solves, error)
    assert (advice.method, advice.regret, advice.switch_after) == (method, 1, None)
    assert "Cheapest throughout" in str(advice)


def test_prices_worked_by_hand_and_by_the_calculator(tmp_path):
    """Data cost 20 × 2, training 80 × 3 and inference 1 × 3, against 2 × 2 a solve."""
    write_folder(tmp_path, comparison([run(0.06, 1.0)], PAPER, TUNED))
    prices = {"surrogate_price": 3, "solver_price": 2}
    (few,), (many,) = (advise(tmp_path, n, 0.1, **prices) for n in (200, 1000))
    assert (few.method, few.total_s, few.total_price) == ("clever", 400, 800)
    assert (many.method, many.total_s, many.total_price) == ("net", 1100, 3280)
    assert "Above 280 solves, net" in str(few) and "Costs are in money" in str(few)
    assert advise(tmp_path, 200, 0.1)[0].method == "net"

    model = {"model": "net", "budget_s": 100, "inference_s": 1, "data_percent": 20}
    rung = {"rung": "clever", "cost_s": 2}
    tables = (pd.DataFrame([row | {"nrmse_avg": 0.06}]) for row in (model, rung))
    assert compute(*tables, **prices)[0].n_star == pytest.approx(280)


def test_a_solver_within_a_surrogate_is_at_the_solvers_price(tmp_path):
    """A solve is 1 s of the network, 2 s of its rung and 2.5 s for a given frame."""
    stored = write_folder(
        tmp_path, comparison([run(0.001)], PAPER, TUNED, given_frames=2)
    )
    manifest = stored.manifest()
    manifest.entries[0]["runs"]["net"][0]["solver"] = "clever"
    stored.write_manifest(manifest)
    (advice,) = advise(tmp_path, 1000, 0.005, surrogate_price=3, solver_price=2)
    assert advice.total_price == pytest.approx(280 + 1000 * (3 + 2 * 4.5))


@pytest.mark.parametrize(
    ("validation", "method"), [(0.04, "net"), (0.051, "fine"), ([0.03, 0.06], "fine")]
)
def test_a_test_error_that_only_just_passes_is_not_relied_on(
    tmp_path, validation, method
):
    runs = [run(0.049, 0.5, validation=validation)]
    write_folder(tmp_path, comparison(runs, {"fine": (0.01, 6.0)}))
    (advice,) = advise(tmp_path, 1e6, 0.05)
    assert advice.method == method
    assert ("Passed over: net" in str(advice)) == (method == "fine")


def test_a_near_miss_is_told_from_the_winner_and_from_the_limit(tmp_path):
    runs = [
        run(0.019, 0.1, validation=0.02023, budget_s=2),
        run(0.017, 0.1, budget_s=6),
    ]
    write_folder(tmp_path, searched(runs, 0.02))
    text = str(*advise(tmp_path, 1e6, 0.02))
    assert "Cheapest: gp on 2 samples [grid=8] with a budget of 6 s," in text
    assert "Passed over: gp on 2 samples [grid=8] with a budget of 2 s," in text
    assert "its error may be 0.0202." in text


def test_noise_is_laid_only_at_the_configuration_that_has_it(tmp_path):
    runs = [run(0.06, 0.1), run(0.3, timing(0.01, noisy=True), budget_s=10)]
    write_folder(tmp_path, comparison(runs, PAPER, TUNED))
    assert "noisy" not in str(*advise(tmp_path, 1e6, 0.1))
    text = str(*advise(tmp_path, 1e6, 0.4))
    assert "Timings were noisy for net with a budget of 10 s, so" in text


def test_a_notebook_displays_advice_as_it_prints(tmp_path):
    write_folder(tmp_path, comparison([run(0.01)], {"coarse": (0.1, 2.0)}))
    (advice,), shown = advise(tmp_path, 500, 0.05), []
    advice._repr_pretty_(types.SimpleNamespace(text=shown.append), cycle=False)
    assert shown == [str(advice)]


@pytest.mark.parametrize(
    ("validation", "seed", "quoted"), [((0.02, 0.01), 1, 0.03), ((0.01, 0.02), 0, 0.04)]
)
def test_the_seed_to_load_is_the_best_on_validation_and_within_the_quoted_error(
    tmp_path, validation, seed, quoted
):
    runs = [
        run(test, 0.5, validation=validation[i], seed=i)
        for i, test in enumerate([0.04, 0.02])
    ]
    write_folder(tmp_path, comparison(runs, PAPER, TUNED, seeds=2))
    (advice,) = advise(tmp_path, 1e6, 0.045)
    assert advice.checkpoint == runs[seed].training.checkpoint
    assert advice.nrmse == pytest.approx(quoted)
    assert advise(tmp_path, 1e6, 0.99 * quoted)[0].method == "fine"
    assert "one training seed" not in str(advice)


def test_a_result_from_one_seed_says_so_wherever_it_is_shown(folder):
    report = write_report(folder)
    assert "from one seed" in report.verdicts[0]
    texts = [str(report), str(advise(folder, 500, 0.1)[0]), report.page.read_text()]
    for text in (*texts, (folder / "tables/pde.tex").read_text()):
        assert "one training seed" in " ".join(text.split())


@pytest.mark.parametrize(
    ("alone", "expected"),
    [
        (timing(10.0, end_to_end=(16.0,)), "all else adds 6 s a solve"),
        (timing(10.0, declared=True), "should be the time of one run alone"),
    ],
)
def test_advice_on_latency_says_what_a_solvers_cost_holds(tmp_path, alone, expected):
    busy = timing(5.0, end_to_end=(8.0,), declared=alone.declared)
    generation = records.Generation(solve=busy, draw=None, latency=alone)
    write_folder(
        tmp_path, comparison([run(0.06)], PAPER, generation=generation, cost="latency")
    )
    assert expected in str(*advise(tmp_path, 500, 0.1))


def latencies(variant="main", **changes):
    """The rung `clever` is cheaper than `fine`, and its timing has these changes."""
    tuned = {"clever": (0.05, timing(2.0).model_copy(update=changes))}
    return comparison([], PAPER, tuned, cost="latency", variant=variant)


@pytest.mark.parametrize("changes", [{"tail": 4.0}, {"end_to_end": (5.0, 5.0, 8.0)}])
def test_a_tail_or_a_start_up_can_miss_a_deadline(tmp_path, changes):
    write_folder(tmp_path, latencies(**changes))
    assert advise(tmp_path, 50, 0.1, deadline_s=8)[0].method == "clever"
    (advice,) = advise(tmp_path, 50, 0.1, deadline_s=7)
    assert advice.method == "fine"
    assert "99% within 8 s, test error 0.05). That misses the deadline." in str(advice)
    assert "On new samples" not in str(advice)


def test_a_problem_that_misses_a_deadline_leaves_advice_on_the_others(tmp_path):
    write_folder(tmp_path, latencies("late", tail=2.0), latencies("early"))
    late, early = advise(tmp_path, 50, 0.1, deadline_s=3)
    assert (late.method, early.method) == (None, "clever")
    assert "the fastest is the solver at rung clever, at 4 s" in str(late)
    with pytest.raises(InputError, match=r"late.* at 4 s; on .*early.* at 2 s"):
        advise(tmp_path, 50, 0.1, deadline_s=1)
