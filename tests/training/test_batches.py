import jax
import numpy as np
import pytest

from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, MASK, Layout
from jaxbreak.storage import store
from jaxbreak.surrogates.autoregressive import Forecasting
from jaxbreak.training.batches import Batches

POINT = Layout(4, ("u",), (1,))
NUMBERED = InMemory({FIELDS: np.arange(5.0).reshape(1, 5, 1, 1)})


def wrapper(history, layout=POINT):
    return Forecasting(layout, history, 1, None)


def test_early_windows_are_filled_with_frame_0():
    batch = Batches(NUMBERED, wrapper(history=3)).request(10, 10)()
    windows = batch.arrays[FIELDS].reshape(100, 4)
    expected = {(0, 0, 0, 1), (0, 0, 1, 2), (0, 1, 2, 3), (1, 2, 3, 4)}
    assert set(map(tuple, windows)) == expected
    # A position is padding if the frame after it is frame 0 too, so that it has no
    # increment to predict.
    padded = batch.frames.reshape(100, 4)[:, :-1] < 0
    np.testing.assert_array_equal(padded, windows[:, 1:] == 0)
    assert len(np.unique(batch.key_data.reshape(100, 2), axis=0)) == 100


def test_given_frames_are_never_targets():
    batch = Batches(NUMBERED, wrapper(history=1), given_frames=3).request(10, 10)()
    assert batch.arrays[FIELDS][:, :, -1].min() == 3


@pytest.mark.parametrize(
    "layout",
    [Layout(4, ("u",), (8,)), Layout(4, ("u", "v"), (32, 32), static=(MASK,))],
)
def test_streamed_batches_are_those_of_data_in_memory(tmp_path, layout):
    random = np.random.default_rng(0)
    fields = random.random((9, *layout.shape), np.float32)
    mask = random.random((9, *layout.grid)) < 0.5
    store.trajectories(tmp_path, layout, {}).write(0, fields)
    axes = ["trajectory", *"xy"[: len(layout.grid)]]
    store.Store.create(tmp_path / MASK, axes, layout.grid, mask.dtype).write(0, mask)
    streamed, held = (
        Batches(data, wrapper(3, layout)).request(5, 6)()
        for data in (
            store.Stored(tmp_path, 7),
            InMemory({FIELDS: fields[:7], MASK: mask[:7]}),
        )
    )
    assert streamed.arrays.keys() == {FIELDS, *layout.static}
    for ours, theirs in zip(*map(jax.tree.leaves, (streamed, held)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
