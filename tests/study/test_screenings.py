"""Hopeful rungs are screened on the whole test set before any is compiled."""

import pytest

import jaxbreak
from jaxbreak.core import metrics
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.records import RungSearch
from tests.study import tiny

ERROR = 0.02


@pytest.mark.slow
@pytest.mark.parametrize("deliver", ["frames", "last"])
def test_a_screening_has_the_error_of_the_compiled_rung(tmp_path, deliver):
    model = jaxbreak.ExternalModel(
        predict=lambda batch: batch["frames"].repeat(frames, axis=1), budget_s=1
    )
    frames = {"frames": 11, "last": 2}[deliver]
    study = jaxbreak.Study(
        problems="ks_1d", models=model, target_error=ERROR, deliver=deliver
    )
    assert not jaxbreak.run_study(study, tmp_path, progress=False).failures
    folder = RunFolder(tmp_path)
    keys = [key for key in tiny.entry(tmp_path).superseded if "screening" in key]
    screened = {s.rung: s for k in keys for s in folder.read(k, RungSearch).screened}
    measured = {rung.name: rung.test for rung in tiny.comparison(tmp_path).rungs}
    assert screened.keys() & measured.keys() and screened.keys() - measured.keys()
    for name in screened.keys() & measured.keys():
        error = metrics.overall(measured[name], "avg", 1)
        assert screened[name].nrmse_avg == pytest.approx(error, rel=1e-3)


def test_a_rung_that_cannot_be_compiled_beside_the_search_fails_alone(
    tmp_path, monkeypatch
):
    method = SpectralProblem.method

    def refusing(problem, rung):
        if rung == problem.ladder().paper[0]:
            raise ValueError("not on this grid")
        return method(problem, rung)

    monkeypatch.setattr(SpectralProblem, "method", refusing)
    report = jaxbreak.measure_ladder("ks_1d", tmp_path, scale="smoke", progress=False)
    (failure,) = report.failures
    assert "score rung" in failure and "not on this grid" in failure
