import numpy as np
import pytest
import tensorstore as ts
import xarray

from jaxbreak import InputError
from jaxbreak.core.layout import Layout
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
    monkeypatch.setattr(store, "_BLOCK_BYTES", 200)
    fields = store.trajectories(tmp_path, SMALL, {})
    fields.write(0, written := rows(7, SMALL))
    blocks = list(fields.blocks(5))
    assert [(where.start, where.stop) for where, _ in blocks] == [
        (0, 2),
        (2, 4),
        (4, 5),
    ]
    np.testing.assert_array_equal(
        np.concatenate([block for _, block in blocks]), written[:5]
    )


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
    chunk.unlink() if damage == "lose" else chunk.write_bytes(
        bytes([content[0] ^ 1]) + content[1:]
    )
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
