"""Start from a checkpoint on a problem whose fields may be new to it."""

import math
from typing import Any

import equinox as eqx
import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.measurement import Pretraining
from jaxbreak.models.walrus import files, names
from jaxbreak.models.walrus.forecaster import WalrusForecaster
from jaxbreak.models.walrus.network import Walrus
from jaxbreak.models.walrus.stems import FLAG_ROWS, Decoder, Encoder

_TABLES = [
    names.PUBLISHED[path] for path in ("encoder.table", "decoder.table", "decoder.bias")
]


def size(checkpoint: str) -> dict[str, Any]:
    """Return a checkpoint's sizes, and the patch it was trained with if it says."""
    saved = files.outline(Walrus, checkpoint)
    if saved.patch:
        return saved._size | {"patch": saved.patch}
    return saved._size


def transfer(
    model: WalrusForecaster, checkpoint: str
) -> tuple[WalrusForecaster, Pretraining]:
    """Load every tensor into a fresh model, and give an account of them.

    Of the tables, rows are taken by the field's name, and a new field's stay random.
    """
    fresh = model.walrus
    saved = Walrus.from_pretrained(checkpoint)
    for option, fixed in saved._size.items():
        asked = fresh._size[option]
        if asked != fixed:
            raise InputError(
                f"options: {option}: {checkpoint} has {fixed}, not {asked}; "
                "leave it unset"
            )

    known = [field for field in fresh.fields if field in saved.fields]
    new = [field for field in fresh.fields if field not in saved.fields]
    ours = np.r_[FLAG_ROWS, fresh._rows(known)]
    theirs = np.r_[FLAG_ROWS, saved._rows(known)]
    encoder = _encoder(fresh, saved, ours, theirs)
    decoder = _decoder(fresh, saved, ours, theirs)
    model = eqx.tree_at(
        lambda model: (model.walrus.encoder, model.walrus.blocks, model.walrus.decoder),
        model,
        (encoder, saved.blocks, decoder),
    )

    loaded = tuple(names.used(saved))
    replaced = tuple(f"{table}[{field}]" for table in _TABLES for field in new)
    return model, Pretraining(checkpoint=checkpoint, loaded=loaded, replaced=replaced)


def _encoder(
    fresh: Walrus, saved: Walrus, ours: np.ndarray, theirs: np.ndarray
) -> Encoder:
    """Give the saved encoder the fresh table, with rows `theirs` copied to `ours`."""
    # The encoder weighs the interior flag and the fields by the table's length; this
    # keeps their effect as it was.
    factor = math.sqrt(len(saved.fields) / len(fresh.fields))
    factors = np.full((len(ours), 1, 1, 1), factor, np.float32)
    factors[1 : len(FLAG_ROWS)] = 1
    copied = factors * saved.encoder.table[:, theirs]
    table = fresh.encoder.table.at[:, ours].set(copied)
    return eqx.tree_at(lambda encoder: encoder.table, saved.encoder, table)


def _decoder(
    fresh: Walrus, saved: Walrus, ours: np.ndarray, theirs: np.ndarray
) -> Decoder:
    """Give the saved decoder the fresh table, with rows `theirs` copied to `ours`."""
    table = fresh.decoder.table.at[:, ours].set(saved.decoder.table[:, theirs])
    bias = fresh.decoder.bias.at[ours].set(saved.decoder.bias[theirs])
    return eqx.tree_at(
        lambda decoder: (decoder.table, decoder.bias), saved.decoder, (table, bias)
    )
