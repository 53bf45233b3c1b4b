import equinox as eqx
import jax
import numpy as np
import pytest

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models import unet
from jaxbreak.models.layers import Linear

KEY = jax.random.key(0, impl="rbg")


def make(ndim, boundary="periodic", width=4, depth=2):
    facts = {"ndim": ndim, "boundary": boundary, "channels": 7, "in_channels": 3}
    return unet.build(**facts, history=2, width=width, depth=depth, key=KEY)


def with_numpy_weights(*arguments, **options):
    """Make a network without compiling a random draw for each shape of weight."""
    shapes = eqx.filter_eval_shape(make, *arguments, **options)
    model = jax.tree.map(
        lambda leaf: noise(*leaf.shape) / leaf.shape[-1] ** 0.5, shapes
    )
    return eqx.filter_jit(model)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize(
    ("grid", "boundary"), [((3,), "periodic"), ((13, 6), "open"), ((3, 4, 5), "wall")]
)
def test_any_grid_comes_back_at_its_size(grid, boundary):
    x = noise(2, 3, *grid)
    output = jax.eval_shape(lambda x: make(len(grid), boundary)(x), x)
    assert output.shape == (7, *grid)


@pytest.mark.parametrize("mode", ["wrap", "constant"])
@pytest.mark.parametrize("grid", [(5,), (4, 1), (3, 4, 2)])
def test_a_kernel_holds_its_taps_in_c_order(grid, mode):
    """Checkpoints depend on this."""
    shapes = eqx.filter_eval_shape(Linear, 3 ** len(grid) * 2, 3, key=KEY)
    kernel, h = jax.tree.map(lambda x: noise(*x.shape), shapes), noise(*grid, 2)
    padded = np.pad(h, [(1, 1)] * len(grid) + [(0, 0)], mode)
    around = np.lib.stride_tricks.sliding_window_view(padded, (*[3] * len(grid), 2))
    convolved = eqx.filter_jit(unet.convolve)(kernel, h, mode == "wrap")
    np.testing.assert_allclose(convolved, kernel(around.reshape(*grid, -1)), atol=1e-5)


def test_an_odd_last_point_is_coarsened_alone_and_returns_to_its_place():
    h = np.array([[0.0], [2], [4], [6], [9]])
    restored = jax.jit(lambda h: unet.refine(unet.coarsen(h), (5,)))(h)
    np.testing.assert_array_equal(restored[:, 0], [1, 1, 5, 5, 9])


def test_a_periodic_network_commutes_with_shifts_of_its_coarsest_cell():
    model = with_numpy_weights(2, depth=2)
    x = noise(2, 3, 8, 12)
    shifted = model(np.roll(x, (4, 8), (-2, -1)))
    np.testing.assert_allclose(shifted, np.roll(model(x), (4, 8), (-2, -1)), atol=1e-5)


@pytest.mark.parametrize(
    ("boundary", "depth", "reached"),
    [
        ("periodic", 0, [0, 1, 2, 62, 63]),
        ("wall", 0, [0, 1, 2]),
        ("open", 4, range(64)),
    ],
)
def test_which_points_the_first_one_reaches(boundary, depth, reached):
    model = with_numpy_weights(1, boundary, width=8, depth=depth)
    x = noise(2, 3, 64)
    x[..., 0] = np.nan
    assert list(np.flatnonzero(np.isnan(model(x))[0])) == list(reached)


def test_an_untrained_network_outputs_nearly_zero():
    output = jax.jit(lambda x: make(1, depth=0)(x))(noise(2, 3, 16))
    assert 0 < np.std(output) < 0.15


def test_a_negative_depth_is_refused():
    with pytest.raises(InputError, match="depth: should be at least 0"):
        make(2, depth=-1)


@pytest.mark.parametrize(("grid", "depth"), [((3,), 0), ((16, 5), 2), ((64, 64), 4)])
def test_the_preset_coarsens_no_further_than_the_grid_allows(grid, depth):
    size, _ = unet.preset("small", Layout(4, ("u",), grid))
    assert size["depth"] == depth
