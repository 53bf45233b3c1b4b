import csv
import math

import pandas as pd
import pytest

from jaxbreak import InputError, compute, write_report
from jaxbreak.core.task import MEAN, PERSISTENCE, ZERO
from jaxbreak.report.calculator import as_csv, as_text
from tests.helpers import comparison, python, run, write_folder

SURROGATES = "model,budget_s,inference_s,nrmse_avg\nnet,1500,0.5,0.1\n"
LADDER = "rung,cost_s,nrmse_avg\nfine,10.5,0.01\ncoarse,2,0.1\nunstable,1,inf\n"


@pytest.fixture
def answer(tmp_path):
    def answer(surrogates=SURROGATES, ladder=LADDER, **prices):
        (tmp_path / "s.csv").write_bytes(surrogates.encode())
        (tmp_path / "l.csv").write_bytes(ladder.encode())
        return compute(tmp_path / "s.csv", tmp_path / "l.csv", **prices)

    return answer


@pytest.mark.parametrize(
    ("row", "n_star", "bound", "phrase"),
    [
        ("0.5,0.1", 1000, None, "N* = 1,000, against coarse"),
        ("0.5,0.05", 150, None, "N* = 150, against fine"),
        ("6.2,0.1", math.inf, None, "inference costs 3.1× the matched rung, coarse"),
        ("0.5,INF", math.inf, None, "error diverged: never"),
        (
            "0.5,0.001",
            None,
            150,
            (
                "no rung is this accurate; if more accuracy costs more than fine "
                "(10.5 s), N* is at"
            ),
        ),
        ("11,0.001", None, math.inf, "gives no bound"),
    ],
)
def test_cases_worked_by_hand(answer, row, n_star, bound, phrase):
    (result,) = answer(SURROGATES.replace("0.5,0.1", row))
    assert (result.n_star, result.n_star_high) == (n_star, bound)
    assert phrase in as_text([result], None)


def test_prices_compare_in_money_and_data_is_paid_at_the_solvers_price(answer):
    assert answer(surrogate_price=3, solver_price=1)[0].n_star == 4500 / (2 - 1.5)
    with_data = (
        "model,budget_s,inference_s,nrmse_avg,data_percent\nnet,1500,0.5,0.1,20\n"
    )
    assert answer(with_data, surrogate_price=3, solver_price=1)[
        0
    ].n_star == pytest.approx((300 + 3600) / 0.5)
    with pytest.raises(InputError, match="both"):
        answer(solver_price=1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffmodel,budget_s,inference_s,nrmse_avg\r\nnet,1500,0.5,0.1\r\n",
        "model;budget_s;inference_s;nrmse_avg\nnet;1500;0,5;1,0E-01",
        (
            "My model, measured in May,,,\n\n Model , Budget S ,INFERENCE_S, nrmse "
            "avg \n,,,\nnet , 1.5e3, .5 ,0.1\n\n"
        ),
        (
            "nrmse_avg\tnotes\tinference_s\tbudget_s\tmodel\n0.1\tfast, "
            "cheap\t0.5\t1500\tnet\n"
        ),
        ",model,budget_s,inference_s,nrmse_avg\n0,net,1500,0.5,0.1\n",
    ],
)
def test_files_as_people_save_them_give_the_same_answer(answer, text):
    assert answer(text) == answer()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1500", "-1", r"s\.csv, row 2, column budget_s: should not be negative"),
        ("0.5", "", "row 2, column inference_s: is empty"),
        ("0.5", "inf", "should not be infinite"),
        ("0.5", "5 ms", "in seconds and without units"),
        ("0.1", "nan", "write inf for a run that diverged"),
        ("1500", '"1,500"', "'1,500' is ambiguous"),
        ("0.5", "0,5", "row 2: a cell has no column"),
        ("nrmse_avg", "nrmse_avg,nrmse_wrost", "did you mean nrmse_worst"),
        ("inference_s", "inference_ms", "did you mean inference_s.*in seconds"),
        ("0.1\n", "3%\n", "as a fraction"),
        ("nrmse_avg", "error", "no column nrmse_avg"),
        ("nrmse_avg", "nrmse_avg,model", "two columns called model"),
        (
            SURROGATES,
            "model;budget_s;inference_s;nrmse_avg\nnet;1.500;0,5;0,1",
            "'1.500' is ambiguous",
        ),
        ("0.1\n", "0.1\nTotal,1500,0.5,0.1", "row 3: 'Total' looks like a summary"),
        (SURROGATES, "", "no header row"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(answer, old, new, message):
    with pytest.raises(InputError, match=message):
        answer(SURROGATES.replace(old, new))


KEYED = "problem,model,budget_s,inference_s,nrmse_avg\nheat flow,net,1500,0.5,0.1\n"
RUNGS = "problem,ladder,rung,cost_s,nrmse_avg\nheat flow,all,fine,10.5,0.01\n{},coarse,2,0.1\n"


@pytest.mark.parametrize(
    "keys",
    ["Heat Flow,ALL", "heat\xa0flow,all", "\ufeffheat_flow\u200b,all", "heat-flow,all"],
)
def test_a_rung_counts_however_its_problem_is_spelled(answer, keys):
    (found,) = answer(KEYED, RUNGS.format(keys))
    assert (found.rung, found.n_star) == ("coarse", 1000)


@pytest.mark.parametrize("problem", ["heat flwo", "# heat flow", "“heat flow”"])
def test_a_rung_that_no_surrogate_uses_is_named(answer, problem):
    with pytest.warns(UserWarning, match=f"row 3 is not used.* for {problem}"):
        answer(KEYED, RUNGS.format(f"{problem},all"))


@pytest.mark.parametrize(
    ("ladder", "message"),
    [
        ('rung,cost_s,nrmse_avg,note\nfine,10.5,0.01,"a\ncoarse,2,0.1,b\n', "row 2: a quot"),
        ('rung,cost_s,nrmse_avg\n"coarse,2,0.1\n"fine",10.5,0.01\n', "row 2: a quot"),
        ('rung,cost_s,nrmse_avg,"note\ncoarse,2,0.1,"b"\nfine,10.5,0.01,\n', "row 1: a quot"),
        ("coarse,2,0.1\nrung,cost_s,nrmse_avg\nfine,10.5,0.01\n", "row 1: .* move it above"),
    ],
)  # fmt: skip
def test_no_rung_is_lost_in_a_quote_or_above_the_header(answer, ladder, message):
    with pytest.raises(InputError, match=message):
        answer(ladder=ladder)


def test_a_note_may_have_several_lines(answer):
    noted = LADDER.replace("avg", "avg,note").replace("0.01", '0.01,"slow,\nbut good"')
    assert answer(ladder=noted) == answer()


def test_a_ladder_from_a_run_gives_that_runs_n_star_and_an_ambiguous_join_is_refused(
    answer, tmp_path
):
    paper, tuned = {"fine": (0.01, 6.0)}, {"clever": (0.05, 0.5)}
    comparisons = [
        comparison([run(0.1, 0.4)], paper, tuned, problem="=pde"),
        comparison([], paper, problem="other"),
    ]
    write_folder(
        tmp_path / "run",
        *comparisons,
        comparison([], paper, problem="other", variant="hard"),
    )
    expected = write_report(tmp_path / "run").results
    ladder = (tmp_path / "run/ladder.csv").read_text()
    surrogates = "problem,model,budget_s,inference_s,nrmse_avg,nrmse_worst\n=pde,net,100,0.4,0.1,0.1\n"
    with pytest.warns(UserWarning, match="no model for other"):
        got = [(a.ladder, a.case, a.rung, a.n_star) for a in answer(surrogates, ladder)]
    assert got == list(
        expected[["ladder", "case", "rung", "n_star"]].itertuples(
            index=False, name=None
        )
    )

    for text, message in [
        (SURROGATES, "several values of problem"),
        (
            surrogates.replace("=pde", "other"),
            r"several values of variant \(hard, main\)",
        ),
        (surrogates.replace("=pde", "heat"), "has no rung for heat"),
    ]:
        with pytest.raises(InputError, match=message):
            answer(text, ladder)
    with pytest.raises(InputError, match="row 5, column rung: row 2 has the same name"):
        answer(ladder=LADDER + "fine,3,0.01\n")


@pytest.mark.parametrize("given_frames", [1, 2])
def test_a_reports_own_files_give_its_n_star(answer, tmp_path, given_frames):
    runs = [
        run([0.01, 0.03], 1 / 3, train_s=81.7),
        run([0.04, 0.2], 0.01, data_share=0.5),
        run([0.598, 0.598], 0.001, budget_s=10),
        run([0.1, math.inf], budget_s=200),
    ]
    measured = comparison(
        runs,
        {"fine": ([0.01, 0.02], 6.0), "coarse": ([0.1, 0.15], 3.0)},
        {"clever": ([0.02, 0.3], 2.7)},
        baselines={PERSISTENCE: 0.6, ZERO: 1.0, MEAN: 0.8},
        given_frames=given_frames,
    )
    folder = write_folder(tmp_path / "run", measured).path
    write_report(folder)
    rows = pd.concat(pd.read_csv(folder / f"{n}.csv") for n in ("results", "front"))
    assert {math.inf} < set(rows.n_star)
    for row in rows.itertuples():
        surrogates = (
            "model,budget_s,inference_s,nrmse_avg,nrmse_worst\n"
            f"net,{row.spent_s},{row.inference_s},{row.nrmse},{row.nrmse}"
        )
        answers = answer(surrogates, (folder / "ladder.csv").read_text())
        (found,) = [a for a in answers if (a.ladder, a.case) == (row.ladder, row.case)]
        assert found.n_star == pytest.approx(row.n_star)
        assert found.rung == (None if pd.isna(row.rung) else row.rung)


@pytest.mark.parametrize("name", ["<script>", "=1+1", "$x_1", "a_b & c", "[bold]x"])
def test_names_stay_text(answer, name):
    answers = answer(SURROGATES.replace("net", name))
    assert name in as_text(answers, None)
    assert (
        next(csv.DictReader(as_csv(answers).splitlines()))["model"]
        == "'" * name.startswith("=") + name
    )


def test_the_command_imports_nothing_slow(answer, tmp_path):
    answer()
    out, err = python(
        "-X",
        "importtime",
        "-m",
        "jaxbreak",
        "compute",
        "s.csv",
        "l.csv",
        "--csv",
        cwd=tmp_path,
    )
    assert out.splitlines()[1] == ",,net,1500.0,,avg,0.1,0.5,coarse,2.0,1000.0,"
    assert not {line.split()[-1] for line in err.splitlines()} & {
        "jax",
        "pandas",
        "matplotlib",
        "scipy",
    }


def test_data_frames_give_what_their_files_do(answer, tmp_path):
    expected = answer()
    models, rungs = (pd.read_csv(tmp_path / name) for name in ("s.csv", "l.csv"))
    assert compute(models.set_index("model"), rungs) == expected
    rungs.loc[1, "cost_s"] = math.nan
    with pytest.raises(InputError, match="ladder, row 1, column cost_s: is empty"):
        compute(tmp_path / "s.csv", rungs)
