"""Studies of data files, and of models that were trained elsewhere."""

import re

import numpy as np
import pytest

import jaxbreak
from jaxbreak import DataProblem, ExternalModel, InputError, Study
from tests.helpers import peer
from tests.study import tiny

RANDOM = np.random.default_rng(0)
NU = RANDOM.uniform(0.1, 0.5, 40)
START = RANDOM.normal(size=(40, 1, 2, 16)) * np.array([1e5, 1])[:, None]
U = START * np.exp(-NU[:, None] * np.arange(4))[..., None, None]
SIZES = {"test_trajectories": 4, "validation_trajectories": 4}


@pytest.fixture
def problem(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    np.savez(folder / "fine.npz", u=U, nu=NU)
    np.savez(folder / "coarse.npz", u=U[-4:] * [[[1]], *[[[1.05]]] * 3])
    return DataProblem(
        path=folder / "fine.npz",
        inputs="nu",
        axes="sample frame channel x",
        cost_s=100,
        rungs=[{"name": "coarse", "path": folder / "coarse.npz", "cost_s": 10}],
    )


def off_by(factors):
    def predict(batch):
        decay = np.exp(-batch["nu"][:, None] * np.arange(4))[..., None, None]
        return batch["frames"] * decay * np.reshape(factors, (-1, 1))

    return predict


def run(out, **keys):
    return jaxbreak.run_study(Study(**SIZES | keys), out, progress=False)


def average(report):
    return report.results.query("ladder == 'tuned' and case == 'avg'").set_index(
        "model"
    )


def test_a_function_and_a_file_get_the_n_star_of_equation_1(tmp_path, problem):
    jaxbreak.generate(problem, 4, tmp_path / "test.npz", split="test", progress=False)
    exported = np.load(tmp_path / "test.npz")
    np.testing.assert_allclose(exported["solution"], U[-4:], rtol=1e-6)
    np.save(tmp_path / "file.npy", off_by(1.01)(exported))
    models = [
        ExternalModel(predict=off_by(1.1), budget_s=500),
        ExternalModel(
            predictions=tmp_path / "file.npy",
            inference_s=5,
            budget_s=900,
            price=4,
            local_price=2,
        ),
    ]
    report = run(tmp_path / "out", problems=problem, models=models)
    called, filed = (average(report).loc[name] for name in ("test_external", "file"))
    assert called.problem == "fine"
    assert (called.nrmse, called.rung) == (pytest.approx(0.1, rel=1e-4), "coarse")
    assert called.n_star == pytest.approx(500 / (10 - called.inference_s))
    assert (filed.nrmse, filed.rung) == (pytest.approx(0.01, rel=1e-3), "data")
    assert filed.n_star == filed.n_star_low == filed.n_star_high == 1800 / (100 - 10)
    assert {"declared", "external"} <= set(called["flags"].split())
    assert "XLA" in report.page.read_text()
    assert jaxbreak.advise(tmp_path / "out", 1e6, 0.02)[0].method == "file"


def test_a_folder_with_the_former_labels_is_reused_whole(tmp_path, problem):
    """Release 0.1.0 named these by their class and function, and pooled the channels."""
    model = ExternalModel(predict=off_by(1.1), budget_s=1)
    old = {"name": problem, "label": "DataProblem", "error": "nrmse"}
    run(tmp_path, problems=old, models={"name": model, "label": "predict"})
    before = set(tmp_path.glob("records/*"))
    report = run(tmp_path, problems=problem, models=model)
    assert set(tmp_path.glob("records/*")) == before
    assert set(report.results.problem + report.results.model) == {"finetest_external"}


def test_other_weights_in_the_same_function_are_scored_again(tmp_path, problem):
    factors = [1.1]
    model = ExternalModel(predict=off_by(factors), budget_s=1)
    run(tmp_path, problems=problem, models=model)
    before = tiny.records(tmp_path)
    run(tmp_path, problems=problem, models=model)
    assert tiny.records(tmp_path) == before
    factors[0] = 1.2
    assert average(
        run(tmp_path, problems=problem, models=model)
    ).nrmse.item() == pytest.approx(0.2)


def test_a_change_in_a_small_channel_is_noticed(tmp_path, problem):
    factors = [1, 1.08]
    model = ExternalModel(predict=off_by(factors), budget_s=1)
    for factors[1], expected in {1.08: 0.04, 1.001: 0.0005}.items():
        report = run(tmp_path, problems=problem, models=model, error="channel_nrmse")
        assert average(report).nrmse.item() == pytest.approx(expected, rel=1e-2)


def test_two_functions_with_the_same_answers_are_each_timed(tmp_path, problem):
    models = [ExternalModel(predict=off_by(1.1), budget_s=1, name=n) for n in "ab"]
    run(tmp_path, problems=problem, models=models)
    (a,), (b,) = tiny.entry(tmp_path).runs.values()
    assert a.cost != b.cost


def test_in_a_study_file_an_external_model_has_the_name_of_its_source():
    sources = [{"predict": "nets:cnn"}, {"predictions": "out/fno.npy"}]
    sources += [
        {"predict": f"{name}.predict"} for name in ("a:Net", "my.unet:f.<locals>")
    ]
    models = [{"name": "external", "options": options} for options in sources]
    study = Study(problems="darcy", models=models)
    assert [model.shown for model in study.models] == ["cnn", "fno", "Net", "unet"]


def test_a_budget_that_the_data_use_up_is_pointed_out(problem):
    study = Study(problems=problem, models="fno", budgets=500, data_shares=1, **SIZES)
    assert "raise the budget above the cost of all" in jaxbreak.dry_run(study)
    assert "raise the budget" not in jaxbreak.dry_run(study.replace(budgets=3210))


def test_each_choice_of_error_is_scored_in_one_folder(tmp_path, problem):
    def peak(predicted, true):
        return np.abs(predicted[:, 1] / true[:, 1] - 1).max()

    model = ExternalModel(predict=off_by([1, 1.4]), budget_s=1)
    for error, expected in {"nrmse": 0, "channel_nrmse": 0.2, peak: 0.4}.items():
        report = run(
            tmp_path, problems=problem.replace(rungs=[]), models=model, error=error
        )
        assert average(report).nrmse.item() == pytest.approx(expected, abs=1e-4)
    assert "coarsest_rung" in average(report)["flags"].item()
    assert "N* is a lower bound" in " ".join(str(report).split())


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (
            lambda batch: off_by(1)(batch)[:, 1:],
            "shape (1, 3, 2, 16), not 1 samples of",
        ),
        (
            lambda batch: np.moveaxis(off_by(1)(batch), 2, -1),
            "(4, 2, 16); move its last axis",
        ),
        (lambda batch: batch["u"], "arrays ['frames', 'nu'], raised KeyError"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_at_once(
    tmp_path, problem, predict, message
):
    with pytest.raises(InputError, match=re.escape(message)):
        run(
            tmp_path,
            problems=problem,
            models=ExternalModel(predict=predict, budget_s=1),
        )
    assert not tiny.records(tmp_path)


@pytest.mark.parametrize(
    ("rows", "message"), [(slice(4), "frame 0 of"), (slice(5), "has 4 test samples")]
)
def test_predictions_for_other_samples_are_refused(tmp_path, problem, rows, message):
    np.save(tmp_path / "p.npy", U[rows])
    model = ExternalModel(predictions=tmp_path / "p.npy", inference_s=1, budget_s=1)
    with pytest.raises(InputError, match=message):
        run(tmp_path / "out", problems=problem, models=model)


@pytest.mark.slow
@pytest.mark.parametrize("memory_gb", [1, 1e-9])
def test_a_network_trains_on_all_of_a_file_and_then_enters_as_it_is(
    tmp_path, problem, memory_gb
):
    before = problem.path.read_bytes()
    keys = {"problems": problem, "error": "channel_nrmse", "data_memory_gb": memory_gb}
    model = {"name": "unet", "options": {"depth": 0}}
    report = run(tmp_path / "a", models=model, budgets=3202, data_shares=1, **keys)
    trained = average(report).iloc[0]
    assert (trained.n_train, trained.spent_s) == (32, pytest.approx(3202, abs=1))
    assert not (tmp_path / "a" / "trajectories").exists()
    assert problem.path.read_bytes() == before

    loaded = jaxbreak.load_model(tmp_path / "a", trained.checkpoint)
    slow, fast = (loaded({"frames": U[:4, :1], "nu": [nu] * 4}) for nu in (0.1, 0.5))
    assert np.abs(slow[:, -1]).mean() > 1.2 * np.abs(fast[:, -1]).mean()
    with pytest.raises(InputError, match="input nu should have shape"):
        loaded.rollout(U[:4, :1])
    again = average(
        run(tmp_path / "b", models=ExternalModel(predict=loaded, budget_s=1), **keys)
    )
    assert again.nrmse.item() == pytest.approx(trained.nrmse, rel=1e-4)
    assert "external" not in again["flags"].item()


@pytest.mark.slow
def test_networks_and_a_hybrid_learn_darcy(tmp_path):
    hybrid = {"name": "unet", "label": "hybrid", "rung": "n4_tol0.1_geometric_sine"}
    models = ["pod_mlp", {"name": "fno", "grid": 8}, hybrid]
    report = run(
        tmp_path,
        problems="darcy",
        scale="smoke",
        models=models,
        budgets=1,
        data_shares=0.1,
        max_trajectories=200,
    )
    assert not report.failures
    results = average(report)
    rungs = report.ladder.drop_duplicates("rung").set_index("rung")
    assert results.nrmse.max() < rungs.nrmse_avg["validation_mean"]
    assert results.inference_s["hybrid"] > rungs.cost_s[hybrid["rung"]]
    model = jaxbreak.load_model(tmp_path, results.checkpoint["fno"])
    pressure = model({"a": np.stack([np.full((16, 16), a) for a in (3, 12)])})
    assert pressure.shape == (2, 1, 16, 16) and pressure[0].mean() > pressure[1].mean()


@pytest.mark.slow
def test_find_pays_for_existing_data_without_waiting_for_them(tmp_path, problem):
    problem = problem.replace(rungs=[])
    found = jaxbreak.find(problem, 0.3, tmp_path / "out", minutes=0.6, progress=False)
    assert not found.failures
    results = found.report.results
    assert 16 <= results.n_train[0] <= 24  # two fifths of 40 are held out
    assert (results.spent_s - 100 * results.n_train).between(0, 30).all()


@pytest.mark.slow
def test_a_model_takes_nan_over_land_as_its_data_had_it(tmp_path):
    u = U[:, :, 1:].copy()
    u[..., :3] = np.nan
    np.savez(tmp_path / "a.npz", u=u, depth=u[:, 0, 0])
    keys = {"inputs": "depth", "axes": "sample frame channel x", "cost_s": 0.01}
    problem = DataProblem(path=tmp_path / "a.npz", **keys)
    model = {"name": "unet", "options": {"depth": 0}}
    report = run(
        tmp_path / "out", problems=problem, models=model, budgets=1, data_shares=0.2
    )
    trained, test = average(report).iloc[0], u[-4:]
    loaded = jaxbreak.load_model(tmp_path / "out", trained.checkpoint)
    sea = ~np.isnan(test[:, 0])
    predicted = loaded.rollout(test[:, :1], sea, inputs={"depth": test[:, 0, 0]})
    assert jaxbreak.nrmse(predicted, test).mean() == pytest.approx(
        trained.nrmse, rel=1e-4
    )


def test_only_data_that_exist_may_take_the_whole_budget():
    study = Study(problems="ks_1d", models="fno", budgets=1, data_shares=0.95)
    with pytest.raises(InputError, match=r"less than or equal to 0\.9"):
        jaxbreak.dry_run(study)


@pytest.mark.parametrize("name", ["ClassicFNO", "ClassicUNet", "DilatedResNet"])
def test_pdequinox_networks_fit_by_name(name):
    study = Study(
        problems=["ks_1d", "darcy"], models=f"pdequinox.arch:{name}", budgets=1
    )
    assert f"model {name}" in jaxbreak.dry_run(study)


def test_a_pytorch_model_may_answer_in_bfloat16(tmp_path, problem):
    def predict(batch):
        return peer("torch").from_numpy(off_by(1.1)(batch)).bfloat16()

    model = ExternalModel(predict=predict, budget_s=1)
    report = run(tmp_path, problems=problem, models=model)
    assert average(report).nrmse.item() == pytest.approx(0.1, rel=0.02)


def test_steady_predictions_in_another_order_are_refused(tmp_path):
    u = np.outer(NU, np.arange(1, 33))
    np.savez(tmp_path / "a.npz", u=u, nu=NU)
    np.save(tmp_path / "p.npy", 1.001 * u[[36, 38, 37, 39]])
    data = DataProblem(path=tmp_path / "a.npz", inputs="nu", axes="sample x", cost_s=1)
    model = ExternalModel(predictions=tmp_path / "p.npy", inference_s=1, budget_s=1)
    with pytest.raises(
        InputError, match=r"another order: answer [12] fits sample [12]"
    ):
        run(tmp_path / "out", problems=data, models=model)


def test_a_folder_keeps_the_pooled_error_that_it_was_scored_by(tmp_path, problem):
    def error(folder, **keys):
        model = ExternalModel(predict=off_by([1, 1.4]), budget_s=1)
        report = run(tmp_path / folder, problems=problem, models=model, **keys)
        return round(average(report).nrmse.item(), 3)

    assert [error("new"), error("old", error="nrmse"), error("old")] == [0.4, 0, 0]
    assert [error("old", error="worst_channel"), error("old")] == [0.4, 0.4]
