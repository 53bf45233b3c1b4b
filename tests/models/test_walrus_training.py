"""Walrus as a surrogate: its options, normalisation, loss and training."""

import equinox as eqx
import jax
import numpy as np
import pytest

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models import layers
from jaxbreak.models.forecaster import Context, Scales
from jaxbreak.models.walrus import FULL, HALF, Walrus
from jaxbreak.surrogates.registry import resolve
from jaxbreak.timing.devices import jit_once
from jaxbreak.training import checkpoint
from tests.models import contract


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        (Layout(4, ("u",), (32,)), {}, "2D problems only"),
        (contract.PERIODIC, {"heads": 3}, "heads: should divide"),
        (contract.PERIODIC, {"mlp_width": 7}, "mlp_width: .* even"),
        (contract.PERIODIC, {"patch": 2}, "patch: should be one of 1, 4, 8"),
        (contract.PERIODIC, {"drop_path": 1}, "drop_path: "),
        (
            contract.OBSTACLE,
            {"quantities": ["pressure"]},
            "quantities: .* each of u, v, p, mask",
        ),
    ],
)
def test_what_it_cannot_take_is_refused(layout, options, message):
    with pytest.raises(InputError, match=message):
        resolve("walrus", "smoke", layout, options, {}).check()


def test_halfwalrus_asks_for_weights_at_the_papers_scale():
    with pytest.raises(InputError, match="not published"):
        resolve("halfwalrus", "paper", contract.PAPER["ks_2d"], {}, {})
    assert (
        resolve("halfwalrus", "small", contract.PAPER["ks_2d"], {}, {}).start.checkpoint
        is None
    )


def test_a_letter_takes_a_published_row_only_where_its_meaning_is_known():
    layouts = contract.PAPER | {"other": Layout(4, ("u", "v"), (32, 32))}
    assert {
        name: HALF.preset("paper", layout)[0]["quantities"]
        for name, layout in layouts.items()
    } == {
        "navier_stokes": ("vorticity",),
        "ks_2d": ("u",),
        "gray_scott": ("A", "B"),
        "breakflow": ("velocity_x", "velocity_y", "pressure", "mask"),
        "other": ("u", "v"),
    }


def outline(**options):
    facts = {
        "grid": (32, 32),
        "boundary": "open",
        "fields": ("u", "v", "p", "mask"),
        "channels": 3,
    }
    options = FULL.preset("smoke", contract.OBSTACLE)[0] | options
    return eqx.filter_eval_shape(FULL.build, **facts, **options, key=jax.random.key(0))


def test_normalisation_and_loss_around_a_network_that_echoes_its_input(monkeypatch):
    monkeypatch.setattr(
        Walrus,
        "_increments",
        lambda _, x, rows, axes, jitter, first, *__: x[first:] + x[0, -1],
    )
    model, key = outline(), jax.random.key(0)
    scales = Scales(*np.float32([[3, 0, 0], [4, 2**0.5, 7], [2, 8**0.5, 0]])).over(2)
    # velocity's are shared over three components.
    rms, change = np.float32([[3, 3, 7], [2, 2, 0]])[..., None, None]
    window = np.random.default_rng(0).standard_normal((5, 3, 4, 4), np.float32)
    fluid = np.float32([np.tri(4)])
    window[:, 2] = 1
    context, echo = Context(fluid, fluid, scales), window[:-1] / rms + (1 - fluid)

    def run(window):
        losses = [
            model.loss(window, np.arange(4) < copies, context, key) for copies in (0, 2)
        ]
        return model.predict(window[:-1], context, key), [
            *losses,
            model.loss(window[:2], np.r_[False], context, key),
        ]

    frame, losses = jit_once(run)(window)
    errors = 100 * np.abs(fluid * (echo - np.diff(window, axis=0) / 2))
    np.testing.assert_allclose(frame, window[-2] + change * echo[-1], atol=1e-5)
    np.testing.assert_allclose(
        losses, [errors[1:].mean(), errors[2:].mean(), errors[0].mean()], rtol=1e-5
    )


def test_drop_path_rises_over_the_blocks_and_acts_in_training_only(monkeypatch):
    seen = []
    monkeypatch.setattr(
        layers,
        "scan",
        lambda _, z, blocks, shifts, rates, keys, **__: seen.append((rates, keys)) or z,
    )
    model, window = outline(depth=3, drop_path=0.05), np.zeros((2, 3, 4, 4), np.float32)
    context = Context(window[0, :1], window[0, :1], Scales.identity(3).over(2))
    eqx.filter_eval_shape(
        type(model).loss, model, window, np.r_[False], context, jax.random.key(0)
    )
    eqx.filter_eval_shape(
        type(model).predict, model, window, context, jax.random.key(0)
    )
    (rates, in_training), (_, at_inference) = seen
    assert (rates.tolist(), in_training.shape, at_inference) == (
        [0, 0.025, 0.05],
        (3, 2),
        None,
    )


@pytest.mark.slow
def test_a_trained_model_is_saved_reloaded_and_fine_tuned(tmp_path):
    spec, trained = contract.train("halfwalrus", contract.PERIODIC, 16)
    error = contract.share_of_trivial_error(trained)
    assert error < 0.5

    checkpoint.save(tmp_path / "orbax", trained)
    assert (
        contract.share_of_trivial_error(
            checkpoint.load(tmp_path / "orbax", spec.build(1))
        )
        == error
    )

    # The checkpoint's sizes override the scale's.
    trained.module().save_pretrained(tmp_path / "saved")
    options = {"checkpoint": tmp_path / "saved"}
    _, tuned = contract.train(
        "halfwalrus", contract.PERIODIC, 2, "small", options, learning_rate=1e-7
    )
    assert contract.share_of_trivial_error(tuned) == pytest.approx(error, rel=0.01)


@pytest.mark.slow
def test_it_learns_around_an_obstacle_from_a_uniform_start():
    _, trained = contract.train(
        "walrus", contract.OBSTACLE, 20, options={"drop_path": 0.1}, history=2
    )
    assert contract.share_of_trivial_error(trained) < 0.7
