"""Whole studies with inversions."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbreak
from jaxbreak.core import metrics
from jaxbreak.experiments import inverse_problem
from jaxbreak.inverse.problem import InverseProblem
from jaxbreak.storage import formats
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.jobs.measure import Race
from jaxbreak.study.setup import resolve
from jaxbreak.timing.turns import Stopping
from tests.study import tiny

PAGE = Path(__file__).parents[2] / "docs/inverse.md"
CSV_FILES = "inversion_ladder.csv", "inversions.csv"


def test_a_problem_may_have_its_own_models_and_inverse():
    own = {"name": "darcy", "models": "pod_mlp", "inverse": {"modes": 3}}
    study = jaxbreak.Study(
        problems=[own, "ks_1d"], models="fno", budgets=1, scale="smoke"
    )
    darcy, ks = resolve(study)
    assert [one.model for s in (darcy, ks) for one in s.configurations] == [
        "pod_mlp",
        "fno",
    ]
    assert (darcy.inverse.settings.modes, ks.inverse) == (3, None)
    assert not {"models", "inverse"} & study.model_dump()["problems"][1].keys()


@pytest.mark.parametrize(
    ("bounds", "message"),
    [({"lower": 1}, "the unknown reaches"), ({"lower": 0, "upper": 1}, "ranges from")],
)
def test_bounds_that_cut_the_unknown_are_refused_before_any_job(
    tmp_path, bounds, message
):
    problem = jaxbreak.SteadyProblem(
        inputs=lambda key, n: {"k": jnp.exp(jax.random.normal(key, (16,)))},
        solver=lambda case, n: jnp.cumsum(1 / case["k"]) * (1 + 1 / n),
        fidelities=[100, 10],
    )
    study = jaxbreak.Study(problems=problem, inverse=bounds)
    with pytest.raises(jaxbreak.InputError, match=message):
        jaxbreak.run_study(study, tmp_path, progress=False)
    assert not tiny.records(tmp_path)
    with pytest.raises(jaxbreak.InputError, match=message):
        jaxbreak.dry_run(study)


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["small", "paper"])
def test_the_experiment_plans(scale, monkeypatch):
    monkeypatch.setattr(InverseProblem, "_draws", 16)
    assert jaxbreak.dry_run(inverse_problem.study(scale)).count("L-BFGS") == 2


@pytest.mark.slow
def test_the_experiment_beats_the_prior_on_both_problems(tmp_path):
    report = jaxbreak.run_study(
        inverse_problem.study("smoke"), tmp_path, progress=False
    )
    assert not report.failures
    assert set(report.inversions.problem) == {"darcy", "ks_2d"}
    for _, rungs in pd.read_csv(tmp_path / "inversion_ladder.csv").groupby("problem"):
        (reference,) = set(rungs[rungs.gradient_error == 0].rung)
        best = rungs.groupby("rung").nrmse.min()
        assert best[reference] < 0.9 * best["prior_mean"]


def matches(out):
    rungs, results = (pd.read_csv(out / n, dtype={"rung": str}) for n in CSV_FILES)
    keys = results[["ladder", "rung", "rung_iterations"]].fillna(0)
    found = rungs.merge(keys.rename(columns={"rung_iterations": "iterations"}))
    assert len(found) == len(results)
    return found


def slowed(race):
    def run(job):
        turns = race(job)
        timings = {
            key: one.replace(samples=tuple(3 ** (i % 2) * s for s in one.samples))
            for i, (key, one) in enumerate(turns.timings.items())
        }
        return turns.replace(timings=timings) if "iterations" in min(timings) else turns

    return run


@pytest.mark.slow
def test_the_manuals_own_problem(tmp_path, monkeypatch):
    files = re.findall(r"`(\S+)`:\n\n```\w+\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    for name, text in files:
        (tmp_path / name).write_text(text, "utf-8")
    study, out = tmp_path / "study.toml", tmp_path / "out"
    report = jaxbreak.run_study(study, out, progress=False)
    assert not report.failures and "Inverting rod" in str(report)
    assert "True and recovered inputs" in report.page.read_text("utf-8")

    # The match and N* follow from the two tables.
    rungs = pd.read_csv(out / "inversion_ladder.csv")
    assert set(report.inversions.ladder) == {"paper", "tuned"}
    for row in report.inversions.itertuples():
        own = rungs[rungs.ladder == row.ladder]
        reach = own.nrmse * np.where(own.rung == "prior_mean", 0.99, 1 / 1.02)
        enough = own[
            reach <= (row.nrmse if reach.min() <= row.nrmse else own.nrmse.min())
        ]
        assert row.rung_s == pytest.approx(enough.cost_s.min())
        saving = row.rung_s - row.inference_s
        assert row.n_star == (
            pytest.approx(row.spent_s / saving) if saving > 0 else np.inf
        )
        assert row.n_star_predicted == row.forward_n_star / (2 * row.iterations)
        assert 0 < row.gradient_error < 1 and "wrong_gradient" not in row.flags
    prior = rungs[rungs.rung == "prior_mean"].nrmse.item()
    assert rungs.nrmse.min() < prior / 5

    # Each number of iterations improves on fewer in validation.
    folder = RunFolder(out)
    (measured,) = formats.inverted(folder, formats.comparisons(folder))
    for name, keys in measured.entry.rungs.items():
        validation = measured.rungs[name].validation
        errors = [metrics.overall(validation[n], "avg", 0) for n in keys.iterations]
        assert (np.diff(errors) < 0).all()
    for rung in measured.comparison.rungs:
        source = measured.entry.rungs[measured.stops[rung.name][0]].cost
        assert rung.timing.scaled_from == (None if rung.timing.in_turns else source)
    assert not matches(out).is_estimated.any()

    # Another noise trains nothing again, and the same study redoes nothing.
    before = tiny.records(out)
    jaxbreak.run_study(study, out, progress=False)
    assert tiny.records(out) == before
    study.write_text(study.read_text().replace("noise = 0.01", "noise = 0.1"))
    # Every other estimate is far off, so an untimed inversion may seem to match.
    monkeypatch.setattr(Race, "run", slowed(Race.run))
    monkeypatch.setattr(Stopping, "is_quick", lambda *_: False)
    jaxbreak.run_study(study, out, progress=False)
    assert not matches(out).is_estimated.any()
    added = {
        name.partition("-")[0] for name in tiny.records(out).keys() - before.keys()
    }
    assert added == {"prior", "inversions", "cost", "turns"}
    assert pd.read_csv(out / "inversion_ladder.csv").nrmse.min() > 2 * rungs.nrmse.min()
