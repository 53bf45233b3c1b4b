import math

import pandas as pd
import pytest

from jaxbreak import InputError
from jaxbreak.analysis.results import results
from jaxbreak.report import words
from jaxbreak.report.report import write_report
from tests.helpers import race, run, write_folder

PAPER, TUNED = {"fine": (0.01, 6.0), "unstable": (math.inf, 2.0)}, {"clever": (0.05, 0.5), "crude": (0.5, 0.1)}


@pytest.mark.parametrize(
    ("error", "inference_s", "phrases"),
    [
        (0.1, 1.55, ["error of 0.1 and never pays off", "costs 3.1×", "breaks even after 22 solves"]),
        (0.1, 0.4, ["pays off against a tuned solver after 1,000 solves"]),
        (0.6, 0.05, ["after at least 2,000 solves"]),
        (0.1, 12.0, ["costs 24×", "it never does (2× the matched solver)"]),
        (0.95, 0.1, ["no better than repeating frame 0"]),
        (math.inf, 0.1, ["diverges"]),
    ],
)
def test_the_verdict_says_why_and_by_how_much(error, inference_s, phrases):
    (pair,) = words.headline(results(race([run(0.8, budget_s=10), run(error, inference_s)], PAPER, TUNED)))
    sentence = words.verdict("pde", *pair)
    assert all(phrase in sentence for phrase in ["100 s", *phrases]), sentence


def test_the_files_of_a_report(tmp_path):
    runs = [run(math.inf, budget_s=10), run(0.1 / 3, budget_s=100, data_share=None)]
    write_folder(tmp_path, race(runs, PAPER, TUNED), race(runs, PAPER, TUNED, variant="harder"))
    report = write_report(tmp_path)

    table = pd.read_csv(tmp_path / "results.csv")
    assert ",".join(table.columns).startswith(
        "problem,variant,model,budget_s,spent_s,n_train,data_percent,ladder,case,nrmse,inference_s,rung,rung_s,"
        "n_star,n_star_low,n_star_high,flags"
    )
    assert len(table) == 2 * 2 * 2 * 2
    assert table.nrmse.tolist() == pytest.approx(report.results.nrmse.tolist(), rel=1e-14)
    assert set(table.query("budget_s == 10").n_star) == {math.inf}
    assert set(table.query("budget_s == 100").allocation) == {"power_law"}

    ladder = pd.read_csv(tmp_path / "ladder.csv")
    assert ",".join(ladder.columns) == "problem,variant,ladder,rung,cost_s,nrmse_avg,nrmse_worst"
    assert ladder.query("variant == 'main' and ladder == 'paper'").rung.tolist() == ["unstable", "fine", "reference"]

    page = report.page.read_text(encoding="utf-8")
    assert page.count("data:image/png") == len(list(tmp_path.glob("figures/*.png"))) == 4
    assert all(text in page for text in ["u_t = 0", "No scaling law for pde", "test (2 cores"])
    assert len(report.verdicts) == 2


def test_users_text_stays_text(tmp_path):
    name = "=1+1 <script> $x_{1$ [bold]"
    write_folder(tmp_path, race([run(0.1)], PAPER, TUNED, model=name, problem="@$\\bad$"), title=name)
    report = write_report(tmp_path)
    assert "<script>" not in report.page.read_text(encoding="utf-8")
    assert name in str(report)
    assert set(pd.read_csv(tmp_path / "results.csv").model) == {f"'{name}"}
    assert set(report.results.model) == {name}


def test_a_folder_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        write_report(tmp_path)
    write_folder(tmp_path, race([run(0.1)], PAPER))
    (tmp_path / "records/record-0.json").write_text('{"solve": ')
    with pytest.raises(InputError, match=r"record-0\.json is damaged"):
        write_report(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        write_report(tmp_path)
