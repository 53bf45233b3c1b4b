import pytest

from jaxbreak import InputError, advise, write_report
from jaxbreak.storage import records
from tests.helpers import python, race, run, timing, write_folder

PAPER, TUNED = {"fine": (0.01, 6.0)}, {"clever": (0.05, 2.0)}


@pytest.fixture
def folder(tmp_path):
    write_folder(
        tmp_path,
        race(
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
            ["Below 100 solves, the solver at clever", "Above 1,800 solves"],
        ),
        (500, 0.03, ("net", 1000), 1250, ["Below 180 solves, the solver at fine"]),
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


def test_a_ladder_alone_says_what_a_surrogate_would_have_to_do(tmp_path):
    write_folder(tmp_path, race([], PAPER, TUNED))
    out, _ = python(
        "-m", "jaxbreak", "advise", tmp_path, "--solves", "1e2", "--error", 0.05
    )
    assert "take under 2 s a solve, and cost under 200 s" in out
    assert "a budget of 180 s, the price of 18 training trajectories" in out


def test_what_qualifies_a_result_goes_with_the_advice_and_the_tables(tmp_path):
    runs = [run(0.06, pretraining=records.Pretraining(), noisy_data=True)]
    generation = records.Generation(solve=timing(10.0, end_to_end=(13.0,)), draw=None)
    write_folder(
        tmp_path,
        race(
            runs, PAPER, TUNED, facts={"caveat": "it is coarse"}, generation=generation
        ),
    )
    page, advice = (
        write_report(tmp_path).page.read_text(encoding="utf-8"),
        str(*advise(tmp_path, 500, 0.1)),
    )
    assert "all else adds 3 s a solve" in advice
    for text in (
        advice,
        page,
        (tmp_path / "tables/pde.tex").read_text(encoding="utf-8"),
    ):
        assert "not pretrained ones: net." in text
        assert "noisy timings: net." in text
        assert "it is coarse" in text


@pytest.mark.parametrize(("solves", "error"), [(0, 0.1), (10, -1), (float("nan"), 0.1)])
def test_a_senseless_question_is_refused(folder, solves, error):
    with pytest.raises(InputError, match="should be"):
        advise(folder, solves, error)
