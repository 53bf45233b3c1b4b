"""Start from a checkpoint on a problem whose fields may be new to it."""

import math
from typing import Any

import equinox as eqx
import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.models.walrus import files, names
from jaxbreak.models.walrus.forecaster import WalrusForecaster
from jaxbreak.models.walrus.network import Walrus
from jaxbreak.models.walrus.stems import FLAG_ROWS
from jaxbreak.core.measurement import Pretraining

_TABLES = [
    names.PUBLISHED[path] for path in ("encoder.table", "decoder.table", "decoder.bias")
]


def size(checkpoint: str) -> dict[str, Any]:
    """Its sizes, and the patch that it was trained with if it says."""
    saved = files.outline(Walrus, checkpoint)
    return saved._size | ({"patch": saved.patch} if saved.patch else {})


def transfer(
    model: WalrusForecaster, checkpoint: str
) -> tuple[WalrusForecaster, Pretraining]:
    """Every tensor is taken.

    Of the tables, rows are taken by the field's name, and a new field's stay random.
    """
    fresh, saved = model.walrus, Walrus.from_pretrained(checkpoint)
    for option, fixed in saved._size.items():
        if fresh._size[option] != fixed:
            raise InputError(
                f"options: {option}: {checkpoint} has {fixed}, not "
                f"{fresh._size[option]}; leave it unset"
            )
    known = [field for field in fresh.fields if field in saved.fields]
    ours, theirs = (
        np.r_[FLAG_ROWS, network._rows(known)] for network in (fresh, saved)
    )

    # The encoder weighs the interior flag and the fields by the table's length; this
    # keeps their effect as it was.
    factors = np.full(
        (len(ours), 1, 1, 1),
        math.sqrt(len(saved.fields) / len(fresh.fields)),
        np.float32,
    )
    factors[1 : len(FLAG_ROWS)] = 1
    encoder = eqx.tree_at(
        lambda encoder: encoder.table,
        saved.encoder,
        fresh.encoder.table.at[:, ours].set(factors * saved.encoder.table[:, theirs]),
    )
    table = fresh.decoder.table.at[:, ours].set(saved.decoder.table[:, theirs])
    bias = fresh.decoder.bias.at[ours].set(saved.decoder.bias[theirs])
    decoder = eqx.tree_at(
        lambda decoder: (decoder.table, decoder.bias), saved.decoder, (table, bias)
    )
    model = eqx.tree_at(
        lambda m: (m.walrus.encoder, m.walrus.blocks, m.walrus.decoder),
        model,
        (encoder, saved.blocks, decoder),
    )

    replaced = [
        f"{table}[{field}]"
        for table in _TABLES
        for field in fresh.fields
        if field not in known
    ]
    return model, Pretraining(
        checkpoint=checkpoint, loaded=tuple(names.used(saved)), replaced=tuple(replaced)
    )
