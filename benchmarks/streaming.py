"""Training on four times the memory allowance, streamed from disk against held."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.isolated import isolated
from benchmarks.side_by_side import header, row
from benchmarks.workloads import layout_of, noise
from jaxbreak.core.dataset import Dataset, InMemory
from jaxbreak.core.layout import FIELDS, Scale
from jaxbreak.core.task import TrajectoryTask
from jaxbreak.storage import store
from jaxbreak.surrogates.registry import resolve
from jaxbreak.training import trainer

ALLOWANCE, SECONDS = 10**9, 10


def steps_a_second(
    group: Path, count: int, model: str, scale: Scale, streamed: bool
) -> float:
    spec = resolve(model, scale, layout_of("paper"), {}, {"batch_size": 2})
    data: Dataset = store.Stored(group, count)
    if not streamed:
        data = InMemory({FIELDS: data.read(FIELDS)})
    trained = trainer.train(spec.build(0), spec.recipe, data, SECONDS)
    return trained.steps / trained.seconds


def table() -> Iterator[str]:
    layout = layout_of("paper")
    block = noise(layout, TrajectoryTask(layout).block_length).read(FIELDS)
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
                isolated(steps_a_second, Path(folder), len(fields), model, scale, on)
                for on in (False, True)
            )
            sizes = (
                f"{count / 1e9:.1f} GB" for count in (nbytes, held[1], streamed[1])
            )
            yield row(f"`{model}`, {scale}", *sizes, f"{streamed[0] / held[0]:.2f}×")
