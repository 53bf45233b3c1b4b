"""Start a network for any channels and grid from a checkpoint.

A tensor is taken whole if it fits, or not at all.
"""

import math
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Pretraining
from jaxbreak.models.poseidon.checkpoint import read_config, shapes_of
from jaxbreak.models.poseidon.config import Config
from jaxbreak.models.poseidon.network import Poseidon
from jaxbreak.models.poseidon.parts import INITIAL_SPREAD

#: The options that decide the shapes of tensors. Any other may differ from the
#: checkpoint's.
_SHAPING = ("width", "depths", "heads", "skips", "patch", "mlp_ratio")


def size(checkpoint: str) -> dict[str, Any]:
    """Return the options of `build` that a checkpoint fixes."""
    config = _config(checkpoint)

    # A checkpoint has a lead time only if jaxbreak wrote it.
    return config.model_dump(include={*_SHAPING, "window", "time"}, exclude_unset=True)


def transfer(fresh: Poseidon, checkpoint: str) -> tuple[Poseidon, Pretraining]:
    """Load every tensor that fits into a fresh network, and give an account of them.

    Other input channels replace the embedding's kernel; other output channels replace
    the whole recovery.
    """
    ours = fresh.config
    theirs = _config(checkpoint)
    for name in _SHAPING:
        asked = getattr(ours, name)
        saved = getattr(theirs, name)
        if asked != saved:
            raise InputError(
                f"options: {name}: {checkpoint} has {saved}, not {asked}; leave this "
                "option out"
            )

    pretrained = Poseidon.from_pretrained(checkpoint)
    network = jax.tree.unflatten(jax.tree.structure(fresh), jax.tree.leaves(pretrained))
    if ours.in_channels != theirs.in_channels:
        kernel = _as_uniform(fresh.embedding.kernel)
        network = eqx.tree_at(lambda net: net.embedding.kernel, network, kernel)
    if ours.out_channels != theirs.out_channels:
        mix = _as_uniform(fresh.recovery.mix)
        recovery = eqx.tree_at(lambda recovery: recovery.mix, fresh.recovery, mix)
        network = eqx.tree_at(lambda net: net.recovery, network, recovery)

    before = shapes_of(pretrained, theirs)
    after = shapes_of(network, ours)
    loaded = tuple(name for name in before if before[name] == after[name])
    replaced = tuple(name for name in before if before[name] != after[name])
    return network, Pretraining(checkpoint=checkpoint, loaded=loaded, replaced=replaced)


def _config(checkpoint: str) -> Config:
    config = read_config(checkpoint)
    if config.residual:
        raise InputError(
            f"{checkpoint}: learn_residual: a checkpoint that sets this can be "
            "called, but not fine-tuned"
        )
    return config


def _as_uniform(kernel: Array) -> Array:
    """Map a kernel's normal draws to uniform ones, which keeps their seed.

    The authors give a replaced kernel PyTorch's uniform default.
    """
    uniform = jax.lax.erf(kernel / (INITIAL_SPREAD * math.sqrt(2)))
    fan_in = kernel[0].size
    return uniform / math.sqrt(fan_in)
