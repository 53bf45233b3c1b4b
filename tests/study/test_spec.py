import pytest

import jaxbreak
from jaxbreak import InputError
from jaxbreak.study import spec

HEAD = 'scale = "smoke"\nbudgets = [1, 2]\n'
STUDY = HEAD + 'problems = ["ks_1d"]\nmodels = ["ffno"]\n'


def model(body):
    return f'{HEAD}problems = "ks_1d"\n[[models]]\nname = "ffno"\n{body}'


def problem(body):
    return f'{HEAD}models = "ffno"\n[[problems]]\nname = "ks_1d"\n{body}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY + "budget = 3", "unknown key 'budget'; did you mean 'budgets'"),
        (
            STUDY.replace("ks_1d", "ks1d"),
            r"problems\[0\]: unknown problem 'ks1d'; did you mean 'ks_1d'",
        ),
        (
            STUDY.replace("ffno", "FFNO"),
            r"models\[0\] on ks_1d: unknown model 'FFNO'; did you mean 'ffno'",
        ),
        (
            STUDY.replace("smoke", "tiny"),
            "scale: should be 'smoke', 'small' or 'paper'",
        ),
        (
            STUDY.replace("[1, 2]", '[1, "long"]'),
            r"budgets\[1\]: should be a valid number",
        ),
        (STUDY.replace("[1, 2]", "[1, -2]"), r"budgets\[1\]: should be greater than 0"),
        (
            STUDY.replace("[1, 2]", "[1, inf]"),
            r"budgets\[1\]: should be a finite number",
        ),
        (STUDY.replace("[1, 2]", "[]"), "budgets: give the seconds"),
        (STUDY + "seeds = true", "seeds: does not take true or false"),
        (
            STUDY + "data_shares = [10]",
            r"data_shares\[0\]: should be less than or equal to 0.9",
        ),
        (STUDY + "larger_budgets = [2]", "larger_budgets: each should exceed"),
        (STUDY + "given_frames = 5", "given_frames: ks_1d has 4 frames"),
        (
            STUDY.replace('["ffno"]', '["ffno", "ffno"]'),
            r"models\[1\]: ffno appears twice; give each its own `label`",
        ),
        (
            STUDY.replace("ffno", "nowhere:Net"),
            "no module 'nowhere' beside the study file",
        ),
        (STUDY.replace("ffno", "models/unet.py:UNet"), "'models.unet:UNet'"),
        (
            STUDY.replace("ffno", "json:lods"),
            "unknown object 'lods'; did you mean 'loads'",
        ),
        (STUDY.replace("ks_1d", "math:pi"), "should be a FunctionProblem"),
        (STUDY + "title = unquoted", "not valid TOML.*line 5"),
        (HEAD, "problems: this key is required"),
        (model("recipe = { lr = 1, }"), "TOML"),
        (
            model("recipe = { learningrate = 1 }"),
            "recipe: unknown key 'learningrate'; did you mean 'learning_rate'",
        ),
        (
            model("options = { width = 'wide' }"),
            "options: width: should be a valid integer",
        ),
        (
            model("options = { learning_rate = 1 }"),
            "'learning_rate' belongs under `recipe`",
        ),
        (
            model("width = 3"),
            r"models\[0\]: unknown key 'width'",
        ),
        (model("seeds = [0, 1]"), "'seeds' belongs at the top of the file"),
        (
            model("sweep = { widht = [4, 8] }"),
            "sweep: unknown key 'widht'; did you mean 'width'",
        ),
        (model("sweep = { modes = [2, 50] }"), "modes: a grid of 8 points holds 5"),
        (
            model("sweep = { width = [4] }\noptions = { width = 2 }"),
            "also set to one value",
        ),
        (problem("options = { biharmonik = true }"), "did you mean 'biharmonic'"),
        (
            problem("options = { grid = 10.5 }"),
            r"problems\[0\]: options: grid: should be a valid integer",
        ),
    ],
)
def test_a_mistake_is_refused_before_any_work_with_its_file_and_key(
    tmp_path, text, message
):
    (path := tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=rf"study\.toml: .*{message}"):
        jaxbreak.run_study(path, tmp_path / "out", progress=False)
    assert not (tmp_path / "out").exists()


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (clean := tmp_path / "clean.toml").write_text(STUDY)
    (windows := tmp_path / "windows.toml").write_text(
        STUDY, encoding="utf-8-sig", newline="\r\n"
    )
    assert spec.read(windows) == spec.read(clean)
    windows.write_text(STUDY, encoding="utf-16")
    with pytest.raises(InputError, match="save it as UTF-8"):
        spec.read(windows)


def test_a_dry_run_totals_the_budget(tmp_path):
    text = "larger_budgets = 10\nseeds = [0, 1]\n" + model(
        "sweep = { width = [4, 8], batch_size = [2, 4] }"
    )
    (path := tmp_path / "study.toml").write_text(text)
    assert "Total budget: 92 s in 50 training runs" in jaxbreak.dry_run(path)


def test_a_dry_run_counts_the_rungs_that_a_learned_solver_tries():
    keys = {"budgets": [1, 3], "data_shares": 0.5}
    study = jaxbreak.Study(problems="ks_1d", models="learned_solver", **keys)
    assert "Total budget: 6 s in 4 training runs" in jaxbreak.dry_run(study)


def test_a_problem_may_have_budgets_of_its_own():
    problems = [
        "ks_1d",
        {"name": "ks_2d", "budgets": 50, "larger_budgets": [], "data_shares": 0.5},
    ]
    study = {
        "problems": problems,
        "models": "ffno",
        "budgets": [1, 2],
        "larger_budgets": [4],
        "scale": "smoke",
    }
    assert f"Total budget: {3 * (1 + 2) + 4 + 50} s" in jaxbreak.dry_run(
        jaxbreak.Study(**study)
    )
    del problems[1]["larger_budgets"]
    with pytest.raises(
        jaxbreak.InputError, match=r"problems\[1\]: larger_budgets: .*two swept"
    ):
        jaxbreak.Study(**study)


def test_the_name_of_a_stepper_leads_to_a_study_file_that_plans(tmp_path):
    with pytest.raises(InputError, match="CahnHilliard") as refusal:
        jaxbreak.dry_run(jaxbreak.Study(problems="cahn_hilliard"))
    text = str(refusal.value)
    (tmp_path / "study.toml").write_text(
        text[text.index("problems = ") : text.rindex("]") + 1]
    )
    assert "64², stored at 64²" in jaxbreak.dry_run(tmp_path / "study.toml")
