"""Hopeful rungs are screened on the whole test set before any is compiled."""

import math

import pytest

import jaxbreak
from jaxbreak.core import metrics
from jaxbreak.core.layout import FIELDS, START
from jaxbreak.solvers import hopeful
from jaxbreak.solvers.ladder import Rung
from jaxbreak.solvers.spectral.problem import SpectralProblem
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.records import Cost, RungSearch
from jaxbreak.study.jobs.measure import Time
from jaxbreak.study.plan import ladder
from jaxbreak.study.setup import resolve
from jaxbreak.timing import devices
from tests.helpers import timing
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


@pytest.mark.slow
@pytest.mark.parametrize(("share", "pays_off"), [(0.9, False), (0.3, True)])
def test_a_close_lead_must_hold_on_other_grids_too(
    tmp_path, monkeypatch, share, pays_off
):
    """The model is a rung on 13 points, and a unit of work costs less on even grids."""
    problem = resolve(jaxbreak.Study(problems="ks_1d"))[0].problem
    twin = problem.ladder().rung("n13_dt2.5_rk3_f1_s2")
    solver = problem.method(twin)

    def predict(batch):
        return 0.999 * solver.on_host({START: batch["frames"][:, 0]})[FIELDS]

    def timed(job):
        if job.subject.is_model:
            work = share * twin.work
        else:
            work = job.subject.rung.work * (1 if job.subject.rung.grid % 2 else 0.75)
        machine = {"hardware": devices.hardware(), "versions": devices.versions()}
        return Cost(timing=timing(1e-10 * work, **machine))

    monkeypatch.setattr(Time, "run", timed)
    model = jaxbreak.ExternalModel(predict=predict, budget_s=1)
    study = jaxbreak.Study(problems="ks_1d", models=model)
    report = jaxbreak.run_study(study, tmp_path, progress=False)
    row = report.results.query("ladder == 'tuned' and case == 'avg'").iloc[0]
    assert (row.speed_up > 1) == pays_off
    assert pays_off or problem.ladder().rung(row.rung).grid % 2 == 0
    assert not pays_off or row.rung == twin.name, "a clear lead needs no further rung"


@pytest.mark.slow
@pytest.mark.parametrize("length", [8, math.inf])
def test_a_slow_spell_neither_hides_the_match_nor_prolongs_the_search(
    tmp_path, monkeypatch, length
):
    """After the first rungs, the machine is slow for so many timings."""
    refined, spell, later = ladder.refined, [], []

    def timed(job):
        machine = {"hardware": devices.hardware(), "versions": devices.versions()}
        rung = None if job.subject.is_model else job.subject.rung
        later.extend([rung] if spell and rung and job.is_rough else [])
        slowness = 4 if spell and len(later) <= length else 1
        seconds = 1e-10 * rung.work * slowness if rung else 1e-12
        return Cost(timing=timing(seconds, is_rough=job.is_rough, **machine))

    monkeypatch.setattr(Time, "run", timed)
    monkeypatch.setattr(
        ladder, "refined", lambda *a, **k: spell.append(a) or refined(*a, **k)
    )
    problem = resolve(jaxbreak.Study(problems="ks_1d"))[0].problem
    twin = problem.method(rung := problem.ladder().rung("n16_dt1.667_rk4_f1_s3"))
    model = jaxbreak.ExternalModel(
        predict=lambda batch: twin.on_host({START: batch["frames"][:, 0]})[FIELDS],
        budget_s=1,
    )
    study = jaxbreak.Study(problems="ks_1d", models=model)
    report = jaxbreak.run_study(study, tmp_path, progress=False)
    row = report.results.query("ladder == 'tuned' and case == 'avg'").iloc[0]
    assert problem.ladder().rung(row.rung).work < 1.1 * rung.work
    dearer = [one.grid for one in later if one.work > rung.work]
    assert len(dearer) <= len(set(dearer)) + 2


def test_each_grid_queues_its_rungs_of_less_work_than_an_accurate_one():
    def rungs(*pairs):
        return [Rung(f"{grid}:{work}", None, work, grid) for grid, work in pairs]

    near = rungs((12, 90), (13, 95), (13, 101), (14, 105), (12, 110), (16, 115))
    queues = hopeful.by_grid(near, accurate=rungs((13, 100), (16, 112)))
    assert queues == [rungs((12, 90), (12, 110)), rungs((13, 95)), rungs((14, 105))]
