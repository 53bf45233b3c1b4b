"""Published layouts give their coordinates and boundaries, and lose no samples."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxbreak
from jaxbreak import DataProblem, InputError
from jaxbreak.core.layout import FIELDS
from jaxbreak.storage.outside import opening

U = np.random.default_rng(0).normal(size=(6, 5, 3, 12, 10)).astype(np.float32)
T, X, Y = np.arange(5) / 2, np.arange(12) / 12, np.cos(np.linspace(0, np.pi, 10))


def save(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def opened(path):
    return opening.samples(path, opening.Wanted())


def everything(samples, names=None):
    return samples.read(names or samples.outputs, np.arange(len(samples)))


def assert_located(variable, *expected):
    for found, values in zip(variable.array.coordinates, expected, strict=True):
        assert_array_equal(found, values)


def save_well(path, u, time):
    coordinates = {"dimensions/time": time, "dimensions/phi": X, "dimensions/r": Y}
    with h5py.File(save(path, {"t0_fields/u": u, **coordinates}), "a") as file:
        file["dimensions"].attrs["spatial_dims"] = ["phi", "r"]
        file["t0_fields"].attrs["field_names"] = ["u"]
        file["t0_fields/u"].attrs.update(sample_varying=True, time_varying=True)
        for name, kind in {"phi": "PERIODIC", "r": "wall"}.items():
            condition = file.create_group(f"boundary_conditions/{name}_{kind}")
            condition.attrs.update(bc_type=kind, associated_dims=[name])
    return path


def test_the_well_states_its_grid_and_a_boundary_for_each_axis(tmp_path):
    samples = opened(save_well(tmp_path / "a.hdf5", U[:, :, 0], np.tile(T, (6, 1))))
    assert samples.boundaries == {"x": "periodic", "y": "wall"}
    assert samples.variables["u"].array.dimensions == ("sample", "time", "phi", "r")
    assert_located(samples.variables["u"], None, T, X, Y)
    assert not samples.notes


def test_the_wells_scalars_that_vary_in_time_are_controls(tmp_path):
    path = save_well(tmp_path / "a.hdf5", U[:, :, 0], T)
    power = np.arange(U[:, :, 0, 0, 0].size, dtype="f4").reshape(U.shape[:2])
    with h5py.File(path, "a") as file:
        file["scalars/power"] = power
        file["scalars"].attrs["field_names"] = ["power"]
        file["scalars/power"].attrs.update(sample_varying=True, time_varying=True)
    problem = jaxbreak.DataProblem(path=path, cost_s=1, held_out=(1, 1), split="last")
    assert problem.layout.controls == ("power",)
    assert_array_equal(problem.existing("test").read("power"), power[-1:, :-1])
    assert not problem.replace(controls=()).layout.inputs


@pytest.mark.parametrize(("step", "times"), [(1, T[:3]), (2, None)])
def test_the_wells_longer_runs_are_cut_and_that_is_said(tmp_path, step, times):
    save_well(tmp_path / "a.hdf5", U[:4, :, 0], T)
    save_well(tmp_path / "b.hdf5", U[4:, :3, 0], step * T[:3])
    samples = opened(tmp_path)
    assert_array_equal(everything(samples), U[:, :3, :1])
    assert_located(samples.variables["u"], None, times, X, Y)
    assert "3 to 5 frames" in samples.notes[0]
    assert any("differ in time" in note for note in samples.notes) == (step == 2)


@pytest.mark.parametrize("rows", [slice(None), 0])
def test_pdebench_is_2d_with_or_without_a_sample_axis(tmp_path, rows):
    grid = {"t-coordinate": np.arange(6) / 2, "x-coordinate": X, "y-coordinate": Y}
    samples = opened(save(tmp_path / "a.hdf5", {"density": U[rows, :, 0], **grid}))
    assert_array_equal(everything(samples), U[: len(samples), :, :1])
    assert len(samples) == (1 if rows == 0 else 6)
    assert_located(samples.variables["density"], *[None] * (rows != 0), T, X, Y)


def test_pdebenchs_groups_have_a_grid_and_none_may_be_missing(tmp_path):
    arrays = {f"{i:04}/data": np.moveaxis(u, 1, -1) for i, u in enumerate(U)}
    arrays |= {"0000/grid/t": T, "0000/grid/x": X, "0000/grid/y": Y}
    samples = opened(save(tmp_path / "a.h5", arrays))
    assert_located(samples.shards[-1].variables["data"], T, X, Y, None)
    arrays["0006"] = h5py.ExternalLink("gone.h5", "/")
    with pytest.raises(InputError, match=r"gone\.h5"):
        opened(save(tmp_path / "a.h5", arrays))


def test_pdebenchs_incompressible_flow_is_driven_by_its_force(tmp_path):
    last = np.moveaxis(U, 2, -1)
    arrays = {"velocity": last[..., :2], "particles": last[..., 2:]}
    arrays |= {"force": last[:, 1, ..., 1:], "t": np.tile(T, (6, 1))}
    problem = DataProblem(path=save(tmp_path / "a.h5", arrays), cost_s=1)
    assert problem.layout.channels == ("velocity_x", "velocity_y", "particles")
    assert_array_equal(problem.existing("train").read(FIELDS), U)
    assert_array_equal(problem.existing("train").read("force"), U[:, 1, 1:])


def test_pdearena_keeps_the_splits_that_its_groups_name(tmp_path):
    for i, split in enumerate(["test", "train", "valid"]):
        u = U[2 * i : 2 * i + 2]
        arrays = {"u": u[:, :, 0], "vx": u[:, :, 1], "vy": u[:, :, 2]}
        arrays |= {"t": [T, T], "x": [X, X], "y": [Y, Y], "buo_y": [i, i]}
        save(tmp_path / f"{i}.h5", {f"{split}/{n}": x for n, x in arrays.items()})
    samples = opened(tmp_path)
    assert [shard.split for shard in samples.shards] == ["test", "train", "validation"]
    assert_array_equal(everything(samples), U)
    assert_array_equal(everything(samples, samples.inputs).ravel(), [0, 0, 1, 1, 2, 2])
    assert_located(samples.variables["vx"], None, T, X, Y)
