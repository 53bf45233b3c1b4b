"""What holds for every built-in model."""

import pytest

from jaxbreak import InputError, Study, dry_run
from jaxbreak.experiments import model_comparison
from jaxbreak.surrogates.registry import MODELS, resolve
from tests.models.contract import PAPER, PERIODIC


@pytest.mark.parametrize(
    "model",
    sorted(name for name, (_, about) in MODELS.items() if about.endswith("; 2D")),
)
def test_a_dimension_that_a_model_cannot_take_is_refused_when_the_study_is_planned(
    model,
):
    with pytest.raises(InputError, match=r"models\[0\] on ks_3d: .*2D problems only"):
        dry_run(Study(problems="ks_3d", models=model, budgets=[1], scale="smoke"))


@pytest.mark.parametrize(
    ("model", "scale", "options", "checkpoint"),
    [
        ("poseidon_b", "paper", {}, "camlab-ethz/Poseidon-B"),
        ("poseidon_t", "small", {"pretrained": True}, "camlab-ethz/Poseidon-T"),
        ("walrus", "paper", {}, "polymathic-ai/walrus"),
        ("poseidon_l", "paper", {"pretrained": False}, None),
        ("halfwalrus", "small", {}, None),
    ],
)
def test_weights_are_random_only_below_the_papers_scale_or_when_asked_for(
    model, scale, options, checkpoint
):
    spec = resolve(model, scale, PAPER["ks_2d"], options, {})
    assert spec.start.checkpoint == checkpoint
    if checkpoint:
        assert spec == resolve(model, "paper", PAPER["ks_2d"], {}, {})


@pytest.mark.parametrize(
    ("model", "options", "recipe", "message"),
    [
        (
            "halfwalrus",
            {"pretrained": True},
            {},
            "not published.*`checkpoint`.*`pretrained = false`",
        ),
        ("halfwalrus", {"checkpoint": "weights/none.pt"}, {}, "does not exist"),
        ("poseidon_t", {"checkpoint": ".", "pretrained": False}, {}, "keep one"),
        ("dpot", {"pretrained": False}, {}, "unknown key 'pretrained'"),
        ("disco", {}, {"noise": 0.1}, "noise: this model's own definition fixes that"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(model, options, recipe, message):
    with pytest.raises(InputError, match=message):
        resolve(model, "smoke", PERIODIC, options, recipe).check()


@pytest.mark.slow
def test_all_eight_models_plan_on_all_four_problems_at_the_papers_scale():
    periodic, breakflow = 4 * 15_000 + 112_000, 3 * 410_000 + 750_000
    assert f"Total budget: {8 * (3 * periodic + breakflow):,} s" in dry_run(
        model_comparison.study("paper")
    )
