"""The sizes that define a network, and the `config.json` that holds them."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from jaxbreak.core.errors import InputError, within
from jaxbreak.core.settings import Settings

#: The published name of each field. `lead_time` is jaxbreak's own addition.
_KEYS = {
    "resolution": "image_size",
    "in_channels": "num_channels",
    "out_channels": "num_out_channels",
    "width": "embed_dim",
    "depths": "depths",
    "heads": "num_heads",
    "skips": "skip_connections",
    "patch": "patch_size",
    "window": "window_size",
    "mlp_ratio": "mlp_ratio",
    "residual": "learn_residual",
    "time": "lead_time",
}

#: Choices that every published checkpoint makes, and the only ones implemented.
_FIXED = {
    "use_conditioning": True,
    "qkv_bias": True,
    "use_absolute_embeddings": False,
    "residual_model": "convnext",
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-5,
}


class Size(Settings):
    """The sizes of the U-Net, which `presets.build` describes one by one.

    Level l has `width 2ˡ` features, and a token for each square of `patch 2ˡ` points.
    """

    width: PositiveInt
    depths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    heads: tuple[PositiveInt, ...]
    skips: tuple[NonNegativeInt, ...]  # ConvNeXt blocks between encoder and decoder
    patch: PositiveInt
    window: Annotated[int, Field(ge=2)]
    mlp_ratio: PositiveFloat

    @model_validator(mode="after")
    def _levels_agree(self) -> Self:
        for name in ("heads", "skips"):
            count = len(getattr(self, name))
            if count != len(self.depths):
                raise ValueError(
                    f"{name}: give one number for each of the {len(self.depths)} "
                    f"levels, not {count}"
                )
        for width, heads in zip(self.widths, self.heads, strict=True):
            if width % heads:
                raise ValueError(
                    f"heads: should divide each level's width, and {heads} does not "
                    f"divide {width}"
                )
        if self.mlp_ratio * self.width < 1:
            raise ValueError(
                f"mlp_ratio: {self.mlp_ratio} leaves no hidden features; use at least "
                f"1/{self.width}"
            )
        return self

    @property
    def widths(self) -> list[int]:
        """The features of each level, from the finest to the coarsest."""
        return [self.width * 2**level for level in range(len(self.depths))]

    def fitting_resolution(self, least: int) -> int:
        """Return the first resolution from `least` up that fits every level.

        A level must be two or more tokens a side, in one window or in whole ones.
        """
        levels = range(len(self.depths))

        def fits_windows(coarsest_side: int) -> bool:
            sides = [coarsest_side * 2**level for level in levels]
            return all(side <= self.window or side % self.window == 0 for side in sides)

        coarsest_patch = self.patch * 2 ** levels[-1]
        coarsest_side = max(2, math.ceil(least / coarsest_patch))
        while not fits_windows(coarsest_side):
            coarsest_side += 1
        return coarsest_side * coarsest_patch


class Config(Size):
    """A size, fitted to channels and a grid."""

    in_channels: PositiveInt
    out_channels: PositiveInt
    # Inputs on any other grid are resampled to this square, and back.
    resolution: PositiveInt
    residual: bool = False  # whether the first input channels are added to the output
    time: float = 1.0  # the lead time of a call that gives none

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.residual and self.out_channels > self.in_channels:
            raise ValueError(
                "residual: needs at least as many input channels as output channels"
            )
        fitting = self.fitting_resolution(self.resolution)
        if fitting != self.resolution:
            raise ValueError(
                f"resolution: {self.resolution} does not split into patches and "
                f"windows; {fitting} does"
            )
        return self


def read(path: Path) -> Config:
    """Read a `config.json`, and refuse by name a choice that is not implemented."""
    with within(str(path)):
        try:
            values = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot be read as JSON: {error}") from None
        if not isinstance(values, dict):
            raise InputError("should hold a JSON object")
        _require_supported(values)

        settings = {name: values[key] for name, key in _KEYS.items() if key in values}
        try:
            return Config(**settings)
        except InputError as error:
            # The message starts with our name for the field; the file has another.
            message = re.sub(r"^\w+", lambda name: _KEYS[name[0]], str(error))
            raise InputError(message) from None


def as_json(config: Config) -> str:
    """Return the text of a `config.json`, as the authors' code reads it."""
    values = {key: getattr(config, name) for name, key in _KEYS.items()}
    values |= _FIXED
    values |= {
        "architectures": ["ScOT"],
        "model_type": "swinv2",
        "pretrained_window_sizes": [0] * len(config.depths),
        "drop_path_rate": 0.0,
    }
    return json.dumps(values, indent=2, sort_keys=True) + "\n"


def _require_supported(values: dict[str, Any]) -> None:
    for key, supported in _FIXED.items():
        if values.get(key, supported) != supported:
            raise InputError(
                f"{key}: only {json.dumps(supported)} is supported, not "
                f"{json.dumps(values[key])}"
            )
    window_sizes = values.get("pretrained_window_sizes", [])
    if not isinstance(window_sizes, list) or any(window_sizes):
        raise InputError(
            "pretrained_window_sizes: only a list of zeros is supported, not "
            f"{json.dumps(window_sizes)}"
        )
