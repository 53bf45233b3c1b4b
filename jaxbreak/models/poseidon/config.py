"""The sizes that define a network, and the `config.json` that holds them in a
checkpoint.
"""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Self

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
    """Level l has `width 2ˡ` features, and a token for each square of `patch 2ˡ`
    points.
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
            if (count := len(getattr(self, name))) != len(self.depths):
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
        return [self.width << level for level in range(len(self.depths))]

    def fitting_resolution(self, least: int) -> int:
        """The first from `least` up at which every level is two or more tokens a side,
        in one window or whole ones.
        """
        levels = range(len(self.depths))
        cell = self.patch << levels[-1]
        coarsest = max(2, math.ceil(least / cell))
        while any(
            side > self.window and side % self.window
            for side in (coarsest << level for level in levels)
        ):
            coarsest += 1
        return coarsest * cell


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
        if (fitting := self.fitting_resolution(self.resolution)) != self.resolution:
            raise ValueError(
                f"resolution: {self.resolution} does not split into patches and "
                f"windows; {fitting} does"
            )
        return self


def read(path: Path) -> Config:
    with within(str(path)):
        try:
            values = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot be read as JSON: {error}") from None
        if not isinstance(values, dict):
            raise InputError("should hold a JSON object")
        for key, supported in _FIXED.items():
            if values.get(key, supported) != supported:
                raise InputError(
                    f"{key}: only {json.dumps(supported)} is supported, not "
                    f"{json.dumps(values[key])}"
                )
        if not isinstance(
            sizes := values.get("pretrained_window_sizes", []), list
        ) or any(sizes):
            raise InputError(
                "pretrained_window_sizes: only a list of zeros is supported, not "
                f"{json.dumps(sizes)}"
            )
        try:
            return Config(
                **{name: values[key] for name, key in _KEYS.items() if key in values}
            )
        except InputError as error:
            raise InputError(
                re.sub(r"^\w+", lambda name: _KEYS[name[0]], str(error))
            ) from None


def as_json(config: Config) -> str:
    values = {key: getattr(config, name) for name, key in _KEYS.items()} | _FIXED
    values |= {
        "architectures": ["ScOT"],
        "model_type": "swinv2",
        "pretrained_window_sizes": [0] * len(config.depths),
    }
    return json.dumps(values | {"drop_path_rate": 0.0}, indent=2, sort_keys=True) + "\n"
