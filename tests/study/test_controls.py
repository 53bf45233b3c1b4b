"""Controls that vary in time. A frame may depend on those before it, and no others."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

import jaxbreak
from jaxbreak.core.dataset import InMemory
from jaxbreak.core.layout import FIELDS, Input, Layout
from jaxbreak.surrogates.form import Form
from jaxbreak.surrogates.predictions import Predicting
from jaxbreak.trained import formats
from jaxbreak.trained.model import checked_spec
from jaxbreak.training.batches import Batches
from tests.helpers import python
from tests.study.untrained import untrained

HEAT, FORCE = Input("heat", (4, 2), False, True), Input("force", (4, 8), True, True)
LAYOUT = Layout(4, ("u",), (8,), inputs=(FORCE, HEAT, Input("nu", (), False)))


class Sum(linen.Module):
    """With its first weights, it adds the control to the frame."""

    @linen.compact
    def __call__(self, x):
        return self.param("gain", linen.initializers.ones, ()) * x[..., -1:]


def drawn(intervals, count=2):
    random = np.random.default_rng(0)
    shapes = {"force": (intervals, 8), "heat": (intervals, 2), "nu": ()}
    return {n: random.random((count, *shape), "f4") for n, shape in shapes.items()}


def summing(jit=True, lag=0, frames=4, **keys):
    """Each frame is the last plus the control."""
    xp = jnp if jit else np

    def normal(key, shape):
        if jit:
            return jax.random.normal(key, shape)
        return np.random.default_rng(key).normal(size=shape)

    def solver(u, _, inputs):
        added = xp.cumsum(xp.roll(inputs["q"], lag, 0), axis=0)
        return xp.concatenate([u[None], u + added[:, None, None]])

    return jaxbreak.FunctionProblem(
        initial=lambda key, _: normal(key, (1, 8)),
        controls=lambda key, _: {"q": normal(key, (frames,))},
        solver=solver,
        fidelities=[2, 1],
        jit=jit,
        **keys,
    )


@pytest.mark.parametrize(
    ("form", "given"), [(Form(), 1), (Form(grid=6), 2), (Form(rung=1), 2)]
)
def test_a_frame_has_a_gradient_in_just_the_earlier_controls(form, given):
    model = untrained("ffno", LAYOUT, form, history=2)
    inputs, start = drawn(7, 1), np.ones((1, given, 1, 8), "f4")
    solved = np.ones((1, 8, 1, 8)) if form.rung else None

    def frames(inputs):
        return model.rollout(start, inputs=inputs, solved=solved)[0].sum((1, 2))

    slopes = jax.jit(jax.jacobian(frames))(inputs)
    frame, interval = np.indices((8, 7))
    for name in LAYOUT.controls:
        moves = np.any(slopes[name][:, 0], axis=-1)
        assert not moves[interval >= frame].any()
        assert moves[(interval == frame - 1) & (frame >= given)].all()


def test_steps_and_their_export_add_up_to_a_rollout(tmp_path):
    model, inputs = untrained("ffno", LAYOUT, history=2), drawn(6)
    model.export(path := tmp_path / "step.stablehlo", step=True)
    exported = formats.FORMATS[path.suffix].load(path.read_bytes())
    frames = np.ones((2, 1, 1, 8), "f4")
    whole = model.rollout(frames, inputs=inputs)
    for k in range(6):
        now = inputs | {name: inputs[name][:, k] for name in LAYOUT.controls}
        frames = np.hstack([frames, model.step(frames, inputs=now)[:, None]])
    np.testing.assert_allclose(frames, whole, rtol=1e-5)
    np.testing.assert_allclose(
        exported(whole[:, 4:6], *now.values()), whole[:, 6], 1e-5
    )
    with pytest.raises(jaxbreak.InputError, match="a value for each of 24 intervals"):
        model.rollout(frames[:, :1], inputs=inputs, frames=24)


@pytest.mark.parametrize(
    ("model", "form", "reason"),
    [
        ("ffno", Form(mode="direct"), "all frames at once"),
        ("pod_mlp", Form(), "all frames at once"),
        ("gp", Form(), "all frames at once"),
        ("ffno", Form(stride=2), "interpolates"),
    ],
)
def test_a_model_that_would_look_ahead_is_refused(model, form, reason):
    with pytest.raises(jaxbreak.InputError, match=reason):
        checked_spec(model, "smoke", LAYOUT, {}, {}, form)


def saved(path, values_per_sample):
    random = np.random.default_rng(0)
    q, start = random.normal(size=(30, 5)), random.normal(size=(30, 1, 8))
    u = start + np.pad(q[:, :4].cumsum(1), [(0, 0), (1, 0)])[..., None]
    np.savez(path, u=u, q=q[:, :values_per_sample])
    axes = {"u": "sample frame x", "q": "sample frame"}
    return jaxbreak.DataProblem(path=path, cost_s=1, controls="q", axes=axes)


@pytest.mark.parametrize(("values", "unroll"), [(4, 1), (5, 3)])
def test_training_pairs_each_frame_with_the_control_before_it(tmp_path, values, unroll):
    problem = saved(tmp_path / "runs.npz", values).holding_out(2, 2)
    recipe = {"unroll": unroll, "history": 2}
    surrogate = checked_spec(Sum, "smoke", problem.layout, {}, recipe).build(0)
    batch = Batches(problem.existing("train"), surrogate.wrapper).sample(16)
    assert surrogate.loss(batch)[0] < 1e-5
    assert problem.facts()["controls"] == "q"


@pytest.mark.parametrize("shape", [(30, 4), (30, 5)])
@pytest.mark.parametrize("points", [5, 40])
def test_one_list_of_axes_serves_a_control_that_is_a_number(tmp_path, shape, points):
    u, f, q = map(
        np.random.default_rng(0).random, [(30, 5, points), (30, 4, points), shape]
    )
    np.savez(path := tmp_path / "runs.npz", u=u, f=f, q=q)
    keys = {"outputs": "u", "controls": ["f", "q"], "axes": "sample frame x"}
    layout = jaxbreak.DataProblem(path=path, cost_s=1, **keys).layout
    assert layout.known == {"f": (4, points), "q": (4,)}


def test_a_control_of_another_length_is_refused(tmp_path):
    with pytest.raises(jaxbreak.InputError, match="for each of the 5 frames"):
        saved(tmp_path / "runs.npz", 3)
    with pytest.raises(jaxbreak.InputError, match="each of the 3 intervals"):
        summing().replace(solver=lambda u, *_: jnp.stack([u] * 4))


@pytest.mark.parametrize("jit", [True, False])
def test_a_solver_that_looks_ahead_is_refused(jit):
    summing(jit).try_out()
    with pytest.raises(jaxbreak.InputError, match="move earlier frames"):
        summing(jit, lag=-1).try_out()


def test_an_external_model_that_looks_ahead_is_refused():
    task = summing().task()
    test = InMemory({FIELDS: np.ones((1, 5, 1, 8)), "q": np.arange(4.0)[None]})

    def predicting(seen):
        return Predicting(lambda b: np.ones((1, 5, 8)) * seen(b["q"])[..., None], task)

    predicting(lambda q: np.pad(q, [(0, 0), (1, 0)])).verify(test)
    with pytest.raises(jaxbreak.InputError, match="change with later controls"):
        predicting(lambda q: np.pad(q, [(0, 0), (0, 1)])).verify(test)


def test_the_last_frame_alone_may_see_all_controls():
    study = jaxbreak.Study(
        problems=summing(), models="pod_mlp", budgets=1, deliver="last"
    )
    assert "pod_mlp" in jaxbreak.dry_run(study)


@pytest.mark.slow
def test_the_rod_is_steered_through_its_surrogate(tmp_path):
    example = Path(__file__).parents[2] / "experiments" / "rod.py"
    out, _ = python(example, cwd=tmp_path, XLA_FLAGS="")  # compiled as it is for users
    unsteered, steered = map(float, re.findall(r"target by ([\d.]+)%", out))
    assert steered < unsteered / 3
