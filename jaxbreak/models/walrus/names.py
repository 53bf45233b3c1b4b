"""The published names of Walrus's tensors and fields, and the sizes that a file's
shapes imply.
"""

import re
import statistics
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from jaxbreak.core.errors import InputError
from jaxbreak.models.walrus.stems import FLAG_ROWS
from jaxbreak.models.weights import Tensors

if TYPE_CHECKING:
    from jaxbreak.models.walrus.network import Walrus

Shapes = dict[str, tuple[int, ...]]

KEY_BIAS = "blocks.{}.time_mixing.knorm.bias"
# A constant; or learned, with the axis as a suffix.
FREQUENCIES = "blocks.{}.space_mixing.rotary_emb.freqs"

#: Each of our arrays, by its path. That of a stack of blocks is published as one tensor
#: per block.
PUBLISHED = {
    "encoder.gain": "encoder_dummy",
    "encoder.table": "embed.2.proj1.weight",
    "encoder.first_norm.gain": "embed.2.norm1.weight",
    "encoder.kernel": "embed.2.proj2.weight",
    "encoder.second_norm.gain": "embed.2.norm2.weight",
    "blocks.time.norm.gain": "blocks.{}.time_mixing.norm1.weight",
    "blocks.time.attend.project.weight": "blocks.{}.time_mixing.input_head.weight",
    "blocks.time.attend.project.bias": "blocks.{}.time_mixing.input_head.bias",
    "blocks.time.attend.query_norm.gain": "blocks.{}.time_mixing.qnorm.weight",
    "blocks.time.attend.query_norm.bias": "blocks.{}.time_mixing.qnorm.bias",
    "blocks.time.attend.key_norm.gain": "blocks.{}.time_mixing.knorm.weight",
    "blocks.time.attend.table": (
        "blocks.{}.time_mixing.rel_pos_bias.relative_attention_bias.weight"
    ),
    "blocks.time.output.weight": "blocks.{}.time_mixing.output_head.weight",
    "blocks.time.output.bias": "blocks.{}.time_mixing.output_head.bias",
    "blocks.space.norm.gain": "blocks.{}.space_mixing.norm1.weight",
    "blocks.space.project.weight": "blocks.{}.space_mixing.fused_ff_qkv.weight",
    "blocks.space.project.bias": "blocks.{}.space_mixing.fused_ff_qkv.bias",
    "blocks.space.query_norm.gain": "blocks.{}.space_mixing.q_norm.weight",
    "blocks.space.query_norm.bias": "blocks.{}.space_mixing.q_norm.bias",
    "blocks.space.key_norm.gain": "blocks.{}.space_mixing.k_norm.weight",
    "blocks.space.key_norm.bias": "blocks.{}.space_mixing.k_norm.bias",
    "blocks.space.frequencies.0": f"{FREQUENCIES}.0",
    "blocks.space.frequencies.1": f"{FREQUENCIES}.1",
    "blocks.space.attention_output.weight": "blocks.{}.space_mixing.attn_out.weight",
    "blocks.space.mlp_output.weight": "blocks.{}.space_mixing.ff_out.weight",
    "blocks.space.mlp_output.bias": "blocks.{}.space_mixing.ff_out.bias",
    "decoder.kernel": "debed.2.proj1.weight",
    "decoder.norm.gain": "debed.2.norm1.weight",
    "decoder.table": "debed.2.proj2.weight",
    "decoder.bias": "debed.2.proj2.bias",
}

#: Rows of the published field table. Velocity x runs along the first axis; the mask is
#: 1 inside obstacles.
_FIELDS = {
    3: "pressure",
    4: "velocity_x",
    5: "velocity_y",
    6: "velocity_z",
    9: "concentration",
    28: "density",
}
_FIELDS |= {38: "mask", 42: "A", 43: "B", 54: "tracer"}
_PUBLISHED_ROWS = 67


class Entry(NamedTuple):
    """One of our arrays, and the tensors that it is published as."""

    array: Any
    names: tuple[str, ...]
    shape: tuple[int, ...]  # of each


def entries(network: "Walrus") -> list[Entry]:
    """In the order of the network's leaves."""
    found = []
    for path, array in jax.tree.leaves_with_path(network):
        name = PUBLISHED[jax.tree_util.keystr(path, simple=True, separator=".")]
        if name.startswith("blocks"):
            # Published as 3D convolutions.
            kernel = (1, 1, 1) if name.endswith("_head.weight") else ()
            found.append(
                Entry(
                    array,
                    tuple(map(name.format, range(len(array)))),
                    (*array.shape[1:], *kernel),
                )
            )
        else:
            found.append(Entry(array, (name,), array.shape))
    return found


def used(network: "Walrus") -> Shapes:
    return {name: entry.shape for entry in entries(network) for name in entry.names}


def unused(network: "Walrus") -> Shapes:
    """What cannot affect a 2D output: the 3D stems, a bias on keys, and the third
    axis's frequencies.
    """
    shapes = {
        name.replace("bed.2.", "bed.3."): shape
        for name, shape in used(network).items()
        if "bed.2." in name
    }
    depth, features = network.blocks.space.key_norm.gain.shape
    for block in range(depth):
        shapes |= {
            KEY_BIAS.format(block): (features,),
            f"{FREQUENCIES.format(block)}.2": (features // 8,),
        }
    return shapes


def fields(rows: int) -> tuple[str, ...]:
    """For a file that does not name its own.

    A table extends the published one, or else its rows are only numbers.
    """
    known = _FIELDS if rows >= _PUBLISHED_ROWS else {}
    return tuple(known.get(row, str(row)) for row in range(len(FLAG_ROWS), rows))


def sizes(tensors: Tensors) -> tuple[int, dict[str, int]]:
    """The rows of the field table, and the network's sizes."""

    def usual(*witnesses: tuple[str, int]) -> int:
        """The commonest length among the tensors whose names end so, lest one bad shape
        be blamed on all the others.
        """
        shapes = tensors.shapes.items()
        lengths = [
            s[axis]
            for end, axis in witnesses
            for name, s in shapes
            if name.endswith(end) and any(s[axis:][:1])
        ]
        if not lengths:
            raise InputError(
                f"{tensors.path}: no tensor *{witnesses[0][0]} gives its size; is "
                "this a Walrus checkpoint?"
            )
        return statistics.mode(lengths)

    rows = usual(
        ("embed.2.proj1.weight", 1),
        ("debed.2.proj2.weight", 1),
        ("debed.2.proj2.bias", 0),
    )
    width = usual(("mixing.norm1.weight", 0), ("embed.2.norm2.weight", 0))
    blocks = [re.fullmatch(r"blocks\.(\d+)(\..*)", name) for name in tensors.shapes]
    return rows, {
        "width": width,
        "depth": len(
            {
                match[1]
                for match in blocks
                if match and "blocks.{}" + match[2] in PUBLISHED.values()
            }
        ),
        "heads": width // usual(("norm.weight", 0)),
        "mlp_width": 2 * usual(("ff_out.weight", 1)),
        "stem_width": usual(("bed.2.norm1.weight", 0), ("embed.2.proj1.weight", 0)),
    }
