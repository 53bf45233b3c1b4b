import numpy as np
import pytest
import tensorstore as ts
import xarray

from jaxbreak import InputError
from jaxbreak.core import task
from jaxbreak.core.dataset import COST
from jaxbreak.core.layout import FIELDS, Layout
from jaxbreak.storage import store

SMALL, LARGE = Layout(2, ("u",), (8,)), Layout(3, ("u", "v"), (32, 32))


def rows(count, layout):
    return np.random.default_rng(count).standard_normal(
        (count, *layout.shape), np.float32
    )


@pytest.mark.parametrize("layout", [SMALL, LARGE])
def test_appended_trajectories_open_in_xarray(tmp_path, layout):
    group = tmp_path / "données 1"
    first, second = rows(3, layout), np.zeros((2, *layout.shape), np.float32)
    store.trajectories(group, layout, {"c_gen_s": 0.5}).write(0, first)
    store.trajectories(group, layout, {"c_gen_s": 0.5}).write(3, second)

    opened = xarray.open_zarr(group, consolidated=False)
    assert opened.fields.dims[:4] == ("trajectory", "frame", "channel", "x")
    assert opened.attrs["c_gen_s"] == 0.5
    np.testing.assert_array_equal(opened.fields, np.concatenate([first, second]))


def test_blocks_cover_the_rows_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(task, "_BLOCK_BYTES", 200)
    store.trajectories(tmp_path, SMALL, {}).write(0, written := rows(7, SMALL))
    data = store.Stored(tmp_path, 5)
    blocks = list(task.TrajectoryTask(SMALL).blocks(len(data)))
    assert blocks == [slice(0, 2), slice(2, 4), slice(4, 5)]
    read = np.concatenate([data.read(FIELDS, block) for block in blocks])
    np.testing.assert_array_equal(read, written[:5])


def test_the_start_of_a_group_holds_and_costs_only_its_own_samples(tmp_path):
    store.trajectories(tmp_path, SMALL, {}).write(0, written := rows(4, SMALL))
    priced = store.Stored(tmp_path, 3, price_s=0.5)
    np.testing.assert_array_equal(priced.read(FIELDS), written[:3])
    assert priced.first(2).costs().tolist() == [0.5, 1]
    assert len(priced.first(4)) == 3

    seconds = np.array([4.0, 1, 2, 8])
    store.Store.create(tmp_path / COST, ["trajectory"], (), seconds.dtype).write(
        0, seconds
    )
    assert store.Stored(tmp_path, 3).costs().tolist() == [4, 5, 7]


def test_an_interrupted_append_adds_no_rows(tmp_path, monkeypatch):
    fields = store.trajectories(tmp_path, SMALL, {})
    fields.write(0, first := rows(2, SMALL))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ts.TensorStore, "resize", lambda *_, **__: 1 / 0)
        fields.write(2, rows(4, SMALL))
    assert len(fields) == 2
    fields.write(2, second := rows(3, SMALL))
    np.testing.assert_array_equal(fields.read(0, 5), np.concatenate([first, second]))


def test_two_writers_of_the_same_rows_neither_shift_nor_lose_any(tmp_path):
    fields, written = store.trajectories(tmp_path, SMALL, {}), rows(5, SMALL)
    fields.write(0, written)
    fields.write(0, written[:3])
    assert len(fields) == 5
    np.testing.assert_array_equal(fields.read(0, 5), written)


@pytest.mark.parametrize("damage", ["lose", "flip"])
def test_a_damaged_chunk_is_an_error_and_not_data(tmp_path, damage):
    fields = store.trajectories(tmp_path, SMALL, {})
    fields.write(0, rows(2, SMALL))
    chunk = tmp_path / "fields/c/0/0/0/0"
    content = chunk.read_bytes()
    if damage == "lose":
        chunk.unlink()
    else:
        chunk.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    for use in (lambda: fields.read(0, 2), lambda: fields.write(2, rows(1, SMALL))):
        with pytest.raises(
            InputError,
            match=r"fields is damaged .*(NOT_FOUND|DATA_LOSS|checksum).*; move .* away",
        ):
            use()


def test_a_single_frame_is_not_broadcast_into_a_trajectory(tmp_path):
    with pytest.raises(ValueError, match="rows of shape"):
        store.trajectories(tmp_path, SMALL, {}).write(
            0, np.ones((1, 1, 1, 8), np.float32)
        )
