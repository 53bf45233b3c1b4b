from functools import partial

import jax
import numpy as np

from jaxbreak.models.attention import attention
from tests.models import parity


def test_attention_and_its_gradient_equal_jaxs_under_a_shared_bias():
    random = np.random.default_rng(0)
    q, k, v = random.standard_normal((3, 4, 2, 5, 3, 6), np.float32)
    bias = 100 + random.standard_normal((3, 5, 5), np.float32)  # exp would overflow

    def jaxs(q, k, v, bias):
        return jax.nn.dot_product_attention(q, k, v, bias[None]).reshape(2, 5, -1)

    @partial(jax.jit, static_argnums=0)
    def with_gradient(attend):
        mixed, pullback = jax.vjp(jax.vmap(attend, (0, 0, 0, None)), q, k, v, bias)
        return mixed, *pullback(mixed)

    distances = map(parity.distance, with_gradient(attention), with_gradient(jaxs))
    assert max(distances) < 1e-4
