"""Data on meshes: files that meshio writes, and arrays of points and values."""

import shutil

import meshio
import numpy as np
import pytest

import jaxbreak
from jaxbreak import DataProblem, InputError
from jaxbreak.core.layout import FIELDS, POINTS
from tests.mesh import rings
from tests.mesh.test_models import error, runs

RADII = np.random.default_rng(0).uniform(0.2, 0.4, 20)


def write(folder, n=4, suffix="vtu", mesher=rings.remeshed):
    folder.mkdir()
    for i, radius in enumerate(RADII):
        points, cells = mesher({"radius": radius}, n)
        u, flat = rings.field(radius, points), np.pad(points, [(0, 0), (0, 1)])
        data = {"u": u, "v": flat * u[:, None], "r": 0 * u + radius, "k": u**2}
        blocks = [("line", cells[:3, :2]), ("triangle", cells)]
        on_cells = {"stress": [np.ones(3), np.ones(len(cells))]}
        meshio.Mesh(flat, blocks, data, on_cells).write(folder / f"case_{i}.{suffix}")
    return folder


def write_series(folder, monkeypatch, step=lambda i: 0.5):
    monkeypatch.chdir(folder)  # where meshio puts its HDF5 files
    points, cells = rings.ring(0.3, 12, 3)
    for i, radius in enumerate(RADII):
        with meshio.xdmf.TimeSeriesWriter(f"run{i}.xdmf") as series:
            series.write_points_cells(points, [("triangle", cells)])
            for k in range(4):
                u = 0.7**k * rings.field(3 * radius, points)
                series.write_data(k * step(i), {"u": u})
    return folder


def held_out(path, **keys):
    return DataProblem(path=path, cost_s=0.01, **keys).holding_out(4, 3)


@pytest.mark.parametrize("suffix", ["vtu", "xdmf"])
def test_a_folder_of_meshes_is_read_in_numerical_order(tmp_path, suffix):
    folder = write(tmp_path / "set", suffix=suffix)
    problem = held_out(folder, outputs=["u", "v"], inputs=["r", "k"])
    assert problem.layout.channels == ("u", "v_0", "v_1")
    assert [one.is_field for one in problem.layout.inputs] == [True, False]
    test = problem.existing("test")
    np.testing.assert_allclose(test.read("r"), RADII[-4:], rtol=1e-6)
    points, _ = rings.remeshed({"radius": RADII[-1]}, 4)
    np.testing.assert_allclose(test.read(POINTS)[-1].T, points)
    u = rings.field(RADII[-1], points)
    np.testing.assert_allclose(test.read(FIELDS)[-1][0], [u, *points.T * u], rtol=1e-6)


def test_arrays_without_cells_weigh_alike_and_say_so(tmp_path):
    """As the Elasticity set is stored, but with NaN after the last node of one."""
    points = np.random.default_rng(0).random((50, 2, 20))
    values = 1 + points[:, 0]
    points[45:, :, -1] = values[45:, -1] = np.nan
    np.save(tmp_path / "XY.npy", points)
    np.save(tmp_path / "sigma.npy", values)
    problem = held_out(tmp_path, points="XY", axes="x channel sample")
    assert "all points weigh alike" in problem.facts()["scoring"]
    task, test = problem.task(), problem.existing("test")
    zero = task.score(task.baselines(problem.existing("validation"))["zero"], test)
    expected = np.nansum(values[:, -4:] ** 2, axis=0)
    np.testing.assert_allclose(zero.squared_norm[:, 0], expected, rtol=1e-6)


def test_a_curved_grid_gives_its_points_as_two_arrays(tmp_path):
    """As the Airfoil set does."""
    x, y, q = np.random.default_rng(0).random((3, 20, 9, 6))
    np.savez(tmp_path / "set.npz", X=x, Y=y, Q=np.stack([q, 2 * q], axis=1))
    keys = {"points": ["X", "Y"], "axes": "sample channel x y"}
    test = held_out(tmp_path / "set.npz", **keys).existing("test")
    np.testing.assert_allclose(test.read(POINTS)[0][1], y[16].ravel(), rtol=1e-6)
    np.testing.assert_allclose(test.read(FIELDS)[0][0, 1], 2 * q[16].ravel(), rtol=1e-6)


def test_arrays_with_cells_are_integrated(tmp_path):
    points, cells = rings.ring(0.3, 100, 5)
    u = RADII[:, None] * np.ones(len(points))
    np.savez(tmp_path / "set.npz", p=points, t=cells, u=u, r=RADII)
    axes = {"p": "x channel", "u": "sample x", "r": "sample"}
    keys = {"points": "p", "cells": "t", "inputs": "r", "outputs": "u", "axes": axes}
    problem = held_out(tmp_path / "set.npz", **keys)
    task, test = problem.task(), problem.existing("test")
    norms = task.score(task.baselines(test)["zero"], test).squared_norm[:, 0]
    np.testing.assert_allclose(norms, 0.91 * np.pi * RADII[-4:] ** 2, rtol=1e-3)


def spoiled(folder, change):
    own = meshio.read(folder / "case_11.vtu")
    change(own)
    own.write(folder / "case_11.vtu")


@pytest.mark.parametrize(
    ("spoil", "keys", "message"),
    [
        (
            lambda f: spoiled(f, lambda m: m.points.__setitem__(0, 5 * m.points[0])),
            {},
            r"set/case_11.vtu: its cells \d+ and \d+ overlap",
        ),
        (
            lambda f: spoiled(f, lambda m: m.point_data.pop("u")),
            {},
            "set/case_11.vtu: unknown array 'u'",
        ),
        (
            lambda f: (f / "case_5.vtu").write_text("?"),
            {},
            "case_5.vtu: cannot read it",
        ),
        (
            lambda f: shutil.copy(f / "case_2.vtu", f / "case_19.vtu"),
            {},
            "copies of training samples, as case_19.vtu",
        ),
        (lambda f: None, {"outputs": "stress"}, "stress lies on its cells"),
        (lambda f: None, {"mask": "u"}, "mask: that is for data on a grid"),
    ],
)
def test_bad_files_are_named(tmp_path, spoil, keys, message):
    spoil(folder := write(tmp_path / "set"))
    with pytest.raises(InputError, match=message):
        held_out(folder, **{"outputs": "u"} | keys)


def test_coarse_files_in_other_units_are_refused(tmp_path):
    for file in write(tmp_path / "coarse", 3).iterdir():
        own = meshio.read(file)
        own.point_data["u"] *= 1000
        own.write(file)
    rung = {"name": "coarse", "path": tmp_path / "coarse", "cost_s": 1e-3}
    problem = held_out(write(tmp_path / "fine"), outputs="u", rungs=[rung])
    with pytest.raises(InputError, match=r"rung coarse: .*times as large"):
        problem.try_out()


def test_frames_at_other_times_are_refused(tmp_path, monkeypatch):
    write_series(tmp_path, monkeypatch, step=lambda i: 0.6 if i == 18 else 0.5)
    with pytest.raises(InputError, match=r"run18.xdmf: its frames are at other times"):
        held_out(tmp_path).existing("test").read(FIELDS)


@pytest.mark.slow
def test_files_race_a_coarser_set_for_the_field_and_a_quantity(tmp_path):
    rung = {"name": "coarse", "path": write(tmp_path / "coarse", 3), "cost_s": 0.004}
    problem = DataProblem(
        path=write(tmp_path / "fine", 8),
        outputs="u",
        inputs=["r", "k"],
        cost_s=0.01,
        mesh_s=0.001,
        rungs=[rung],
        quantities={"peak": rings.peak},
    )
    model = {"name": "coordinate_mlp", "mesh": "coarse", "train_on": "coarse"}
    report = jaxbreak.run_study(rings.study(problem, model), tmp_path / "run")
    assert not report.failures
    for run in runs(tmp_path / "run").values():
        assert error(run) < 0.1
        assert run.timing.mesh_s == 0.001


@pytest.mark.slow
def test_a_fixed_mesh_may_have_frames(tmp_path, monkeypatch):
    problem = DataProblem(path=write_series(tmp_path, monkeypatch), cost_s=0.01)
    study = rings.study(problem, ["coordinate_mlp", "pod_mlp"])
    assert not jaxbreak.run_study(study, tmp_path / "run").failures
    found = runs(tmp_path / "run")
    assert found["main", "pod_mlp"].test.squared_norm.shape == (4, 4)
    assert error(found["main", "pod_mlp"]) < 0.1
    assert error(found["main", "coordinate_mlp"]) < 0.1
    checkpoint = found["main", "coordinate_mlp"].training.checkpoint
    points, _ = rings.ring(0.3, 12, 3)
    start = rings.field(0.9, points)[None, None, None]
    model = jaxbreak.load_model(tmp_path / "run", checkpoint)
    frames = model.rollout(start, inputs={"points": points[None]})
    np.testing.assert_allclose(frames[:, 1:2], 0.7 * start, rtol=0.15)
