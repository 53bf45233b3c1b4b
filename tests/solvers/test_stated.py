"""What files state beside their values is used: coordinates, units and labels."""

import h5py
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
import xarray as xr

from jaxbreak import DataProblem, InputError
from jaxbreak.solvers import answers
from tests.solvers.test_alignment import (
    SIZE,
    TIMES,
    chebyshev,
    errors,
    fourier,
    predicted,
    problem_of,
    run,
    saved,
)

FINE = run(fourier(48), chebyshev(24))[["u"]]
UNEVEN = np.linspace(0, 1, 40) ** 1.3
COARSE = run(fourier(24), UNEVEN, 0.8 * np.linspace(0, 1, 12) ** 1.2)[["u"]]
AXES = "sample frame x y"


def auxiliary(data):
    return data.swap_dims(time="step", x="i", z="j")


def plain(data, path):
    arrays = {"u": data.u, "t": data.time, "x": data.x, "z": data.z}
    arrays = {name: one.values for name, one in arrays.items()}
    if path.suffix == ".mat":
        arrays["x"], arrays["z"] = np.meshgrid(data.x, data.z, indexing="ij")
        scipy.io.savemat(path, arrays)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update({"grid/" * (n != "u") + n: x for n, x in arrays.items()})
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        path.mkdir(exist_ok=True)
        for name, values in arrays.items():
            np.save(path / name, values)
    return path


def of_plain(folder, coarse, ending, axes=AXES):
    rung = {"name": "c", "path": plain(coarse, folder / f"c{ending}"), "cost_s": 1}
    path = plain(FINE, folder / f"fine{ending}")
    keys = {"outputs": "u", "axes": axes, "cost_s": 2}
    return DataProblem(path=path, rungs=[rung], **keys).holding_out(4, 2)


@pytest.mark.parametrize("ending", [".nc", ".zarr"])
def test_coordinates_need_not_be_named_like_their_dimensions(tmp_path, ending):
    coarse = auxiliary(COARSE).assign_coords(step=100 * np.arange(12))
    coarse = coarse.transpose(..., "j", "i")
    problem = problem_of(tmp_path, FINE, coarse, (".nc", ending))
    assert errors(problem).max() < 1e-4
    path = saved(coarse.isel(sample=slice(8, None)), tmp_path / f"p{ending}")
    assert predicted(problem, path).max() < 1e-4


@pytest.mark.parametrize("ending", [".mat", ".h5", ".npz", ""])
def test_plain_arrays_beside_the_data_are_coordinates(tmp_path, ending):
    assert errors(of_plain(tmp_path, COARSE, ending)).max() < 1e-4
    with pytest.raises(InputError, match="its times"):
        of_plain(tmp_path, run(fourier(24), UNEVEN, 2 * TIMES), ending)


def test_plain_coordinates_go_by_their_lengths_if_space_is_called_otherwise(tmp_path):
    problem = of_plain(tmp_path, COARSE, ".npz", "sample frame y x")
    assert errors(problem).max() < 1e-4
    assert problem.facts()["coordinates"] == "t, x, z"


def test_arrays_that_are_only_named_like_coordinates_are_none(tmp_path):
    u = FINE.u.values
    rivals = {"t": TIMES, "time": TIMES**2}
    np.savez(path := tmp_path / "a.npz", u=u, x=u[:, 0, :, 0], y=u[0, 0, 0], **rivals)
    layout = DataProblem(path=path, outputs="u", axes=AXES, cost_s=1).layout
    assert not layout.times and not any(axis.points for axis in layout.axes)


def test_files_may_have_other_points_if_those_are_an_input(tmp_path):
    for i, x in enumerate([UNEVEN, UNEVEN**2]):
        np.savez(tmp_path / f"a_{i}", u=run(x, UNEVEN[:2]).u.values[..., 0], x=x)
    keys = {"path": tmp_path, "outputs": "u", "axes": "sample frame x", "cost_s": 1}
    assert DataProblem(inputs="x", **keys).layout.grid == (40,)
    with pytest.raises(InputError, match=r"a_1\.npz has the x"):
        DataProblem(**keys)


def steady(unit, convert=lambda u: u):
    u = convert(FINE.u.isel(time=-1, drop=True))
    return xr.Dataset({"u": u.assign_attrs(units=unit), "p": ("sample", SIZE)})


def of_steady(folder, fine, coarse):
    return problem_of(folder, fine, coarse, outputs="u", inputs="p")


@pytest.mark.parametrize(
    ("true", "own", "convert"),
    [
        ("m", "ft", lambda u: u / 0.3048),
        ("degC", "K", lambda u: u + 273.15),
        ("mph", "knots", lambda u: u / 1.151),
        ("atm", "bar", lambda u: u * 1.013),
    ],
)
def test_other_units_are_refused_by_name(tmp_path, true, own, convert):
    problem = of_steady(tmp_path, steady(true), other := steady(own, convert))
    with pytest.raises(InputError, match=f"in '{own}', not '{true}'"):
        problem.try_out()
    problem = DataProblem(path=problem.path, inputs="p", cost_s=1).holding_out(4, 2)
    with pytest.raises(InputError, match=f"in '{own}', not '{true}'"):
        predicted(problem, saved(other.isel(sample=slice(8, None)), tmp_path / "p.nc"))
    saved(steady(true), tmp_path / "a_1.nc"), saved(other, tmp_path / "a_2.nc")
    with pytest.raises(InputError, match=f"a_2.nc has u in '{own}', not '{true}'"):
        DataProblem(path=tmp_path / "a_*.nc", inputs="p", cost_s=1)


@pytest.mark.parametrize(
    ("true", "own", "error"),
    [
        ("m/s", "m s**-1", 0.2),
        ("K", "kelvin", 0.2),
        ("Pa", "N m-2", 0.03),
        ("m", "", 0.2),
    ],
)
def test_two_spellings_are_one_unit(tmp_path, true, own, error):
    problem = of_steady(tmp_path, steady(true), steady(own, lambda u: u * (1 + error)))
    assert errors(problem) == pytest.approx(error, rel=1e-3)


def test_a_steady_conversion_is_refused_and_a_coarse_solvers_bias_is_not():
    true = (20 + FINE.u.values[:, -1:, None]) * (np.arange(24) > 3)
    ours, is_wet = true + 0.05 * np.sin(true), true != 0
    assert "3.28 times" in answers.misread(ours / 0.3048, true)
    assert "0.394 times" in answers.misread(ours / 2.54, true)
    assert "offset by 273" in answers.misread(ours + 273.15 * is_wet, true)
    assert "offset by -273" in answers.misread(ours, true + 273.15 * is_wet)
    assert "offset" in answers.misread(1.8 * ours + 32 * is_wet, true)
    for poor in (0.6 * ours, 1.5 * ours, ours + is_wet, 0.3 * ours + 14 * is_wet):
        assert not answers.misread(poor, true)


@pytest.mark.parametrize("ending", [".nc", ".nc3", ".zarr"])
@pytest.mark.filterwarnings("ignore:.*Zarr V3 specification")
def test_labelled_channels_are_read_in_the_data_sets_order(tmp_path, ending):
    fine = run(fourier(24), chebyshev(12)).to_dataarray("channel").to_dataset(name="w")
    turned = fine.isel(channel=[1, 0])
    problem = problem_of(tmp_path, fine, turned, (".nc", ending))
    assert errors(problem).max() == 0
    path = saved(turned.isel(sample=slice(8, None)), tmp_path / f"p{ending}")
    assert predicted(problem, path).max() == 0
    saved(fine.isel(sample=slice(8)), tmp_path / f"a_1{ending}")
    saved(turned.isel(sample=slice(8, None)), tmp_path / f"a_2{ending}")
    joined = DataProblem(path=tmp_path / "a_*", cost_s=1).holding_out(4, 2)
    assert predicted(joined, path).max() == 0
    other = turned.assign_coords(channel=["p", "u"])
    with pytest.raises(InputError, match="channels p, u, and not u, v"):
        DataProblem(
            path=problem.path,
            rungs=[{"name": "c", "path": saved(other, tmp_path / "o.nc"), "cost_s": 1}],
            cost_s=1,
        )


def swept(path, u, p):
    np.savez(path, u=u, p=p)
    keys = {"inputs": "p", "axes": {"u": "sample x", "p": "sample"}, "cost_s": 1}
    return DataProblem(path=path, **keys).holding_out(8, 4)


ROUNDINGS = {
    "float16": lambda u: u.astype(np.float16),
    "bfloat16": lambda u: u.astype(jnp.bfloat16),
    "decimals": lambda u: u.round(4),
    "digits": np.vectorize(lambda value: float(f"{value:.4g}")),
}


@pytest.mark.parametrize("rounded", ROUNDINGS.values(), ids=ROUNDINGS)
def test_a_rounded_copy_is_a_copy_and_a_close_neighbour_is_none(tmp_path, rounded):
    p = np.random.default_rng(0).permutation(np.linspace(1, 1.02, 201))
    u = np.sin(p[:, None] * np.linspace(0, 3, 50))
    for values in (u, rounded(u), np.outer(p, np.linspace(0, 1, 21))):
        assert swept(tmp_path / "a.npz", values.astype(float), p).available == 189
    for parts in ([u, rounded(u[:3])], [rounded(u), u[:3]]):
        both = np.concatenate([part.astype(float) for part in parts])
        with pytest.raises(InputError, match="3 of the 8 test samples are copies"):
            swept(tmp_path / "a.npz", both, np.r_[p, p[:3]])
