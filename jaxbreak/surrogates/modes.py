"""The wrapper of a plain network in each mode, and the recipes that each can follow."""

from typing import Any

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Layout
from jaxbreak.models.forecaster import Forecaster
from jaxbreak.models.network import Network
from jaxbreak.models.recipe import Recipe
from jaxbreak.solvers.problem import Stepper
from jaxbreak.surrogates.autoregressive import Forecasting, NextFrame
from jaxbreak.surrogates.direct import Direct
from jaxbreak.surrogates.hybrid import Corrector, InTheLoop
from jaxbreak.surrogates.steady import Steady
from jaxbreak.surrogates.surrogate import Wrapper

#: The recipe keys that a `Forecaster` fixes itself, and the values accepted for them.
_OF_FORECASTERS: dict[str, list[Any]] = {
    "predicts": ["increment"],
    "loss": ["nrmse", "relative_l2"],
    "noise": [0],
    "unroll": [1],
}


def autoregressive(
    network: Network | Forecaster, layout: Layout, recipe: Recipe
) -> Wrapper:
    if isinstance(network, Network):
        return NextFrame(layout, unroll=recipe.unroll, **_settings(network, recipe))
    for name, accepted in _OF_FORECASTERS.items():
        if getattr(recipe, name) not in accepted:
            raise InputError(
                f"recipe: {name}: this model's own definition fixes that, so it "
                "cannot be set"
            )
    return Forecasting(layout, recipe.history, 1, network)


def direct(network: Network, layout: Layout, recipe: Recipe) -> Wrapper:
    require_no_unroll(recipe)
    return Direct(layout, **_settings(network, recipe))


def steady(
    network: Network, layout: Layout, recipe: Recipe, kind: type[Steady] = Steady
) -> Wrapper:
    require_no_unroll(recipe)
    if not isinstance(network, Network):
        raise InputError("this model steps in time, so it takes no steady problem")
    if recipe.history > 1 or recipe.noise:
        raise InputError("recipe: history, noise: a steady problem has no frames")
    return kind(layout, **_settings(network, recipe))


def hybrid(
    stepper: Stepper | None, network: Network, layout: Layout, recipe: Recipe
) -> Wrapper:
    """Correct a solver at every step if it can be restarted, and else afterwards."""
    if recipe.predicts != "increment":
        raise InputError("recipe: predicts: a hybrid's network predicts a correction")
    if stepper:
        return InTheLoop(
            layout, unroll=recipe.unroll, stepper=stepper, **_settings(network, recipe)
        )
    require_no_unroll(recipe)
    return Corrector(layout, **_settings(network, recipe))


def require_no_unroll(recipe: Recipe) -> None:
    if recipe.unroll > 1:
        raise InputError(
            "recipe: unroll: only a network that is fed its own output has steps to "
            "unroll"
        )


def _settings(network: Network, recipe: Recipe) -> dict[str, Any]:
    if not isinstance(network, Network):
        raise InputError("mode: this model's own definition makes it autoregressive")
    return {
        "network": network,
        "history": recipe.history,
        "increments": recipe.predicts == "increment",
        "noise": recipe.noise,
        "objective": recipe.loss,
    }
