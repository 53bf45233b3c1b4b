import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from jaxbreak import InputError
from jaxbreak.core.layout import FRAMES, Layout
from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import checkpoint
from tests.training.waves import rollout, share_of_trivial_error, spec_of, train, waves


class Nnx(nnx.Module):
    def __init__(self, rngs, width=8):
        self.first = nnx.Conv(1, width, 3, padding="CIRCULAR", rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.9, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.last = nnx.Linear(width, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(self.drop(self.norm(self.first(x))))


class Linen(linen.Module):
    channels: int
    width: int = 8

    @linen.compact
    def __call__(self, x, train):
        x = linen.Conv(self.width, (3,), padding="CIRCULAR")(x)
        x = linen.BatchNorm(use_running_average=not train, momentum=0.9)(x)
        return linen.Dense(self.channels)(
            linen.Dropout(0.1, deterministic=not train)(x)
        )


class Equinox(eqx.Module):
    first: eqx.nn.Conv
    norm: eqx.nn.BatchNorm
    drop: eqx.nn.Dropout
    last: eqx.nn.Conv

    def __init__(self, key, width=8):
        self.first = eqx.nn.Conv1d(
            1, width, 3, padding="SAME", padding_mode="CIRCULAR", key=key
        )
        self.norm = eqx.nn.BatchNorm(width, "batch", momentum=0.9, mode="batch")
        self.drop = eqx.nn.Dropout(0.1)
        self.last = eqx.nn.Conv1d(width, 1, 1, key=key)

    def __call__(self, history, state, key):
        x, state = self.norm(self.first(history[0]), state)
        return self.last(self.drop(x, key=key)), state


@pytest.mark.parametrize("model", [Nnx, Linen, Equinox])
def test_dropout_and_batch_norm_work(model, tmp_path):
    spec, trained = train(model, ticks=30, learning_rate=0.02)
    before, after = spec.build(0), trained.surrogate
    assert share_of_trivial_error(after) < 0.2

    # Running statistics are updated by training, and are not among the parameters.
    sizes = [leaf.size for leaf in jax.tree.leaves(after.weights.params)]
    assert sum(sizes) == (3 * 8 + 8) + 2 * 8 + (8 + 1)
    assert share_of_trivial_error(after.replace(state=before.weights.state)) > 0.2

    # Dropout draws a new mask from each key and for each sample; inference has none,
    # and ignores the other samples.
    same = np.repeat(waves(1)[:, :1], 2, axis=0)
    network, (params, state, _) = after.wrapper.network, after.weights
    apply = eqx.filter_jit(lambda keys: network(params, state, same, keys)[0])
    one, other = (apply(jax.random.split(jax.random.key(seed))) for seed in (0, 1))
    assert not np.allclose(one, other)
    assert not np.allclose(one[0], one[1])
    np.testing.assert_allclose(
        rollout(after, same[:1])[0],
        rollout(after, np.r_[same[:1], same + 1])[0],
        atol=1e-5,
    )

    checkpoint.save(tmp_path / "saved", after)
    loaded = checkpoint.load(tmp_path / "saved", before)
    np.testing.assert_array_equal(rollout(loaded, same), rollout(after, same))


@pytest.mark.parametrize(
    "make",
    [lambda: Nnx(nnx.Rngs(0)), lambda: Linen(1), lambda: Equinox(jax.random.key(0))],
)
def test_a_built_object_trains_and_is_left_as_it_was(make):
    model = make()

    def arrays():
        return [np.array(x) for x in jax.tree.leaves(model) if eqx.is_inexact_array(x)]

    before = arrays()
    _, trained = train(model, ticks=30, learning_rate=0.02)
    assert share_of_trivial_error(trained.surrogate) < 0.2
    np.testing.assert_equal(arrays(), before)


class SowingNnx(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(1, 1, 3, padding="CIRCULAR", rngs=rngs)
        self.seen = nnx.Intermediate(jnp.zeros(()))

    def __call__(self, x):
        self.seen.set_value(x)
        self.sow(nnx.Intermediate, "size", jnp.abs(x).mean())
        return self.conv(x)


class SowingLinen(linen.Module):
    @linen.compact
    def __call__(self, x):
        self.sow("diagnostics", "size", jnp.abs(x).mean())
        one = self.variable("diagnostics", "one", jnp.ones, ()).value
        return self.perturb("y", linen.Conv(1, (3,), padding="CIRCULAR")(x * one))


def narrow(kind):
    return linen.Conv(1, (3,), padding="CIRCULAR", dtype=kind, param_dtype=kind)


@pytest.mark.filterwarnings("ignore:Using 'Module.sow")
@pytest.mark.parametrize(
    "model", [SowingNnx, SowingLinen, narrow(jnp.bfloat16), narrow(jnp.float16)]
)
def test_sown_values_and_weights_of_16_bits_train(model, tmp_path):
    spec, trained = train(model, ticks=30, learning_rate=0.05)
    assert share_of_trivial_error(trained.surrogate) < 0.2
    checkpoint.save(tmp_path / "saved", trained.surrogate)
    loaded = checkpoint.load(tmp_path / "saved", spec.build(0))
    assert share_of_trivial_error(loaded) < 0.2


class Growing(nnx.Module):
    def __init__(self):
        self.one, self.seen = nnx.Param(jnp.ones(())), nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        self.seen.set_value(x)
        return self.one[...] * x


def test_flax_models_see_channels_last_with_the_oldest_frame_first():
    class Second(nnx.Module):
        def __init__(self):
            self.one = nnx.Param(jnp.ones(()))

        def __call__(self, x):
            return self.one[...] * x[..., 2:4]

    history = np.random.default_rng(0).standard_normal((1, 3, 2, 4, 5), np.float32)
    layout = Layout(3, ("u", "v"), (4, 5))
    surrogate = spec_of(Second, layout, history=3, predicts="frame").build(0)
    np.testing.assert_array_equal(surrogate({FRAMES: history})[:, 0], history[:, 1])


class Lazy(eqx.Module):
    weight: jax.Array = eqx.field(default_factory=lambda: jnp.ones(()))

    def __call__(self, history):
        return self.weight * history


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (
            Lazy,
            {},
            r"returns shape \(1, 2, 16\); it should return one frame.*\(2, 16\)",
        ),
        (linen.Dense(3), {}, r"returns shape \('batch', 16, 3\).*\('batch', 16, 2\)"),
        (Growing, {}, "state changes its shapes or types"),
        (Nnx, {}, "calling the model on a history of shape .* raised"),
        (lambda: np.sin, {}, "should be an Equinox, Flax NNX or Flax Linen module"),
        (Linen, {"widht": 3}, "options: unknown key 'widht'; did you mean 'width'"),
        (Linen, {"width": 2.5}, "options: width: should be a valid integer"),
        (Linen, {"channels": 3}, "filled in by jaxbreak"),
        (Linen(2), {"width": 3}, "already built"),
        (
            "ffno",
            {"modes": 10},
            "modes: a grid of 16 points holds 9, not 10; use 9 or fewer",
        ),
    ],
)
def test_a_model_that_does_not_fit_is_refused_without_computing(
    model, options, message
):
    with pytest.raises(InputError, match=message):
        resolve(model, "small", Layout(4, ("u", "v"), (16,)), options, {}).check()
