"""Training on a data set of four times the memory allowance, streamed from disk,
against holding all of it.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.isolated import isolated
from benchmarks.side_by_side import header, row
from benchmarks.workloads import layout_of, noise
from jaxbreak.core.layout import Scale, Trajectories
from jaxbreak.models.registry import resolve
from jaxbreak.storage import store
from jaxbreak.training import trainer
from jaxbreak.training.batches import Streamed

ALLOWANCE, SECONDS = 10**9, 10


def steps_a_second(
    fields: store.Store, model: str, scale: Scale, streamed: bool
) -> float:
    blueprint, count = (
        resolve(model, scale, layout_of("paper"), {}, {"batch_size": 2}),
        len(fields),
    )
    data = (
        Streamed(fields, (), count)
        if streamed
        else Trajectories.of(fields.read(0, count))
    )
    trained = trainer.train(blueprint.build(0), blueprint.recipe, data, SECONDS)
    return trained.steps / trained.seconds


def table() -> Iterator[str]:
    layout = layout_of("paper")
    block = noise(layout, store.block_length(layout.nbytes)).fields
    yield header(
        "Model",
        "Data",
        "Peak, held",
        "Peak, streamed",
        "Steps a second, streamed over held",
    )
    with tempfile.TemporaryDirectory() as folder:
        fields = store.trajectories(Path(folder), layout, {})
        while (nbytes := len(fields) * layout.nbytes) < 4 * ALLOWANCE:
            fields.write(len(fields), block)
        for model, scale in (("ffno", "small"), ("dpot", "paper")):
            held, streamed = (
                isolated(steps_a_second, fields, model, scale, on)
                for on in (False, True)
            )
            sizes = (
                f"{count / 1e9:.1f} GB" for count in (nbytes, held[1], streamed[1])
            )
            yield row(f"`{model}`, {scale}", *sizes, f"{streamed[0] / held[0]:.2f}×")
