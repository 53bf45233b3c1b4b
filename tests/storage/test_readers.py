"""A file reads as its own library reads it, with the positions that it states."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from jaxbreak import InputError
from jaxbreak.storage.outside.containers import arrays_in, readable
from tests.helpers import peer

U = np.random.default_rng(0).uniform(1, 2, (5, 4, 8))
DIMENSIONS = "sample", "time", "x"
X = np.cos(np.linspace(0, np.pi, 8))
LAND = np.broadcast_to(np.arange(8) < 2, U.shape)
LABELLED = xr.Dataset({"u": (DIMENSIONS, U)}, {"x": X})


@pytest.fixture
def folder(tmp_path):
    (odd := tmp_path / "run [1] 50%b #é?").mkdir()
    return odd


def assert_reads(array, expected, **tolerance):
    assert array.shape == expected.shape
    assert_allclose(array.values(), expected, **tolerance)
    with array.opened() as opened:
        for index in np.s_[1:3, [0, 3], :], np.s_[2:4]:
            assert_allclose(array.decoded(opened[index]), expected[index], **tolerance)


def write(data, folder, kind, **keys):
    plain = folder.parent / ("a.zarr" if kind in (2, 3) else "a.nc")
    if kind in (2, 3):
        data.to_zarr(plain, zarr_format=kind, consolidated=False, **keys)
    else:
        data.to_netcdf(plain, format=kind, **keys)
    return plain.rename(folder / plain.name)


KINDS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4", 2, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_dimensions_coordinates_and_attributes_are_kept(folder, kind):
    data = LABELLED.copy()
    data["u"] = data.u.where(~LAND).assign_attrs(units="K", offset=[0.5, 1.0])
    arrays = arrays_in(write(data, folder, kind, encoding={"u": {"_FillValue": -9}}))
    u = arrays["u"]
    assert_reads(u, np.where(LAND, np.nan, U))
    assert u.dimensions == DIMENSIONS
    assert u.coordinates[:2] == (None, None)
    assert_array_equal(u.coordinates[2], X)
    assert (u.attributes["units"], *u.attributes["offset"]) == ("K", 0.5, 1)
    assert [name for name in arrays if arrays[name].is_coordinate] == ["x"]


HOURS = np.arange(4) * np.timedelta64(6, "h")
DATES = np.datetime64("1970-01-03") + HOURS


@pytest.mark.parametrize("kind", ["NETCDF4", 3])
@pytest.mark.parametrize(
    ("time", "first"),
    [
        (DATES, 172800),
        (("time", np.arange(4) / 4 + 1, {"units": "days since 1970-1-2"}), 172800),
        (("time", [0, 6, 12, 18], {"units": "hours since 1970-03-01", "calendar": "360_day"}), 60 * 86400),
        (HOURS, 0),
        (("time", [0, 360, 720, 1080], {"units": "min since the start"}), 0),
    ],
)  # fmt: skip
def test_times_are_seconds_whatever_their_units_and_epoch(folder, kind, time, first):
    data = LABELLED.assign_coords(time=time, x=("x", X, {"units": "km"}))
    _, times, x = arrays_in(write(data, folder, kind))["u"].coordinates
    assert_array_equal(times, first + 21600 * np.arange(4))
    assert_allclose(x, 1000 * X)


@pytest.mark.parametrize("kind", ["NETCDF4", 2])
def test_a_group_takes_its_coordinates_from_above(folder, kind):
    tree = xr.DataTree.from_dict({"/": LABELLED[["x"]], "fine": LABELLED})
    u = arrays_in(write(tree, folder, kind))["fine/u"]
    assert_reads(u, U)
    assert_array_equal(u.coordinates[2], X)


@pytest.mark.parametrize("kind", ["NETCDF3_64BIT_DATA", "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "attributes", "land"),
    [
        ("i2", {"scale_factor": 1e-3}, np.ma.masked),
        ("f4", {}, np.ma.masked),
        ("f4", {"valid_range": np.float32([0, 9])}, -999),
        ("f8", {"valid_max": 9.0}, 999),
        ("f4", {"missing_value": np.float32(1e20)}, 1e20),
        ("i2", {"scale_factor": 4e-5, "_Unsigned": "true", "missing_value": np.int16(0)}, 0),
    ],
)  # fmt: skip
def test_what_netcdf4_masks_is_missing(tmp_path, kind, dtype, attributes, land):
    values = np.ma.array(U, copy=True)
    values[LAND] = land
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=kind) as file:
        for pair in zip(DIMENSIONS, U.shape, strict=True):
            file.createDimension(*pair)
        file.createVariable("u", dtype, DIMENSIONS).setncatts(attributes)
        file["u"][:] = values
    expected = np.where(LAND, np.nan, U)
    assert_reads(arrays_in(path)["u"], expected, atol=1e-3)
    if "scale_factor" not in attributes:
        xr.load_dataset(path).to_zarr(tmp_path / "a.zarr", consolidated=False)
        assert_reads(arrays_in(tmp_path / "a.zarr")["u"], expected, atol=1e-3)


@pytest.mark.parametrize("compression", ["zlib", "zstd", "bzip2"])
def test_compressed_netcdf_is_read_by_several_threads(folder, compression):
    encoding = {"u": {"compression": compression}}
    u = arrays_in(write(LABELLED, folder, "NETCDF4", encoding=encoding))["u"]
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(lambda _: u.values(), range(20)):
            assert_array_equal(values, U)


def test_a_netcdf_file_that_is_mostly_header_is_read(folder):
    path = write(LABELLED.assign_attrs(history="h" * 5000), folder, "NETCDF3_CLASSIC")
    assert_reads(arrays_in(path)["u"], U)


def test_a_netcdf_file_that_was_cut_short_is_refused(folder):
    data = xr.Dataset({"u": (DIMENSIONS, np.tile(U, (40, 1, 1)))})
    path = write(data, folder, "NETCDF3_CLASSIC")
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(InputError, match=r"cannot read .*a\.nc"), readable(path):
        arrays_in(path)["u"].values()


@pytest.mark.parametrize("name", ["a.h5", "a.nc"])
@pytest.mark.parametrize("kind", [hdf5plugin.Zstd, hdf5plugin.Blosc, hdf5plugin.LZ4])
def test_hdf5_is_read_through_any_filter(folder, name, kind):
    hdf5plugin.register()  # netCDF4's own plugins can only read through h5py
    with h5py.File(folder / name, "w") as file:
        file.create_dataset("u", data=U.round(1), **kind())
    u = arrays_in(folder / name)["u"]
    assert_reads(u, U.round(1))
    assert not u.dimensions


@pytest.mark.parametrize("keys", [{}, {"mode": "r+"}, {"locking": False}])
def test_a_file_that_is_already_open_is_read_and_stays_open(folder, keys):
    path = write(LABELLED, folder, "NETCDF4")
    with h5py.File(folder / "a.h5", "w") as file:
        file["u"] = U
    for one in path, folder / "a.h5":
        with h5py.File(one, **keys) as file:
            assert_reads(arrays_in(one)["u"], U)
            assert_array_equal(file["u"], U)
    with xr.open_dataset(plain := path.rename(folder.parent / "b.nc")) as data:
        assert_reads(arrays_in(plain)["u"], U)
        assert_array_equal(data.u, U)


def test_dimension_scales_are_coordinates_as_dedalus_writes_them(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        u = file.create_dataset("tasks/u", data=U[0])
        scales = {"sim_time": U[0, :, 0], "iteration": range(4), "x_hash_1f": X}
        for (name, values), axis in zip(scales.items(), (0, 0, 1), strict=True):
            (scale := file.create_dataset(f"scales/{name}", data=values)).make_scale()
            u.dims[axis].attach_scale(scale)
        u.dims[0].label, u.dims[1].label = "t", "x"
    arrays = arrays_in(folder / "a.h5")
    assert [name for name in arrays if not arrays[name].is_coordinate] == ["tasks/u"]
    assert arrays["tasks/u"].dimensions == ("t", "x")
    assert_array_equal(np.r_[arrays["tasks/u"].coordinates], np.r_[U[0, :, 0], X])


def test_links_are_followed_and_a_broken_one_blocks_only_itself(folder):
    with h5py.File(folder / "part.h5", "w") as file:
        file["run/u"] = U
    with h5py.File(folder / "a.h5", "w") as file:
        file["far"] = h5py.ExternalLink("part.h5", "run")
        file["near"], file["g/loop"] = h5py.SoftLink("/far/u"), h5py.SoftLink("/")
        file["lost"] = h5py.ExternalLink("gone.h5", "u")
    arrays = arrays_in(folder / "a.h5")
    for name in "far/u", "near":
        assert_reads(arrays[name], U)
        assert arrays[name].sources == (folder / "part.h5",)
    assert "gone.h5" in str(arrays["lost"])
    with pytest.raises(InputError, match=r"gone\.h5, which is missing"):
        arrays["lost"].values()


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_virtual_array_needs_all_its_parts(folder, is_absolute):
    (first := folder.parent / "first").mkdir()
    layout = h5py.VirtualLayout(U.shape, "f8")
    for i, part in enumerate(np.split(U, 2, axis=-1)):
        with h5py.File(path := first / f"part_{i}.h5", "w") as file:
            file["u"] = part
        source = h5py.VirtualSource(path if is_absolute else path.name, "u", part.shape)
        layout[..., 4 * i : 4 * i + 4] = source
    with h5py.File(first / "a.h5", "w") as file:
        file.create_virtual_dataset("u", layout)
    moved = shutil.move(first, folder / "moved")
    u = arrays_in(moved / "a.h5")["u"]
    assert_reads(u, U)
    assert u.sources == (moved / "part_0.h5", moved / "part_1.h5")
    h5py.File(moved / "part_1.h5", "w").close()
    with pytest.raises(InputError, match=r"part_1\.h5 lacks u"):
        arrays_in(moved / "a.h5")["u"].values()
    (moved / "part_0.h5").unlink()
    with pytest.raises(InputError, match=r"part_0\.h5 is missing"):
        arrays_in(moved / "a.h5")["u"].values()


def test_zarr_2_keeps_its_zeros_and_one_array_blocks_no_other(folder):
    group = zarr.open_group(path := folder / "a.zarr", mode="w", zarr_format=2)
    keys = {"compressors": numcodecs.LZ4(), "filters": numcodecs.Shuffle(8)}
    for name in "u", "odd":
        array = group.create_array(name, data=U * LAND, fill_value=0, **keys)
        array.attrs["_ARRAY_DIMENSIONS"] = DIMENSIONS
    metadata = json.loads((path / "odd/.zarray").read_text())
    (path / "odd/.zarray").write_text(
        json.dumps(metadata | {"compressor": {"id": "q"}})
    )
    arrays = arrays_in(path)
    assert_reads(arrays["u"], U * LAND)
    with pytest.raises(InputError, match="cannot read odd"):
        arrays["odd"].values()


MATLAB = {"u": U, "psi": U + 1j * U[::-1], "land": LAND}


def save_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        pairs = np.rec.fromarrays([U.T, U[::-1].T], names="real,imag")
        for name, values, kind in (
            ("u", U.T, "double"),
            ("run/u", U.T, "double"),
            ("psi", pairs, "double"),
            ("land", np.uint8(LAND.T), "logical"),
            ("title", np.uint16([[104], [105]]), "char"),
            ("#refs#/a", U, "double"),
        ):
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(
                kind
            )


def save_5(path):
    content = MATLAB | {"run": {"u": U}, "title": "hi"}
    scipy.io.savemat(path, content, do_compression=True)


@pytest.mark.parametrize("save", [save_5, save_7_3])
def test_matlab_arrays_have_matlabs_axes(folder, save):
    save(folder / "a.mat")
    arrays = arrays_in(folder / "a.mat")
    assert arrays.keys() == {*MATLAB, "run/u"}
    assert arrays["psi"].dtype.kind == "c"
    for name, expected in (MATLAB | {"run/u": U}).items():
        assert_reads(arrays[name], expected)


def test_pytorchs_old_format_is_read(folder):
    torch = peer("torch")
    content = {"u": torch.from_numpy(U)}
    torch.save(content, folder / "a.pt", _use_new_zipfile_serialization=False)
    assert_reads(arrays_in(folder / "a.pt")["u"], U)


@pytest.mark.parametrize("content", [b"", b"not an array", b"text " * 99])
@pytest.mark.parametrize("name", ["a.nc", "a.mat", "a.zarr/zarr.json"])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=r"cannot read .*a\."):
        arrays_in(tmp_path / name.partition("/")[0])
