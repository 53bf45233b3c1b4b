"""Data files read as what was written, whatever their format and their order of axes."""

import re

import h5py
import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import CubicSpline

import jaxbreak
from jaxbreak import DataProblem, InputError
from jaxbreak.core import metrics
from jaxbreak.core.errors import SolverFailed
from jaxbreak.core.layout import FIELDS, PRESENT, START
from jaxbreak.solvers.registry import resolve
from tests.helpers import peer

RANDOM = np.random.default_rng(0)
U = RANDOM.normal(size=(9, 4, 2, 12, 10)).astype(np.float32)
NU = RANDOM.random(9).astype(np.float32)
AXES = "sample frame channel x y"


def opened(path, **keys):
    return DataProblem(path=path, **{"cost_s": 1} | keys)


def everything(problem, name=FIELDS):
    return problem.existing("train").read(name)


def save(path, **arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".pt":
        torch = peer("torch")
        torch.save({name: torch.from_numpy(x) for name, x in arrays.items()}, path)
    elif path.suffix == ".npz":
        (np.savez_compressed if "packed" in path.name else np.savez)(path, **arrays)
    else:
        path.mkdir()
        for name, x in arrays.items():
            np.save(path / f"{name}.npy", x)
    return path


def errors(problem, rung):
    method = problem.method(problem.ladder().rung(rung))
    task = problem.task()
    scored = task.score(method, problem.existing("test"))
    return metrics.per_trajectory(scored, task.given_frames)


@pytest.mark.parametrize("name", ["a.npz", "packed.npz", "a.h5", "a.pt", "folder"])
def test_every_format_and_order_of_axes_gives_the_same_samples(tmp_path, name):
    shuffled = np.asfortranarray(U.transpose(3, 0, 4, 2, 1), dtype=np.float64)
    path = save(tmp_path / name, u=shuffled, nu=NU)
    problem = opened(path, outputs="u", inputs="nu", axes="x, sample, y, channel, time")
    assert problem.layout.channels == ("u_0", "u_1")
    np.testing.assert_array_equal(everything(problem), U)
    np.testing.assert_array_equal(everything(problem, "nu"), NU)


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_a_training_batch_reads_as_numpy_would_index_it(tmp_path, name):
    data = opened(save(tmp_path / name, u=U), axes=AXES).existing("train")
    rows, frames = (
        RANDOM.integers(9, size=(3, 5, 1)),
        RANDOM.integers(4, size=(3, 5, 3)),
    )
    for index in (
        (rows, frames),
        (slice(2, 7), np.array([0, 3])),
        4,
        (slice(3), slice(1)),
    ):
        np.testing.assert_array_equal(data.read(FIELDS, index), U[index])


@pytest.mark.parametrize("kind", ["nc", 2, 3])
def test_netcdf_and_zarr_name_their_axes_and_are_unpacked(tmp_path, kind):
    u = U[:, :, 0].copy()
    u[..., :3, 0] = np.nan
    dims = "time", "lon", "lat", "member"
    data = xr.Dataset({"sst": (dims, np.moveaxis(u, 0, -1))}, {"time": range(4)})
    packed = {
        "dtype": "int16",
        "scale_factor": 1e-3,
        "add_offset": 2,
        "_FillValue": -9999,
    }
    path = tmp_path / ("a.nc" if kind == "nc" else "a.zarr")
    if kind == "nc":
        data.to_netcdf(path, encoding={"sst": packed})
    else:
        data.to_zarr(
            path, encoding={"sst": packed}, zarr_format=kind, consolidated=False
        )
    problem = opened(path)
    np.testing.assert_allclose(
        everything(problem)[:, :, 0], np.nan_to_num(u), atol=1e-3
    )
    np.testing.assert_array_equal(everything(problem, PRESENT), ~np.isnan(u[:, 0]))
    with pytest.raises(InputError, match="contradict"):
        opened(path, axes="sample frame x y")


def test_integers_booleans_and_both_parts_of_a_complex_field_are_kept(tmp_path):
    psi = U[:, 0, 0] + 1j * U[:, 0, 1]
    path = save(tmp_path / "a.npz", psi=psi, wall=U[0, 1, 0] > 0, n=np.arange(9))
    problem = opened(path, outputs="psi", inputs=["wall", "n"], axes="sample x y")
    assert problem.layout.is_steady
    assert problem.layout.channels == ("psi_real", "psi_imag")
    np.testing.assert_array_equal(everything(problem), U[:, :1])
    np.testing.assert_array_equal(everything(problem, "wall")[5], U[0, 1, 0] > 0)
    np.testing.assert_array_equal(everything(problem, "n"), range(9))


def test_the_last_samples_test_and_those_before_validate(tmp_path):
    for i, part in zip((2, 10), np.split(U, [4]), strict=True):
        np.save(tmp_path / f"run_{i}.npy", part)
    problem = opened(tmp_path / "run_*.npy", axes=AXES).holding_out(2, 3)
    for split, rows in {"train": U[:4], "validation": U[4:7], "test": U[7:]}.items():
        np.testing.assert_array_equal(problem.existing(split).read(FIELDS), rows)
    with pytest.raises(InputError, match="9 samples, too few"):
        problem.holding_out(6, 3)


LAST = RANDOM.random((9, 4, 32, 2))


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ({"u": LAST}, {"axes": "sample frame channel x"}, "would be 32 channels"),
        ({"u": LAST}, {"axes": "sample frame x y"}, "call it `channel`"),
        ({"u": LAST}, {"axes": "sample frame x"}, "no array has the 3 axes"),
        ({"u": LAST}, {}, "name the 4 axes of u (9, 4, 32, 2)"),
        ({"u": LAST}, {"axes": "sample frames x channel"}, "did you mean 'frame'"),
        ({"u": LAST}, {"axes": "sample x y channel"}, "call that `frame`"),
        ({"u": U, "v": U}, {"axes": AXES}, "has u (9, 4, 2, 12, 10), v (9,"),
        ({"u": U}, {"axes": AXES, "outputs": "w"}, "has no 'w'; found u"),
        ({"u": U}, {"axes": AXES, "outputs": "u", "inputs": "u"}, "could copy it"),
        ({"u": U, "v": U[:8]}, {"axes": AXES, "inputs": "v"}, "9 in u (9, 4, 2, 12, 10), 8 in v"),
        ({"u": U, "nu": NU[:8]}, {"axes": AXES, "inputs": "nu"}, "nu (8,) beside (sample 9"),
        ({"u": U[:, :, 0, :9, 0], "nu": NU}, {"axes": "sample frame x", "inputs": "nu"}, "cannot tell"),
        ({"u": U, "v": U[:, 0, 0]}, {"axes": AXES, "outputs": ["u", "v"]}, "do not fit the 3 axes of v"),
        ({"u": RANDOM.random((9, 4, 32, 4))}, {"axes": "sample frame x y"}, "call it `channel`"),
        ({"u": LAST[:, 0, 0], "a": LAST[:, 0, :, 0]}, {"axes": "sample x", "inputs": "a"}, "may not be those of u (9, 2)"),
        ({"u": U[:, :, 0], "a": np.moveaxis(U[:, 0], 1, -1)}, {"axes": "sample frame x y", "inputs": "a"}, "may not be those of a"),
        ({"u": U}, {"axes": AXES, "price": 2}, "give both"),
    ],
)  # fmt: skip
def test_a_wrong_or_ambiguous_shape_is_refused_with_what_was_found(
    tmp_path, arrays, keys, message
):
    with pytest.raises(InputError, match=re.escape(message)):
        opened(save(tmp_path / "a.npz", **arrays), **keys)


def test_a_sample_that_diverged_is_not_taken_for_land(tmp_path):
    u = U.copy()
    u[3, 2, 0, 1, 1] = np.nan
    with pytest.raises(InputError, match="sample 3 has NaN"):
        everything(opened(save(tmp_path / "a.npz", u=u), axes=AXES))


def test_neither_a_diverged_steady_sample_nor_a_moving_mask_is_land(tmp_path):
    u = U[:, 0, 0].copy()
    u[-1, 1:] = np.nan
    path = save(tmp_path / "a.npz", u=u, nu=NU)
    with pytest.raises(InputError, match="sample 8 has NaN"):
        everything(opened(path, inputs="nu", axes="sample x y"))
    path = save(tmp_path / "b.npz", u=U, wet=U[:, :, :1] > 0)
    with pytest.raises(InputError, match="wet differs between frames"):
        everything(opened(path, mask="wet", axes=AXES))


def test_files_that_are_called_train_and_test_keep_their_split(tmp_path):
    save(tmp_path / "flow_test.npz", u=U[:3], nu=NU[:3])
    save(tmp_path / "flow_train.npz", u=U[3:], nu=NU[3:])
    problem = opened(tmp_path, axes=AXES, outputs="u").holding_out(3, 2)
    np.testing.assert_array_equal(problem.existing("test").read(FIELDS), U[:3])
    np.testing.assert_array_equal(everything(problem), U[3:7])
    assert problem.facts()["unused arrays"].startswith("nu;")


def with_rung(folder, fine, coarse, **keys):
    rung = {"name": "c", "path": save(folder / "c.npz", u=coarse), "cost_s": 0.5} | keys
    path = save(folder / "a.npz", u=fine)
    return opened(path, axes=AXES, rungs=[rung]).holding_out(3, 2)


def test_a_rung_is_read_in_the_data_sets_order_of_axes(tmp_path):
    problem = with_rung(tmp_path, U, U.swapaxes(3, 4), axes="sample frame channel y x")
    assert not errors(problem, "c").any()


def test_a_rungs_file_with_nan_or_with_other_starts_says_so(tmp_path):
    diverged = U.copy()
    diverged[7, 2:] = np.nan
    with pytest.raises(SolverFailed, match="sample 7 has NaN"):
        errors(with_rung(tmp_path, U, diverged), "c")
    with pytest.raises(InputError, match=r"initial states in .* the same order"):
        errors(with_rung(tmp_path, U, U[:3]), "c")


def test_periodic_runs_are_interpolated_no_worse_than_by_a_periodic_spline(tmp_path):
    x = np.arange(64) / 64
    fine = np.tanh(4 * np.sin(2 * np.pi * (x + RANDOM.random((9, 3, 1)))))
    rung = {
        "name": "c",
        "path": save(tmp_path / "c.npz", u=fine[..., ::4]),
        "cost_s": 1,
    }
    problem = opened(
        save(tmp_path / "a.npz", u=fine), axes="sample frame x", rungs=[rung]
    )
    knots = fine[-3:, :, np.r_[0:64:4, 0]]
    spline = CubicSpline(np.linspace(0, 1, 17), knots, axis=2, bc_type="periodic")
    expected = jaxbreak.nrmse(spline(x), fine[-3:]).mean()
    assert errors(problem.holding_out(3, 2), "c").mean() < 1.01 * expected


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.npy"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("not an array")
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        opened(tmp_path / name, axes=AXES)


def waves(x):
    amplitudes = np.random.default_rng(1).normal(size=(9, 1))
    return {"a": amplitudes * np.cos(2 * x), "u": amplitudes * np.sin(3 * x)}


@pytest.mark.parametrize(
    "points", [lambda n: np.linspace(0, 1, n), lambda n: (np.arange(n) + 0.5) / n]
)
@pytest.mark.parametrize("rows", [slice(None), slice(6, None)])
def test_coarse_runs_are_interpolated_from_wherever_their_points_lie(
    tmp_path, points, rows
):
    coarse = {name: x[rows] for name, x in waves(points(8)).items()}
    rung = {"name": 8, "path": save(tmp_path / "8.npz", **coarse), "cost_s": 0.5}
    keys = {"inputs": "a", "axes": "sample x", "price": 6, "local_price": 2}
    problem = opened(
        save(tmp_path / "a.npz", **waves(points(64))), rungs=[rung], **keys
    )
    problem = problem.holding_out(3, 2)
    assert errors(problem, "8").max() < 2e-3
    assert problem.method(problem.ladder().rung("8")).time({}).seconds == 1.5
    assert problem.existing("train").costs()[-1] == 4 * 3


def test_coarse_runs_of_other_samples_are_refused(tmp_path):
    fine = waves(np.linspace(0, 1, 64))
    first = save(tmp_path / "b.npz", **{name: x[:3] for name, x in fine.items()})
    rungs = [{"name": "b", "path": first, "cost_s": 0.5}]
    problem = opened(
        save(tmp_path / "a.npz", **fine), inputs="a", axes="sample x", rungs=rungs
    )
    with pytest.raises(InputError, match="neither all 9 nor the 4 of the test set"):
        problem.holding_out(4, 2)
    with pytest.raises(InputError, match="same samples in the same order"):
        errors(problem.holding_out(3, 2), "b")


@pytest.mark.parametrize("keys", [{}, {"jit": False, "processes": 1}])
def test_the_users_solver_makes_the_rungs(tmp_path, keys):
    u = U[:, :1] * NU[:, None, None, None, None] ** np.arange(4)[:, None, None, None]

    def solver(state, bias, parameters):
        frames = np.arange(4)[:, None, None, None]
        return bias ** (frames > 0) * state * parameters["nu"] ** frames

    path = save(tmp_path / "a.npz", u=u, nu=NU)
    problem = opened(
        path, inputs="nu", axes=AXES, solver=solver, fidelities=[1.1], **keys
    )
    assert errors(problem.holding_out(3, 2), "1.1") == pytest.approx(0.1, rel=1e-4)


def test_a_data_set_counts_by_its_content_and_its_cost(tmp_path):
    def key(name, u, **keys):
        problem = opened(save(tmp_path / name, u=u), axes=AXES, **keys)
        return problem.identity(problem.ladder().reference)

    assert key("a.h5", U) == key("b.h5", U)
    assert len({key("a.h5", U), key("a.h5", -U), key("a.h5", U, cost_s=2)}) == 3


@pytest.fixture
def well(tmp_path):
    """A data set from The Well's own writer, and its reader of a split."""
    write = peer("the_well.utils.dummy_data").write_dummy_data
    for split, count in {"train": 2, "valid": 1, "test": 1}.items():
        (folder := tmp_path / "data" / split).mkdir(parents=True)
        for i in range(count):
            write(folder / f"{i}.hdf5")

    def reader(split):
        return peer("the_well.data").WellDataset(
            path=str(tmp_path), well_split_name=split, full_trajectory_mode=True
        )

    return tmp_path, reader


def whole(sample):
    """The Well's, as `(frame, x, y, channel)`."""
    return np.concatenate([sample["input_fields"], sample["output_fields"]])


@pytest.mark.parametrize(
    ("split", "folder", "order"),
    [("train", "train", [0, 2, 1, 3]), ("validation", "valid", [0, 1]), ("test", "test", [0, 1])],
)  # fmt: skip
def test_the_well_reads_as_its_own_reader_has_it(well, split, folder, order):
    path, reader = well
    problem, theirs = opened(path).holding_out(2, 2), reader(folder)
    assert problem.layout.channels == tuple(theirs.metadata.field_names[1])
    assert problem.layout.boundary == "periodic"
    ours = problem.existing(split)
    assert len(ours) == len(theirs)
    for i, sample in enumerate(map(theirs.__getitem__, order)):
        equal = np.testing.assert_array_equal
        equal(ours.read(FIELDS, i), np.moveaxis(whole(sample), -1, 1))
        equal(ours.read("constant_field", i), sample["constant_fields"][..., 0])
        equal([ours.read("a", i), ours.read("b", i)], sample["constant_scalars"])


def test_vrmse_is_the_wells(well):
    path, reader = well
    problem, theirs = opened(path, error="vrmse").holding_out(2, 2), reader("test")
    true = np.stack([whole(theirs[i]) for i in range(2)])
    predicted = true + RANDOM.normal(scale=[0.1, 0.02], size=true.shape)
    metric = peer("the_well.benchmark.metrics").VRMSE()
    expected = metric(predicted[:, 1:], true[:, 1:], theirs.metadata).mean((1, 2))
    outputs = {FIELDS: np.moveaxis(predicted, -1, 2)}
    scored = problem.task().score(lambda _: outputs, problem.existing("test"))
    np.testing.assert_allclose(metrics.per_trajectory(scored, 1), expected, rtol=1e-5)


def test_pdebench_is_read_as_published(tmp_path):
    x = {"x-coordinate": np.arange(12.0)}
    burgers = opened(save(tmp_path / "a.h5", tensor=U[:, :, 0, :, 0], **x))
    np.testing.assert_array_equal(everything(burgers), U[:, :, :1, :, 0])
    darcy = opened(save(tmp_path / "b.h5", tensor=U[:, :1, 0], nu=U[:, 1, 1], **x))
    assert darcy.layout.is_steady
    np.testing.assert_array_equal(everything(darcy, "nu"), U[:, 1, 1])
    flow = opened(save(tmp_path / "c.h5", Vx=U[:, :, 1], density=U[:, :, 0], **x))
    np.testing.assert_array_equal(everything(flow), U)
    groups = {f"{i:04}/data": np.moveaxis(u, 1, -1) for i, u in enumerate(U)}
    groups["0000/grid/x"] = x["x-coordinate"]
    np.testing.assert_array_equal(
        everything(opened(save(tmp_path / "d.h5", **groups))), U
    )


def test_the_papers_files_have_time_last_and_a_test_set(tmp_path):
    parts = zip(("0", "1", "val"), np.split(np.moveaxis(U, 1, -1), [4, 7]), strict=True)
    files = {f"data_{i}_{f}": x[:, c] for i, x in parts for c, f in enumerate("uv")}
    files["data_val_u0"] = files["data_val_u"][..., :1]
    problem = opened(save(tmp_path / "gs", **files)).holding_out(2, 1)
    assert problem.layout.boundary == "periodic"
    np.testing.assert_array_equal(everything(problem), U[:6])
    np.testing.assert_array_equal(problem.existing("test").read(FIELDS), U[7:])


def test_the_papers_flows_are_scored_in_the_fluid_alone(tmp_path):
    fluid = U[:, 0, 0] > -1
    for i, u in enumerate(U):
        (folder := tmp_path / str(i) / "1.0").mkdir(parents=True)
        fields = {"velocity_x": u[:, 0], "velocity_y": u[:, 1], "pressure": -u[:, 0]}
        save(folder / "flow.h5", mask=fluid[i], wallclock=3.0, **fields)
    stacked = {"data_u_0": U[:, :, 0], "data_v_0": U[:, :, 1], "data_p_0": -U[:, :, 0]}
    for path in (
        tmp_path / "*/1.0/flow.h5",
        save(tmp_path / "all", data_mask_0=fluid, **stacked),
    ):
        expected = np.concatenate([U, -U[:, :, :1]], axis=2) * fluid[:, None, None]
        np.testing.assert_array_equal(everything(opened(path)), expected)


def test_what_generate_wrote_is_a_data_set(tmp_path):
    jaxbreak.generate("darcy", 5, tmp_path / "set", scale="smoke", progress=False)
    problem = opened(tmp_path / "set", inputs="a")
    darcy = resolve("darcy", "smoke", {})
    solved = darcy.method(darcy.ladder().reference)({START: everything(problem, "a")})
    np.testing.assert_allclose(everything(problem), solved[FIELDS], rtol=1e-4)
