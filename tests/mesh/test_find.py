"""The search on meshes, and the manual's example."""

import numpy as np
import pytest

import jaxbreak
from jaxbreak.analysis.results import Analysis
from jaxbreak.storage import formats, records
from jaxbreak.storage.folder import RunFolder
from jaxbreak.study.plan.search.meshes import MeshCandidates
from jaxbreak.study.setup import resolve
from tests.mesh import rings
from tests.test_docs import blocks


@pytest.mark.slow
def test_the_manuals_script_gets_a_verdict_for_its_field_and_its_quantity(tmp_path):
    script, added = blocks("docs/meshes.md", "python")
    assert len(added.splitlines()) <= 20
    (tmp_path / "bar.py").write_text(script + added)
    (tmp_path / "study.toml").write_text(
        'problems = "bar:problem"\ntest_trajectories = 3\nvalidation_trajectories = 2'
    )
    out = tmp_path / "run"
    found = jaxbreak.find(tmp_path / "study.toml", 0.05, out, minutes=0.3)
    assert not found.failures
    assert found.nrmse <= 0.05 >= found.variants["hottest"].nrmse
    assert "bar (hottest): many solves" in str(found)
    assert (out / "figures" / "fields.png").exists()

    folder = RunFolder(out)
    keys = (path.stem for path in out.glob("records/resolution-*"))
    (meshes,) = filter(None, (folder.read(k, records.Resolution).meshes for k in keys))
    assert meshes["8"][1] / meshes["16"][1] == pytest.approx((15 / 7) ** 2, rel=0.25)


def test_a_search_proposes_the_smallest_mesh_that_holds_the_solution(tmp_path):
    study = rings.study(rings.problem(quantities={"peak": rings.peak}))
    jaxbreak.run_study(study, tmp_path, progress=False)
    meshes = {"8": (250, 0.0), "6": (150, 0.01), "5": (100, 0.05), "4": (70, 0.1)}
    nothing = records.Resolution(grids=(((1,), 0),), strides=((1, 0),))
    field, peak = (
        MeshCandidates(setup, 0.02, Analysis(comparison), meshes).networks(nothing)
        for setup, comparison in zip(
            resolve(study), formats.comparisons(RunFolder(tmp_path)), strict=True
        )
    )
    assert {entry.mesh for entry in field["coordinate_mlp"] + field["transolver"]} == {
        "6"
    }
    assert [*peak] == ["pod_mlp"]
    assert all(entry.grid is None for entry in peak["pod_mlp"])

    picture = formats.comparisons(RunFolder(tmp_path))[0]
    points, cells = picture.mesh
    centres = points[cells.astype(int)].mean(axis=1)
    assert np.hypot(*centres.T).min() > 0.19  # nothing is painted in the hole
    assert picture.snapshot.shape == (1, len(points))
