import math
import re

import pandas as pd
import pytest

from jaxbreak import InputError
from jaxbreak.analysis.results import Analysis
from jaxbreak.core.task import PERSISTENCE
from jaxbreak.report.report import _publish, write_report
from jaxbreak.report.verdicts import answer, verdict
from tests.helpers import comparison, run, write_folder
from tests.report.programs import in_browser
from tests.report.studies import PAPER, TUNED

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["<script>", "=1+1", "$x_1", "a_b & c", "_$x_{1$ [bold]"]


@pytest.mark.parametrize(
    ("error", "inference_s", "phrases"),
    [
        (
            0.1,
            1.55,
            [
                "error of 0.1 and never pays off",
                "it is 3.1× slower",
                "breaks even after 22 solves",
            ],
        ),
        (0.1, 0.4, ["pays off against a tuned solver after 1,000 solves"]),
        (0.6, 0.05, ["after at least 2,000 solves"]),
        (0.1, 12.0, ["24× slower", "it never does (2× slower)"]),
        (0.95, 0.1, ["no better than repeating frame 0"]),
        (math.inf, 0.1, ["diverges"]),
    ],
)
def test_the_verdict_says_why_and_by_how_much(error, inference_s, phrases):
    runs = [run(0.8, budget_s=10), run(error, inference_s)]
    sentence = verdict(Analysis(comparison(runs, PAPER, TUNED)), "net")
    assert all(phrase in sentence for phrase in ["100 s", *phrases]), sentence


def test_the_files_of_a_report(tmp_path):
    runs = [run(math.inf, budget_s=10), run(0.1 / 3, budget_s=100, data_share=None)]
    write_folder(
        tmp_path,
        comparison(runs, PAPER, TUNED),
        comparison(runs, PAPER, TUNED, variant="harder"),
    )
    report = write_report(tmp_path)

    table = pd.read_csv(tmp_path / "results.csv")
    assert ",".join(table.columns).startswith(
        "problem,variant,model,budget_s,spent_s,n_train,data_percent,ladder,case,nrmse,inference_s,rung,rung_s,n_star,n_star_low,n_star_high,flags"
    )
    assert len(table) == 2 * 2 * 2 * 2
    assert table.nrmse.tolist() == pytest.approx(
        report.results.nrmse.tolist(), rel=1e-14
    )
    assert set(table.query("budget_s == 10").n_star) == {math.inf}
    assert set(table.query("budget_s == 100").allocation) == {"power_law"}

    ladder = pd.read_csv(tmp_path / "ladder.csv")
    assert (
        ",".join(ladder.columns)
        == "problem,variant,ladder,rung,cost_s,nrmse_avg,nrmse_worst,cost_kind,p99_s"
    )
    assert ladder.query("variant == 'main' and ladder == 'paper'").rung.tolist() == [
        "unstable",
        "fine",
        "reference",
    ]

    page = report.page.read_text(encoding="utf-8")
    figures = ["work_precision", "speed_up", "cheapest", "fields"]
    for trend in ("budget", "problems", "difficulty"):
        figures += [trend, f"{trend}_n_star"]
    figures += ["crossing", "rollout", "savings"]
    assert re.findall(r"figures/(\w+)\.pdf", page) == figures
    assert (
        page.count('src="data:image/png')
        == len(list(tmp_path.glob("figures/*.png")))
        == len(figures)
    )
    assert page.index("pde (harder): net pays off after 20 solves") < page.index("<img")
    assert "L40S" not in page
    for name in figures:
        pdf = (tmp_path / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert {path.name for path in tmp_path.glob("tables/*")} == {
        stem + ending
        for stem in ("pde", "pde_harder")
        for ending in (
            *(".csv", ".tex", "-ladder.csv", "-ladder.tex"),
            *("-paper.tex", "-worst.tex", "-paper-worst.tex"),
        )
    }
    assert all(
        text in page for text in ["u_t = 0", "No scaling law for pde", "test (2 cores"]
    )
    assert len(report.verdicts) == 2


@pytest.mark.parametrize(
    ("runs", "phrases"),
    [
        ({}, ["no model has been trained", "the cost to beat is 6 s per solve (fine)"]),
        ({"a": [run(math.inf)]}, ["use the classical solver", "diverges"]),
        (
            {"a": [run(0.95)]},
            ["use the classical solver", "no better than repeating frame 0"],
        ),
        (
            {"a": [run(0.1, 1.55)], "b": [run(0.2, 9.0)]},
            ["use the classical solver", "accurate, a with", "3.1×"],
        ),
        (
            {
                "a": [run(0.06, 1.0)],
                "b": [run(0.2, 0.1)],
                "c": [run(0.1, 0.4), run(0.08, 3.0, budget_s=200)],
            },
            [
                "c pays off after 1,000 solves, at an error of 0.1.",
                "2 of 3 models",
                "budget of 100 s",
            ],
        ),
    ],
)
def test_a_problem_has_one_short_answer(runs, phrases):
    text = " ".join(answer(Analysis(comparison(runs, PAPER, TUNED))))
    assert all(phrase in text for phrase in phrases), text


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Odd names and extreme errors, at one budget and on one test trajectory."""
    errors = (0.1, 0.0, 1e30, math.inf, 0.95)
    runs = {name: [run(error)] for name, error in zip(NAMES, errors, strict=True)}
    named = comparison(runs | {"waiting": []}, PAPER, TUNED, problem="@$\\bad$/..")
    return write_report(
        write_folder(tmp_path_factory.mktemp("awkward"), named, title="<script>").path
    )


def test_users_text_stays_text(awkward):
    folder = awkward.page.parent
    page = awkward.page.read_text(encoding="utf-8")
    assert "<script>" not in page
    assert all(text in page for text in ["&lt;script&gt;", "a_b &amp; c"])
    assert all(name in str(awkward) for name in NAMES)
    assert awkward.results.model.unique().tolist() == NAMES
    inert = [name.replace("=", "'=") for name in NAMES]
    assert pd.read_csv(folder / "results.csv").model.unique().tolist() == inert
    assert pd.read_csv(folder / "tables/bad.csv").columns[2:7].tolist() == inert
    escaped = [
        r"$<$script$>$",
        r"=1+1",
        r"\$x\_1",
        r"a\_b \& c",
        r"\_\$x\_\{1\$ {[}bold{]}",
    ]
    text = (folder / "tables/bad.tex").read_text(encoding="utf-8")
    assert all(f" & {name} & " in text for name in escaped)


def test_extreme_errors_and_a_model_without_runs(awkward):
    assert {0.0, math.inf} < set(awkward.results.nrmse)
    assert "waiting has no finished run" in str(awkward)


_LAYOUT = """page => {
  const box = selector => page.querySelector(selector).getBoundingClientRect();
  const diagram = page.querySelector("img");
  const top = box("img").top;
  page.querySelectorAll("details").forEach(details => details.open = true);
  return {
    first: [...page.body.children].slice(0, 2).map(e => e.className || e.tagName),
    diagram: diagram.alt,
    top,
    right: box("img").right,
    shrunk: diagram.width / diagram.naturalWidth,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scrolling: [...page.querySelectorAll(".scroll:has(table)")]
      .filter(box => box.scrollWidth > box.clientWidth).length,
    broken: [...page.images].filter(image => !image.naturalWidth).length,
    scripts: page.scripts.length,
    text: page.body.innerText,
  };
}"""


def test_the_page_in_a_browser_on_a_desktop_and_a_phone(awkward, tmp_path):
    widths = 1200, 360
    for width, seen in zip(
        widths, in_browser(awkward.page, _LAYOUT, widths, tmp_path), strict=True
    ):
        assert seen["first"] == ["H1", "verdict"]
        assert seen["diagram"] == "Work-precision diagram"
        assert seen["top"] < 800 and seen["right"] <= width
        assert seen["shrunk"] > 0.5  # so that its text can be read
        assert (seen["overflow"], seen["broken"], seen["scripts"]) == (0, 0, 0)
        assert all(name in seen["text"] for name in NAMES)
        assert not seen["scrolling"]


def test_a_ladder_alone_has_a_page(tmp_path):
    write_folder(
        tmp_path,
        comparison(
            [], {"exact": (0.0, 1.0)}, baselines={PERSISTENCE: 0.0}, refined=math.inf
        ),
    )
    page = write_report(tmp_path).page.read_text(encoding="utf-8")
    assert re.findall(r"figures/(\w+)\.pdf", page) == [
        "work_precision",
        "fields",
        "savings",
    ]
    assert "no model has been trained" in page


def test_only_an_earlier_reports_files_are_removed(tmp_path):
    _publish(
        tmp_path, {"tables/old.tex": "", "figures/old.pdf": b"", "tables/kept.csv": "1"}
    )
    for name in ("tables/mine.tex", "figures/mine.pdf", "notes.txt"):
        (tmp_path / name).write_text("mine")
    with (tmp_path / ".report-files").open("a") as index:
        index.write("tables/../notes.txt\n")
    _publish(tmp_path, {"tables/kept.csv": "2"})
    left = {path.name: path.read_text() for path in tmp_path.rglob("[!.]*.*")}
    assert left == {
        "mine.tex": "mine",
        "mine.pdf": "mine",
        "notes.txt": "mine",
        "kept.csv": "2",
    }


def test_a_folder_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        write_report(tmp_path)
    write_folder(tmp_path, comparison([run(0.1)], PAPER))
    (tmp_path / "records/record-0.json").write_text('{"solve": ')
    with pytest.raises(InputError, match=r"record-0\.json is damaged"):
        write_report(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        write_report(tmp_path)


def test_a_bare_ladder_says_how_far_to_trust_the_reference(tmp_path):
    write_folder(
        tmp_path, comparison([], {"coarse": (0.1, 10 / 86_934)}, refined=0.016)
    )
    text = " ".join(str(write_report(tmp_path)).split())
    assert "which is itself 0.016 from a finer run" in text and "87,000×" in text
