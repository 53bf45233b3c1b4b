import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak.experiments.paper.flops import count


def test_a_matrix_product_and_transforms_have_their_textbook_counts():
    x = np.ones((3, 16, 16), np.float32)
    assert count(jnp.matmul, x, x) == 3 * 2 * 16**3
    assert count(jnp.fft.rfft2, x) == 3 * 2.5 * 256 * 8
    assert count(jnp.fft.ifft2, x.astype(np.complex64)) == 3 * 5 * 256 * 8


def test_a_loop_is_refused_rather_than_counted_once():
    with pytest.raises(ValueError, match="loop"):
        count(
            lambda x: jax.lax.fori_loop(0, 5, lambda _, x: x @ x, x),
            np.ones((4, 4), np.float32),
        )
