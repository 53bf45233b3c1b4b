"""Values are compared where their files say that they lie."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxbreak import DataProblem, ExternalModel, InputError
from jaxbreak.core import metrics
from jaxbreak.core.layout import FIELDS, Layout
from jaxbreak.solvers.alignment import Alignment
from jaxbreak.surrogates.predictions import Predictions

SIZE, PHASE = np.random.default_rng(0).uniform(1, 6, (2, 12))
TIMES = 0.2 * np.arange(5)
DIMS = "sample", "time", "x", "z"


def chebyshev(n):
    return (1 - np.cos(np.pi * (np.arange(n) + 0.5) / n)) / 2


def run(x, z, times=TIMES, drift=0.0):
    """Waves at these points. With a drift, a sample's error grows with its size."""
    coordinates = {"sample": np.arange(12), "time": times, "x": x, "z": z}
    at = xr.Dataset(coords=coordinates)
    size, phase = (xr.DataArray(one, dims="sample") for one in (SIZE, PHASE))
    wave = size * np.sin(4 * np.pi * at.x + phase - at.time) * np.sin(5 * at.z + 1)
    wave = wave * (1 + drift * size * at.time)
    fields = {"u": wave, "v": 1e-3 * (wave**2 + at.z)}
    return xr.Dataset(fields, coordinates).transpose(*DIMS)


def fourier(n, offset=0.0):
    return (np.arange(n) + offset) / n


FINE = run(fourier(48), chebyshev(24))


def saved(data, path):
    if path.suffix == ".zarr":
        data.to_zarr(path, consolidated=False)
    else:
        data.to_netcdf(path, engine="scipy" if path.suffix == ".nc3" else "netcdf4")
    return path


def problem_of(folder, fine, coarse, endings=(".nc", ".nc"), **keys):
    rungs = [
        {"name": "c", "path": saved(coarse, folder / f"c{endings[1]}"), "cost_s": 1}
    ]
    path = saved(fine, folder / f"fine{endings[0]}")
    keys = {"outputs": list(coarse.data_vars), "cost_s": 2} | keys
    return DataProblem(path=path, rungs=rungs, **keys).holding_out(4, 2)


def errors(problem, method=None):
    problem.try_out()
    method = method or problem.method(problem.ladder().rung("c"))
    task = problem.task()
    scored = task.score(method, problem.existing("test"))
    return metrics.per_trajectory(scored, task.given_frames)


def predicted(problem, path):
    model = ExternalModel(predictions=path, inference_s=1, budget_s=1)
    method = Predictions(model, problem.task(), 4)
    method.verify(problem.existing("test"))
    return errors(problem, method)


@pytest.mark.parametrize(
    "coarse",
    [
        run(fourier(24), chebyshev(20)),
        run(fourier(24, 0.5), chebyshev(20)[::-1]),
        run(fourier(48, 0.5), chebyshev(24)),
        run(np.linspace(-0.02, 1.02, 105), np.linspace(0, 1, 101)),
        run(fourier(24), chebyshev(20), np.arange(9) / 10),
        run(fourier(24), chebyshev(20), TIMES * 1.002),
        run(fourier(24), chebyshev(20)).drop_vars(DIMS),
    ],
    ids=["mixed", "shifted", "same size", "ghosts", "more frames", "late", "unstated"],
)
def test_an_exact_rung_has_no_error_wherever_its_values_lie(tmp_path, coarse):
    assert errors(problem_of(tmp_path, FINE, coarse)).max() < 2e-5


@pytest.mark.parametrize("closed", [(0, 1), (1, 0), (1, 1), "unstated"])
def test_a_periodic_grid_may_repeat_its_first_point(tmp_path, closed):
    ends = (1, 1) if closed == "unstated" else closed
    pair = [
        run(np.arange(n + end) / n, chebyshev(20)).drop_vars(DIMS * (ends != closed))
        for n, end in zip((48, 12), ends, strict=True)
    ]
    assert errors(problem_of(tmp_path, *pair)).max() < 2e-5


@pytest.mark.parametrize(
    "places",
    [
        (fourier(48, 0.5), fourier(24)),
        (fourier(48), fourier(24, 0.5)),
        (fourier(48, 0.5), np.linspace(0, 1, 25)),
    ],
)
def test_files_without_coordinates_may_place_their_points_differently(tmp_path, places):
    pair = [run(x, chebyshev(20)).drop_vars(DIMS) for x in places]
    assert errors(problem_of(tmp_path, *pair)).max() < 2e-5


@pytest.mark.parametrize("is_restarted", [True, False])
def test_the_data_may_begin_after_a_spin_up(tmp_path, is_restarted):
    fine = run(fourier(48), chebyshev(24), TIMES + 0.2)
    times = TIMES + 0.2 if is_restarted else 0.03 * np.arange(36)
    coarse = run(fourier(24), chebyshev(20), times)
    coarse = coarse.assign_coords(time=times - times[0])
    assert errors(problem_of(tmp_path, fine, coarse)).max() < 2e-5


@pytest.mark.parametrize(("true", "own"), [(0.22, 0.4), (1, 0.5)])
def test_a_wrong_rate_of_decay_is_scored_and_not_taken_for_units(tmp_path, true, own):
    def decaying(n, rate):
        start = np.sin(2 * np.pi * fourier(n) + PHASE[:, None, None])
        return xr.Dataset({"u": (DIMS[:3], start * rate ** np.arange(5)[:, None])})

    problem = problem_of(tmp_path, decaying(64, true), decaying(32, own))
    ours, theirs = (rate ** np.arange(1, 5) for rate in (own, true))
    expected = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert errors(problem) == pytest.approx(expected, rel=0.02)


def test_a_rung_may_have_one_more_face_than_cells(tmp_path):
    faces = run(np.linspace(0, 1, 25), chebyshev(20)).u.rename(x="face")
    coarse = run(fourier(24, 0.5), chebyshev(20)).assign(u=faces)
    assert errors(problem_of(tmp_path, FINE, coarse)).max() < 2e-5
    with pytest.raises(InputError, match="state the coordinates of each"):
        problem_of(tmp_path, FINE, coarse.drop_vars("face"), (".nc3", ".nc3"))


@pytest.mark.parametrize("stated", ["offset", "dimensions", "nothing"])
def test_staggered_values_are_interpolated_between_their_own_faces(tmp_path, stated):
    def staggered(n):
        data = run(fourier(n, 0.5), chebyshev(16))
        faces = run(fourier(n, 1), chebyshev(16)).u
        if stated == "dimensions":
            return data.assign(u=faces.rename(x="face"))
        data["u"] = DIMS, faces.values, {"offset": [1.0, 0.5]}
        return data if stated == "offset" else data.drop_vars(DIMS)

    problem = problem_of(tmp_path, staggered(48), staggered(24), axes="sample t x z")
    assert errors(problem).max() < 2e-5


def test_a_lag_of_the_solver_is_not_taken_for_a_placement(tmp_path):
    def lagging(n, lag):
        x = fourier(n) + lag * (TIMES[:, None] > 0)
        return xr.Dataset(
            {"u": (DIMS[:3], np.sin(2 * np.pi * x + PHASE[:, None, None]))}
        )

    problem = problem_of(tmp_path, lagging(64, 0), lagging(16, 3 / 128))
    assert errors(problem) == pytest.approx(2 * np.sin(np.pi * 3 / 128), rel=0.02)


@pytest.mark.parametrize(
    ("coarse", "message"),
    [
        (run(fourier(24) / 2, chebyshev(20)), "its x runs from 0 to 0.479"),
        (run(fourier(24), chebyshev(20)).assign_coords(z=1e3 * chebyshev(20)), "same units"),
        (run(fourier(24), chebyshev(20), TIMES / 2), "over before the last frame"),
        (run(fourier(24), chebyshev(20), np.arange(5.0)), "only the frames' numbers"),
        (run(fourier(24), chebyshev(20), np.array([0, 0.9])), "too far apart"),
        (FINE.assign_coords(time=2 * TIMES), "as if in other units"),
        (run(fourier(24), chebyshev(20), np.arange(9) * 100.0), "as if in other units"),
        (1e-3 * run(fourier(24), chebyshev(20)), "0.001 times as large"),
    ],
)  # fmt: skip
def test_what_cannot_be_aligned_is_refused(tmp_path, coarse, message):
    with pytest.raises(InputError, match=message):
        errors(problem_of(tmp_path, FINE, coarse))


@st.composite
def rewritings(draw, reversible):
    """Another way to store a labelled file, and its ending."""
    order, flipped = (
        draw(st.permutations(DIMS)),
        draw(st.sets(st.sampled_from(reversible))),
    )
    kind = draw(st.sampled_from(["f4", "f8"]))

    def rewritten(data):
        backwards = dict.fromkeys(flipped, slice(None, None, -1))
        return data.transpose(*order).isel(backwards).astype(kind)

    return rewritten, draw(st.sampled_from([".nc", ".nc3", ".zarr"]))


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    rewritings(DIMS[1:]),
    rewritings(DIMS),
    rewritings(DIMS),
    st.lists(st.integers(-12, 12), min_size=4, max_size=4),
)
def test_no_error_depends_on_how_labelled_files_are_stored(fine, rung, answers, powers):
    def in_units(data):
        u, v, length, time = 10.0 ** np.array(powers)
        data = data.assign(u=u * data.u, v=v * data.v)
        return data.assign_coords(x=length * data.x, time=time * data.time)

    coarse = in_units(run(fourier(24), chebyshev(20), drift=0.01))
    off = run(fourier(48), chebyshev(24), drift=0.01).isel(sample=slice(8, None))
    squares = [
        (x**2).isel(time=slice(1, None)).sum(DIMS[1:]) for x in (off - FINE, FINE)
    ]
    expected = np.sqrt(squares[0] / squares[1]).to_dataarray().max("variable")
    with tempfile.TemporaryDirectory() as name:
        folder, endings = Path(name), (fine[1], rung[1])
        problem = problem_of(folder, fine[0](in_units(FINE)), rung[0](coarse), endings)
        path = saved(answers[0](in_units(off)), folder / f"answers{answers[1]}")
        np.testing.assert_allclose(errors(problem), expected, rtol=1e-3)
        np.testing.assert_allclose(predicted(problem, path), expected, rtol=1e-3)


@pytest.mark.parametrize("axes", [None, "sample x y"])
def test_dimensions_keep_their_meaning_whatever_axes_calls_them(tmp_path, axes):
    steady = run(fourier(16), fourier(16)).isel(time=1).rename(x="lat", z="lon")
    other = steady[["u"]].transpose("lon", "sample", "lat")
    mixed = steady.assign(v=steady.v.transpose("sample", "lon", "lat"))
    problem = problem_of(tmp_path, mixed, other, inputs="v", axes=axes)
    assert errors(problem).max() == 0
    np.testing.assert_allclose(problem.existing("test").read("v"), steady.v[8:], 1e-6)


def test_shards_are_read_in_the_first_ones_order_and_at_its_times(tmp_path):
    dense = run(fourier(48), chebyshev(24), np.arange(9) / 10)
    second = dense.isel(sample=slice(6, None), z=slice(None, None, -1))
    saved(FINE.isel(sample=slice(6)), tmp_path / "1.nc")
    saved(second.transpose("z", "x", "sample", "time"), tmp_path / "2.nc")
    keys = {"path": tmp_path, "outputs": "u", "axes": "sample frame x y", "cost_s": 1}
    fields = DataProblem(**keys).existing("train").read(FIELDS)
    np.testing.assert_allclose(fields[:, :, 0], FINE.u, atol=1e-5)
    for other, message in (
        (run(fourier(48), chebyshev(24), 2 * TIMES), "has the times 0, 0.4"),
        (run(fourier(48), fourier(24)), "has the z 0, 0.04"),
    ):
        saved(other, tmp_path / "3.nc")
        with pytest.raises(InputError, match=f"3.nc {message}"):
            DataProblem(**keys)


def test_shards_may_count_longitude_from_another_meridian(tmp_path):
    east = FINE.assign_coords(x=360 * FINE.x)
    around = east.assign_coords(x=(east.x + 180) % 360 - 180).sortby("x")
    saved(east.isel(sample=slice(6)), tmp_path / "nu0.01.nc")
    saved(around.isel(sample=slice(6, None)), tmp_path / "nu0.1.nc")
    problem = DataProblem(path=tmp_path / "*.nc", outputs="u", cost_s=1)
    fields = problem.existing("train").read(FIELDS)
    np.testing.assert_allclose(fields[:, :, 0], FINE.u, atol=1e-5)


def test_a_coordinate_can_be_an_input(tmp_path):
    path = saved(FINE.rename(sample="nu").assign_coords(nu=SIZE), tmp_path / "a.nc")
    problem = DataProblem(
        path=path, outputs="u", inputs="nu", axes="sample frame x z", cost_s=1
    )
    np.testing.assert_allclose(problem.existing("train").read("nu"), SIZE, 1e-6)


def test_each_axis_has_its_own_boundary(tmp_path):
    keys = {"path": saved(FINE, tmp_path / "a.nc"), "outputs": "u", "cost_s": 1}
    keys["boundary"] = ["periodic", "wall"]
    layout = DataProblem(symmetries=[{"kind": "shift", "axis": "x"}], **keys).layout
    assert (layout.boundaries, layout.boundary) == (("periodic", "wall"), "wall")
    with pytest.raises(InputError, match="a shift needs"):
        DataProblem(symmetries=[{"kind": "shift", "axis": "y"}], **keys)


def test_regridding_takes_memory_in_proportion_to_the_points():
    def peak(n):
        coarse, true = (np.sin(7 * fourier(m))[None, None, None] for m in (n // 2, n))
        tracemalloc.start()
        alignment = Alignment(Layout(0, ("u",), (n // 2,)), Layout(0, ("u",), (n,)))
        alignment.fit(coarse, true)
        np.testing.assert_allclose(alignment(coarse), true, atol=1e-6)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(4096) < 6 * peak(1024)
