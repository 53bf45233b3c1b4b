import importlib
import io
import math
import re
import subprocess
from types import SimpleNamespace

import pandas as pd
import pytest

from jaxbreak.analysis.results import Analysis
from jaxbreak.experiments.paper import published
from jaxbreak.report import (
    caveats,
    cells,
    columns,
    exports,
    inversions,
    latex,
    laws,
    numbers,
    submission,
    tables,
)
from jaxbreak.report.figures.style import BUILT_IN
from jaxbreak.report.tables import Table
from jaxbreak.storage.manifest import Manifest
from tests.helpers import HARDWARE, comparison, run, timing
from tests.report.programs import program
from tests.report.studies import PAPER, TUNED, crowded, hidden_winner, searched


def manifest(problems=(), models=(), scale="paper"):
    study = {"problems": problems, "models": models}
    return Manifest(
        title="", axis="", scale=scale, study=study, hardware=HARDWARE, versions={}
    )


def test_an_unfinished_study_says_that_its_inversions_are_missing():
    (forward,) = caveats.on_progress(manifest([{"name": "darcy"}]))
    inverse = manifest([{"name": "darcy", "inverse": {"noise": 0.01}}])
    assert "unfinished" in forward and "inversions" not in forward
    assert "inversions" in caveats.on_progress(inverse)[0]
    assert not caveats.on_progress(inverse.replace(finished=True))


def compare(problem, model, scale="paper"):
    labels = {
        "problem": problem.get("label") or problem["name"],
        "model": model.get("label") or model["name"],
    }
    s = Analysis(
        comparison(
            [run(0.1, budget_s=1000)],
            PAPER,
            TUNED,
            variant=problem.get("variant", "main"),
            **labels,
        )
    )
    return published.beside_ours(manifest([problem], [model], scale), s)


@pytest.mark.parametrize(
    ("problem", "nrmse", "n_star"),
    [
        ({"name": "navier_stokes", "label": "gray_scott"}, 0.0073, 32158),
        ({"name": "ks_1d"}, 0.002345, math.inf),
        ({"name": "ks_2d"}, 0.1471, 533930),
        (
            {
                "name": "gray_scott",
                "variant": "short",
                "options": {"frames": 25, "horizon": 250},
            },
            0.0413,
            73188,
        ),
    ],
)
def test_published_values_stand_beside_ours(problem, nrmse, n_star):
    row = (
        compare(problem, {"name": "ffno", "label": "mine"})
        .query("budget_s == 1000 and case == 'avg'")
        .iloc[0]
    )
    assert row.model == "mine"
    assert (
        row.nrmse,
        row.n_star,
        row.nrmse_published,
        row.n_star_published,
    ) == pytest.approx((0.1, 200, nrmse, n_star))


@pytest.mark.parametrize(
    ("problem", "model", "scale"),
    [
        ({"name": "ks_2d"}, {"name": "ffno"}, "small"),
        ({"name": "own:pde", "label": "ks_2d"}, {"name": "ffno"}, "paper"),
        ({"name": "ks_2d", "options": {"biharmonic": True}}, {"name": "ffno"}, "paper"),
        (
            {"name": "gray_scott", "variant": "rollout_25", "options": {"frames": 25}},
            {"name": "ffno"},
            "paper",
        ),
        ({"name": "ks_2d"}, {"name": "own:Net", "label": "ffno"}, "paper"),
        ({"name": "ks_2d"}, {"name": "ffno", "options": {"width": 4}}, "paper"),
        (
            {"name": "ks_2d"},
            {"name": "poseidon_t", "options": {"pretrained": False}},
            "paper",
        ),
        ({"name": "ks_2d"}, {"name": "walrus"}, "paper"),
    ],
)
def test_nothing_else_is_compared(problem, model, scale):
    assert compare(problem, model, scale) is None


@pytest.mark.parametrize("name", ["ks_dimension", "gs_rollout", "breakflow_reynolds"])
def test_each_problem_of_an_experiment_finds_its_own_values(name):
    study = (
        importlib.import_module(f"jaxbreak.experiments.{name}")
        .study("paper")
        .model_dump()
    )
    found = {
        tuple(compare(problem, study["models"][0]).nrmse_published.dropna())
        for problem in study["problems"]
    }
    assert len(found) == len(study["problems"])


def test_a_table_has_a_column_for_each_model():
    runs = {
        "a": (run(0.1, budget_s=10), run(0.6, 0.05, data_share=None)),
        "b": (run(math.inf),),
    }
    s = Analysis(comparison(runs, PAPER, TUNED))
    files = exports.files(manifest(), [s, s], [None, None])
    assert files["tables/pde_2.csv"] == files["tables/pde.csv"]
    table = pd.read_csv(
        io.StringIO(files["tables/pde.csv"]), index_col=["budget_s", "metric"]
    )
    row = table.loc[100, "N* avg, tuned"].tolist()
    assert row == [pytest.approx(2000), math.inf, "coarsest_rung", "diverged"]
    text = files["tables/pde.tex"]
    assert r"100 s & a & 1 & 2$^\dagger$ & \textbf{\boldmath 0.60}" in text
    assert (
        r"$\geq$2,000}" in text and r" & b & 1 & 2 & diverged & -- & $\infty$" in text
    )


def test_a_row_has_its_configuration_intervals_and_spread_and_the_best_is_bold():
    def seeds(errors, cost, **more):
        cost = timing(0.9 * cost, cost, 1.1 * cost)
        return [run(e, cost, seed=i, **more) for i, e in enumerate(errors)]

    runs = {
        "sharp": seeds([0.06, 0.07, 0.08], 0.4, options={"width": 64}, parameters=4096),
        "fast": seeds([0.2, 0.3, 0.4], 0.1),
        "zeros": seeds([1, 1, 1], 1e-6),
    }
    table = submission.table(Analysis(comparison(runs, PAPER, TUNED)), "tuned", "avg")
    sharp, fast, zeros = (dict(zip(table.header, r, strict=True)) for r in table.rows)
    assert (table.remarks[0], sharp["Params"]) == (
        "width=64; flagged wide_gap",
        "4,096",
    )
    assert sharp["nRMSE"].startswith("0.070 ± 0.010\n(0.06")
    assert fast["N*"].startswith("250\n(24") and fast["Speed-up"].startswith(
        "5.0×\n(4."
    )
    assert zeros["Speed-up"] == "trivial" and "over 3 training seeds" in table.title
    best = {(row, table.header[column]) for row, column in table.bold}
    assert best == {(0, "nRMSE"), (1, "Speed-up"), (1, "N*")}


def test_a_table_has_the_configuration_that_the_verdict_names():
    table = submission.table(
        Analysis(comparison(hidden_winner(), PAPER, TUNED)), "tuned", "avg"
    )
    shown = list(zip(table.remarks, (row[-1] for row in table.rows), strict=True))
    assert shown == [("width=64", "∞"), ("width=8; flagged wide_gap", "250")]


def test_a_search_has_the_name_budget_and_costs_that_the_terminal_gives():
    analysis = Analysis(searched([run(0.06, 0.1, budget_s=b) for b in (6.05251, 20)]))
    table = submission.table(analysis, "tuned", "avg")
    (row,), (remark,) = table.rows, table.remarks
    assert (row[0], row[1], row[-1]) == ("6.05 s", "gp", "15")
    # Both runs' training, and the larger one's data: (4.84 + 16 + 4) / 0.4.
    said = "grid=8; chosen by the search net; N* with the whole search is 62"
    assert remark.startswith(said)


def test_a_caption_warns_only_of_flags_that_mark_its_own_rows():
    runs = [run(0.1, 1.0, budget_s=10), run(0.1, timing(1.0, noisy=True))]
    paper = PAPER | {"unstable": (math.inf, timing(2.0, noisy=True))}
    analysis = Analysis(comparison(runs, paper, TUNED))
    assert submission.table(analysis, "tuned", "avg").remarks == ["", "flagged noisy"]
    files = exports.files(manifest(), [analysis], [None])
    assert "Timings were noisy for net" in files["tables/pde.tex"]
    ladder = files["tables/pde-ladder.tex"]
    assert ladder.count("noisy") == 1 and re.search(r"unstable.*\n.*noisy", ladder)
    assert "has no interval" in files["tables/pde-worst.tex"]


def test_the_legend_describes_every_column_of_every_file():
    analysis = Analysis(comparison([run(0.1)], PAPER))
    frames = {
        "results.csv": tables.results_frame([]),
        "ladder.csv": tables.ladder_frame([analysis]),
        "curves.csv": tables.curves_frame([]),
        "scaling.csv": laws.frame([]),
        "inversions.csv": inversions.results_frame([]),
        "inversion_ladder.csv": inversions.ladder_frame([]),
    }
    for name, frame in frames.items():
        described = set(" ".join(columns.FILES[name][1]).split())
        if name == "inversions.csv":
            described |= set(frame) & set(frames["results.csv"])
        assert described == set(frame), name


def test_a_flag_goes_with_every_figure_that_it_voids():
    runs = {"zeros": [run(1.0, 0.005, budget_s=1000)], "sharp": [run(1e-5, 0.1)]}
    analysis = Analysis(comparison(runs, PAPER, TUNED, problem="ks_2d"))
    study = manifest([{"name": "ks_2d"}], [{"name": "ffno", "label": "zeros"}])
    files = exports.files(study, [analysis], [published.beside_ours(study, analysis)])

    exact = pd.read_csv(io.StringIO(files["tables/ks_2d.csv"]), index_col=[0, 1])
    row = exact.loc[1000, "Speed-up avg, paper"]
    assert (row["zeros"], row["flags of zeros"]) == (1200, "trivial")
    text = files["tables/ks_2d-paper.tex"]
    assert "1,200" not in text and "1.0 (trivial) & trivial & trivial" in text
    assert r"100$\times$$^\ddagger$" in text and "below the reference's own" in text

    both = pd.read_csv(io.StringIO(files["tables/ks_2d-published.csv"]))
    assert set(both.dropna(subset="n_star")["flags"]) == {"trivial"}
    assert "& trivial & 533,930" in files["tables/ks_2d-published.tex"]
    for table in tables.summary(analysis):
        assert "1,200" not in str(table.rows)


@pytest.mark.parametrize(
    ("as_text", "values", "expected"),
    [
        (numbers.ratio, (0.1213, 0.1181, 0.1234), ("0.121×", "0.118 to 0.123")),
        (numbers.ratio, (46.2, 44.1, 52.3), ("46×", "44 to 52")),
        (numbers.ratio, (1.44, 1.43, 1.46), ("1.44×", "1.43 to 1.46")),
        (numbers.ratio, (1.248, 1.167, 1.3002), ("1.25×", "1.17 to 1.30")),
        (numbers.ratio, (0.916, 0.7, 0.984, 3), ("0.916×", "0.700 to 0.984")),
        (numbers.error, (0.0017, 0.0014, 0.002), ("0.0017", "0.0014 to 0.0020")),
        (numbers.solves, (5912, 5871, 5932), ("5,910", "5,870 to 5,930")),
        (numbers.solves, (5912, 5871, math.inf), ("5,900", "5,900 to never")),
        (numbers.solves, (7200, 7200, 7200), ("7,200", "")),
    ],
)
def test_rounding_neither_hides_nor_widens_an_interval(as_text, values, expected):
    assert numbers.with_interval(as_text, *values) == expected


@pytest.mark.parametrize(
    ("cost", "said"), [(1.002, "1.00×"), (1.08, "1.08×"), (3, "3×")]
)
def test_a_near_tie_keeps_the_figures_that_show_how_near(cost, said):
    assert cells.slowdown(SimpleNamespace(inference_s=cost, rung_s=1)) == said


def test_cells_stay_under_their_headings_when_only_some_rows_chose_a_setting():
    runs = [run(0.2, budget_s=10), run(0.1, options={"width": 64})]
    (table,) = tables.summary(Analysis(comparison(runs, PAPER, TUNED)))
    rows = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    assert [row["Chosen"] for row in rows] == ["", "", "width=64", "width=64"]
    assert "speed-up 6.0×\n" in rows[-1]["N*, paper ladder"]


def test_large_numbers_are_written_out():
    assert numbers.ratio(1_234_567) == "1,200,000×"
    assert [numbers.size(n) for n in (0, 2.5e6, 3e10)] == ["0.0 kB", "2.5 MB", "30 GB"]


def test_a_long_table_continues_between_groups():
    rows = [[f"model{i // 14}", f"row{i}"] for i in range(112)]
    text = latex.render(
        Table("Long", ["Model", "Row"], rows), "long", "", text_columns=1
    )
    assert [part.count("& row") for part in text.split(r"\begin{table*}")[1:]] == [
        42,
        42,
        28,
    ]
    assert text.count(r"\label") == 1


def test_a_table_has_the_speed_up_where_n_star_is_infinite():
    analysis = Analysis(comparison([run(0.1, 1.0)], PAPER, TUNED))
    text = exports.files(manifest(), [analysis], [None])["tables/pde.tex"]
    assert r"0.10 & 0.50$\times$ & $\infty$ \\" in text and "never breaks even" in text


def compiled(files, folder, options=""):
    """What pdfLaTeX says of an article that holds these tables."""
    pdflatex = program("pdflatex", remedy="apt-get install texlive-latex-recommended")
    body = "".join(text for name, text in files.items() if name.endswith(".tex"))
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}"
    preamble += r"\begin{document}"
    (folder / "paper.tex").write_text(preamble + body + r"\end{document}", "utf-8")
    command = [pdflatex, "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout
    return done.stdout.decode(errors="replace")


@pytest.mark.parametrize(("models", "options"), [(2, ""), (8, ""), (2, "twocolumn")])
def test_the_tables_fit_the_page(tmp_path, models, options):
    analysis = Analysis(crowded(models=BUILT_IN[:models], budgets=[1000, 8000]))
    log = compiled(exports.files(manifest(), [analysis], [None]), tmp_path, options)
    assert "Overfull" not in log and "too large" not in log


def test_the_latex_compiles_whatever_the_names_and_flags(tmp_path):
    names = ["<script>", "$x_1", "a_b & c", "[50%] #1 ~^\\", "* ν–é"]
    runs = dict.fromkeys(names, (run(0.1, 1e-5, data_share=None),))
    runs |= {"exact": (run(1e-5),), "zeros": (run(1.0),), "crude": (run(0.6, 0.05),)}
    s = Analysis(comparison(runs, PAPER, TUNED, problem="ks_2d"))
    study = manifest(
        [{"name": "ks_2d"}], [{"name": "ffno", "label": name} for name in names]
    )
    files = exports.files(study, [s], [published.beside_ours(study, s)])
    assert all(
        "arXiv:2605.15399" in files[f"tables/ks_2d-published.{suffix}"]
        for suffix in ("csv", "tex")
    )
    assert "Output written" in compiled(files, tmp_path)
