"""A model's keys follow what it computes, and not what its parts are called."""

import json
import shutil

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import checkpoint
from tests.models.contract import PERIODIC
from tests.models.test_poseidon import hub_config
from tests.training.waves import rollout, spec_of, waves


def equinox_model(between, name="Net", fields=("first", "second")):
    def init(self, key):
        for field, part in zip(fields, jax.random.split(key), strict=True):
            setattr(self, field, eqx.nn.Conv1d(1, 1, 1, key=part))

    def call(self, history):
        first, second = (getattr(self, field) for field in fields)
        return second(between(first(history[-1])))

    # Declared in alphabetical order, which is the order of a Flax module's arrays.
    declared = dict.fromkeys(sorted(fields), eqx.nn.Conv1d)
    members = {"__annotations__": declared, "__init__": init, "__call__": call}
    return type(name, (eqx.Module,), members)


def nnx_model(between, name="Net", fields=("first", "second")):
    def init(self, rngs):
        for field in fields:
            setattr(self, field, nnx.Linear(1, 1, rngs=rngs))

    def call(self, x):
        first, second = (getattr(self, field) for field in fields)
        return second(between(first(x)))

    return type(name, (nnx.Module,), {"__init__": init, "__call__": call})


def linen_model(between, name="Net", fields=("first", "second")):
    def call(self, x):
        first, second = (linen.Dense(1, name=field) for field in fields)
        return second(between(first(x)))

    return type(name, (linen.Module,), {"__call__": linen.compact(call)})


FRAMEWORKS = [equinox_model, nnx_model, linen_model]


def keys(model, **recipe):
    spec = spec_of(model, **recipe)
    return spec.inference_key, spec.training_key


def changed(before, after):
    kinds = zip(("inference", "training"), before, after, strict=True)
    return {kind for kind, old, new in kinds if old != new}


def with_slope(slope):
    """The identity, with a derivative of its own."""
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvps(lambda tangent, *_: slope * tangent)
    return identity


@pytest.mark.parametrize("make", FRAMEWORKS)
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (lambda x: 2 * x, lambda x: 3 * x, {"inference", "training"}),
        (jnp.tanh, jnp.sin, {"inference", "training"}),
        (with_slope(2), with_slope(3), {"training"}),
    ],
    ids=["constant", "activation", "gradient rule"],
)
def test_another_computation_has_another_key(make, before, after, expected):
    assert changed(keys(make(before)), keys(make(after))) == expected


@pytest.mark.parametrize("make", FRAMEWORKS)
def test_code_outside_jax_counts_too(make):
    def key(function):
        def between(x):
            return jax.pure_callback(function, x, x, vmap_method="expand_dims")

        return spec_of(make(between)).inference_key

    assert key(lambda x: np.tanh(x)) == key(lambda u: np.tanh(u)) != key(np.sin)


@pytest.mark.parametrize("make", FRAMEWORKS)
def test_the_name_of_the_class_does_not_count(make):
    assert keys(make(jnp.tanh)) == keys(make(jnp.tanh, name="Renamed"))


@pytest.mark.parametrize("make", [equinox_model, nnx_model])
def test_a_renamed_field_keeps_the_keys_and_loads_by_position(make, tmp_path):
    old, new = make(jnp.tanh), make(jnp.tanh, fields=("lift", "project"))
    assert keys(old) == keys(new)
    saved, given = spec_of(old).build(0), waves(2)[:, :1]
    names = checkpoint.save(tmp_path / "saved", saved)
    loaded = checkpoint.load(tmp_path / "saved", spec_of(new).build(1), names)
    np.testing.assert_array_equal(rollout(loaded, given), rollout(saved, given))


def test_a_linen_layers_name_counts_since_it_seeds_the_weights():
    old, new = linen_model(jnp.tanh), linen_model(jnp.tanh, fields=("lift", "project"))
    weights = [spec_of(model).build(0).weights.params for model in (old, new)]
    assert weights[0]["first"]["kernel"] != weights[1]["lift"]["kernel"]
    assert "training" in changed(keys(old), keys(new))


@pytest.mark.parametrize("make", [equinox_model, nnx_model])
def test_arrays_in_another_order_have_other_keys(make):
    """Under one key a checkpoint loads by position, which would swap these layers."""
    old, new = make(jnp.tanh), make(jnp.tanh, fields=("lift", "head"))
    assert changed(keys(old), keys(new)) == {"inference", "training"}


def test_a_name_counts_where_weight_decay_goes_by_it():
    old, new = nnx_model(jnp.tanh), nnx_model(jnp.tanh, fields=("lift", "project"))
    recipe = {"weight_decay": 0.1, "no_decay": ["lift"]}
    assert changed(keys(old, **recipe), keys(new, **recipe)) == {"training"}


@pytest.mark.parametrize("model", ["ffno", *(make(jnp.tanh) for make in FRAMEWORKS)])
def test_a_learning_rate_changes_the_training_key_only(model):
    assert changed(keys(model), keys(model, learning_rate=0.5)) == {"training"}


@pytest.mark.parametrize("model", ["ffno", equinox_model(jnp.tanh)])
@pytest.mark.parametrize(
    "recipe",
    [{"history": 2}, {"predicts": "frame"}, {"precision": "bfloat16"}],
    ids=str,
)
def test_a_recipe_that_changes_a_rollout_changes_both_keys(model, recipe):
    assert changed(keys(model), keys(model, **recipe)) == {"inference", "training"}


def test_a_local_checkpoint_counts_by_its_content(tmp_path):
    def keys_from(folder):
        spec = resolve("poseidon_t", "smoke", PERIODIC, {"checkpoint": folder}, {})
        return spec.inference_key, spec.training_key

    (folder := tmp_path / "here").mkdir()
    (folder / "config.json").write_text(json.dumps(hub_config("poseidon-t")))
    (folder / "model.safetensors").write_bytes(b"weights")
    before = keys_from(folder)
    assert keys_from(shutil.copytree(folder, tmp_path / "there")) == before
    (folder / "model.safetensors").write_bytes(b"WEIGHTS")
    assert changed(before, keys_from(folder)) == {"training"}
