import equinox as eqx
import jax
import numpy as np
import pytest

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models import fno

KEY = jax.random.key(0, impl="rbg")


def make(grid, boundary="periodic", **options):
    facts = {"grid": grid, "boundary": boundary, "channels": 7, "in_channels": 3}
    size = {"width": 4, "modes": 2, "depth": 1} | options
    return fno.build(**facts, **size, history=2, key=KEY)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize(
    ("grid", "modes"),
    [((9,), 3), ((8,), 5), ((8, 11), 3), ((6, 6), 4), ((5, 4, 7), 3), ((4, 5), 1)],
)
def test_the_spectral_convolution_is_that_of_the_fft(grid, modes):
    layer = eqx.filter_eval_shape(fno.Layer, grid, 3, modes, key=KEY)
    weights = noise(*layer.spectral.shape)
    layer = eqx.tree_at(lambda layer: layer.spectral, layer, weights)
    h = noise(*grid, 3)

    axes = (*range(1, len(grid)), 0)  # NumPy halves the last that it is given
    spectrum = np.fft.rfftn(h, axes=axes)
    low = [[k for k in range(n) if min(k, n - k) < modes] for n in grid[1:]]
    kept = np.ix_(range(modes), *low)
    matrices = weights[..., 0, :] + 1j * weights[..., 1, :]
    mixed = np.zeros_like(spectrum)
    mixed[kept] = np.einsum("...i,...io->...o", spectrum[kept], matrices)
    expected = np.fft.irfftn(mixed, [grid[axis] for axis in axes], axes)

    with jax.default_matmul_precision("highest"):
        convolved = jax.jit(lambda h: layer.convolve(h))(h)
    np.testing.assert_allclose(convolved, expected, atol=1e-5)


@pytest.mark.parametrize("boundary", ["periodic", "wall"])
def test_it_starts_small_and_commutes_with_shifts_only_if_periodic(boundary):
    model = eqx.filter_jit(make((6, 5), boundary))
    x = noise(2, 3, 6, 5)
    output = np.asarray(model(x))
    assert output.shape == (7, 6, 5)
    assert 0 < np.abs(output).max() < 0.1

    shifted = model(np.roll(x, (1, 2), (-2, -1)))
    commutes = np.allclose(shifted, np.roll(output, (1, 2), (-2, -1)), atol=1e-6)
    assert commutes == (boundary == "periodic")


def test_more_modes_than_the_shortest_axis_holds_are_refused():
    with pytest.raises(InputError, match="use 4 or fewer"):
        make((16, 7), modes=5)


@pytest.mark.parametrize("scale", ["smoke", "small", "paper"])
@pytest.mark.parametrize("grid", [(3,), (64, 5), (4, 4, 4)])
def test_the_presets_fit_any_grid(scale, grid):
    size, _ = fno.preset(scale, Layout(4, ("u",), grid))
    output = jax.eval_shape(lambda x: make(grid, **size)(x), noise(2, 3, *grid))
    assert output.shape == (7, *grid)
